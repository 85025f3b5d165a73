//! Runs a capture for a command, and delivers each interval and the final result to the terminal and to the
//! output files.

use std::{
    io::{self, Write},
    ops::ControlFlow,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context as _, Result};

use super::{console, exit::FAILED, files::Output, options::Options};
use crate::{
    analysis::Analysis,
    capture,
    document::Block,
    model::{Context, Mode, Profile, samples::Audience},
    query::samples::Dimension,
    recorder::{self, Ending, Observer, Plan, Signals},
    registry,
    render::{json, text},
    report::Report,
    view::{self, losses, tables::Table},
    words,
};

/// Builds what a command prints for one profile, without the footer of caveats about the capture.
pub type Printout<'a> = &'a dyn Fn(Analysis) -> Vec<Block>;

/// Runs a capture that prints one of the standard tables. Returns the exit status.
pub fn run(
    options: &Options,
    capture: capture::Options,
    table: Table,
    view: view::Options,
) -> Result<u8> {
    let audience =
        if console::is_output_a_file() { Audience::Redirected } else { Audience::Terminal };
    let view = view::Options { audience, ..view };
    run_with(options, capture, view.mode, &|analysis| table.build(analysis, view))
}

/// Runs a capture that prints `printout`, and draws any flamegraph for the kind of time that `mode`
/// selects. Returns the exit status.
pub fn run_with(
    options: &Options,
    capture: capture::Options,
    mode: Mode,
    printout: Printout,
) -> Result<u8> {
    let plan = options.plan(capture)?;
    drive(options, &plan, mode, printout, async |signals, session| {
        recorder::record(&plan, signals, session).await
    })
}

/// Like [`run_with`], but the caller supplies the function that performs the capture.
pub fn drive(
    options: &Options,
    plan: &Plan,
    mode: Mode,
    printout: Printout,
    capture: impl AsyncFnOnce(&mut Signals, &mut Session) -> Result<Ending>,
) -> Result<u8> {
    let outputs = options
        .outputs
        .iter()
        .map(|output| Ok(Output::open(output, plan.interval.is_some())?.by(&options.labels)))
        .collect::<Result<_>>()?;
    let mut session = Session {
        plan,
        json: options.json,
        labels: &options.labels,
        mode,
        printout,
        outputs,
        sum: None,
        printing: None,
        failed: false,
    };
    // The probes recognise the command to be traced as a child of the profiler's main thread, so
    // everything runs on it.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the event loop")?;
    runtime.block_on(async {
        let mut signals = Signals::catch()?;
        let ending = capture(&mut signals, &mut session).await;
        console::clear_progress();
        let ending = ending?;
        let failed = session.finish(&ending.profile, signals);
        if let Some(command) = ending.terminated {
            command.reap().await;
        }
        Ok(if failed { FAILED } else { ending.status })
    })
}

/// Receives the results of each interval of a capture, and passes them on to the terminal and the
/// output files.
pub struct Session<'a> {
    plan: &'a Plan,
    json: bool,
    labels: &'a [Dimension],
    mode: Mode,
    printout: Printout<'a>,
    outputs: Vec<Output>,
    /// The sum of the capture's intervals so far, if an output file needs it.
    sum: Option<Profile>,
    /// The thread that is printing the latest interval's results. A slow reader of standard output
    /// must not hold up the capture.
    printing: Option<JoinHandle<Result<ControlFlow<()>>>>,
    /// Whether writing any output has failed. The other outputs are still written.
    failed: bool,
}

