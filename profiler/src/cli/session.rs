//! Joins a capture to everything that its results go to.

use std::{
    io::{self, Write},
    ops::ControlFlow,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context as _, Result};

use super::{FAILED, console, files::Output, options::Options};
use crate::{
    capture,
    model::{Context, Mode, Profile},
    recorder::{self, Ending, Observer, Plan, Signals},
    render::{json, losses, table::write_footer, text},
    report::Report,
};

/// Draws a command's table.
pub type Table<'a> = &'a dyn Fn(&mut dyn Write, &Profile) -> io::Result<()>;

/// Runs a capture and delivers its results, with any flamegraph in this mode. Returns the exit status.
pub fn run(options: &Options, capture: capture::Options, mode: Mode, table: Table) -> Result<u8> {
    let plan = options.plan(capture)?;
    drive(options, &plan, mode, table, async |signals, session| {
        recorder::record(&plan, signals, session).await
    })
}

/// The same, with any way of capturing.
pub fn drive(
    options: &Options,
    plan: &Plan,
    mode: Mode,
    table: Table,
    capture: impl AsyncFnOnce(&mut Signals, &mut Session) -> Result<Ending>,
) -> Result<u8> {
    let outputs = options.outputs.iter().map(Output::open).collect::<Result<_>>()?;
    let mut session = Session {
        plan,
        json: options.json,
        mode,
        table,
        outputs,
        sum: None,
        printing: None,
        failed: false,
    };
    // The probes know the profiler, and so its command, by its main thread.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start")?;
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

pub struct Session<'a> {
    plan: &'a Plan,
    json: bool,
    mode: Mode,
    table: Table<'a>,
    outputs: Vec<Output>,
    /// The intervals so far, if an output needs them.
    sum: Option<Profile>,
    /// The last interval on its way to standard output, whose reader must not hold up the capture.
    printing: Option<JoinHandle<Result<ControlFlow<()>>>>,
    /// One output's failure does not keep the result from the others.
    failed: bool,
}

impl Session<'_> {
    /// Gives an interval to the files.
    fn keep(&mut self, profile: &Profile) {
        self.outputs.retain_mut(|output| {
            tolerate(output.add_interval(profile), &mut self.failed).is_some()
        });
        if self.plan.interval.is_some() && self.outputs.iter().any(Output::needs_sum) {
            self.sum
                .get_or_insert_with(|| Profile::new(profile.started_at, profile.context.clone()))
                .add(profile);
        }
        if self.json {
            losses::sentences(profile).for_each(|sentence| log::warn!("{sentence}"));
        }
    }

    fn render(&self, out: &mut impl Write, profile: &Profile) -> io::Result<()> {
        match (self.json, self.plan.interval) {
            (true, Some(_)) => json::write_line(out, &Report::new(profile)),
            (true, None) => json::write_document(out, &Report::new(profile)),
            (false, Some(_)) => (self.table)(out, profile)
                .and_then(|()| write_footer(out, profile))
                .and_then(|()| writeln!(out)),
            (false, None) => (self.table)(out, profile).and_then(|()| write_footer(out, profile)),
        }
    }

    /// Breaks if nothing more can be printed.
    fn finish_printing(&mut self) -> ControlFlow<()> {
        let printed = self.printing.take().and_then(|printing| printing.join().ok());
        printed.map_or(ControlFlow::Continue(()), |printed| {
            tolerate(printed, &mut self.failed).unwrap_or(ControlFlow::Break(()))
        })
    }

    /// Returns whether any output failed. The files come first, because they cannot stall.
    fn finish(mut self, last: &Profile, signals: Signals) -> bool {
        self.keep(last);
        let mut news = Vec::new();
        for output in self.outputs.drain(..) {
            let path = tolerate(
                output.finish(self.sum.as_ref().unwrap_or(last), self.mode),
                &mut self.failed,
            );
            news.extend(path.flatten().map(|path| format!("Wrote {}", path.display())));
        }
        if self.json {
            news.drain(..).for_each(|line| console::say(&line));
        }
        drop(signals);
        if self.finish_printing().is_continue() {
            let printed = console::print(|out| {
                self.render(out, last)?;
                news.iter().try_for_each(|line| writeln!(out, "\n{line}"))
            });
            tolerate(printed, &mut self.failed);
        }
        self.failed
    }
}

fn tolerate<T>(result: Result<T>, failed: &mut bool) -> Option<T> {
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
        // A table ends with these.
        if self.json {
            context.notes.iter().for_each(|note| log::warn!("{note}"));
            losses::missing(context).for_each(|sentence| log::warn!("missing {sentence}"));
        }
        console::say(&format!("Tracing {}{until}", text::target(&context.target)));
    }

    fn progressed(&mut self, elapsed: Duration, operations: u64) {
        // Intervals are progress enough, and a command has the terminal to itself.
        if self.plan.interval.is_none() && self.plan.command.is_none() {
            console::show_progress(elapsed, self.plan.duration, operations);
        }
    }

    fn is_busy(&self) -> bool {
        self.printing.as_ref().is_some_and(|printing| !printing.is_finished())
    }

    fn interval_ended(&mut self, profile: Profile) -> ControlFlow<()> {
        self.keep(&profile);
        self.finish_printing()?;
        let mut text = Vec::new();
        let printing = self.render(&mut text, &profile).and_then(|()| {
            thread::Builder::new().spawn(move || console::print(|out| out.write_all(&text)))
        });
        self.printing = tolerate(printing.context("cannot print an interval"), &mut self.failed);
        ControlFlow::Continue(())
    }
}