impl Session<'_> {
    /// Passes the results of one interval of the capture to the output files.
    fn keep(&mut self, profile: &Profile) {
        self.outputs.retain_mut(|output| {
            log_failure(output.add_interval(profile), &mut self.failed).is_some()
        });
        if self.plan.interval.is_some() && self.outputs.iter().any(Output::needs_sum) {
            self.sum.get_or_insert_with(|| profile.emptied()).add(profile);
        }
        if self.json {
            losses::sentences(profile).for_each(|sentence| log::warn!("{sentence}"));
        }
    }

    fn render(&self, out: &mut impl Write, profile: &Profile) -> io::Result<()> {
        let analysis = Analysis { by: self.labels, is_live: true, ..registry::analyse(profile) };
        match (self.json, self.plan.interval) {
            (true, Some(_)) => json::write_line(out, &Report::new(analysis)),
            (true, None) => json::write_document(out, &Report::new(analysis)),
            (false, interval) => {
                let mut blocks = (self.printout)(analysis);
                blocks.extend(losses::footer(profile));
                blocks.extend(interval.map(|_| Block::Space));
                text::write(out, &blocks)
            }
        }
    }

    /// Waits until the latest interval's results are printed. Returns `Break` if nothing more can be printed.
    fn finish_printing(&mut self) -> ControlFlow<()> {
        let printed = self.printing.take().and_then(|printing| printing.join().ok());
        printed.map_or(ControlFlow::Continue(()), |printed| {
            log_failure(printed, &mut self.failed).unwrap_or(ControlFlow::Break(()))
        })
    }

    /// Writes and prints the results of the capture's last interval, and returns whether any output
    /// failed. The files are written first, because printing can block on a slow reader.
    fn finish(mut self, last: &Profile, signals: Signals) -> bool {
        self.keep(last);
        let mut announcements = Vec::new();
        for output in self.outputs.drain(..) {
            let path = log_failure(
                output.finish(self.sum.as_ref().unwrap_or(last), self.mode),
                &mut self.failed,
            );
            announcements.extend(path.flatten().map(|path| format!("Wrote {}", path.display())));
        }
        if self.json || console::is_output_closed() {
            announcements.drain(..).for_each(|line| console::say(&line));
        }
        drop(signals);
        if self.finish_printing().is_continue() {
            let printed = console::print(|out| {
                self.render(out, last)?;
                announcements.iter().try_for_each(|line| writeln!(out, "\n{line}"))
            });
            log_failure(printed, &mut self.failed);
        }
        self.failed
    }
}

/// Logs an error and records that an output failed, so that the caller can carry on.
fn log_failure<T>(result: Result<T>, failed: &mut bool) -> Option<T> {
    *failed |= result.is_err();
    result.inspect_err(|error| log::error!("{error:#}")).ok()
}

impl Observer for Session<'_> {
    fn started(&mut self, context: &Context) {
        let until = match (self.plan.duration, &self.plan.command) {
            (Some(duration), _) => format!(" for {}", humantime::format_duration(duration)),
            (None, Some(_)) => String::new(),
            (None, None) => "; Ctrl-C ends it".to_owned(),
        };
        // Tables show the caveats about the capture in their footer. With JSON they go to standard error.
        if self.json {
            context.notes.iter().for_each(|note| log::warn!("{note}"));
            losses::missing(context).for_each(|sentence| log::warn!("missing {sentence}"));
        }
        let verb = if self.plan.capture.only_samples() { "Sampling" } else { "Tracing" };
        console::say(&format!("{verb} {}{until}", words::target(&context.target)));
    }

    fn progressed(&mut self, elapsed: Duration, operations: u64) {
        // The progress line is not drawn if -i prints results anyway, or if a command that the
        // profiler started may be using the terminal.
        if self.plan.interval.is_none() && self.plan.command.is_none() {
            console::show_progress(
                elapsed,
                self.plan.duration,
                (!self.plan.capture.only_samples()).then_some(operations),
            );
        }
    }

    fn has_left(&self) -> bool {
        // A capture with files and an end of its own runs on, so that the files cover what was asked for.
        let has_planned_end = self.plan.duration.is_some() || self.plan.command.is_some();
        (self.outputs.is_empty() || !has_planned_end) && console::is_output_closed()
    }

    fn is_busy(&self) -> bool {
        self.printing.as_ref().is_some_and(|printing| !printing.is_finished())
    }

    fn interval_ended(&mut self, profile: Profile) -> ControlFlow<()> {
        self.keep(&profile);
        self.finish_printing()?;
        let mut bytes = Vec::new();
        let printing = self.render(&mut bytes, &profile).and_then(|()| {
            thread::Builder::new().spawn(move || console::print(|out| out.write_all(&bytes)))
        });
        self.printing = log_failure(printing.context("cannot print an interval"), &mut self.failed);
        ControlFlow::Continue(())
    }
}
