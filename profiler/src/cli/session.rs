//! Joins a capture to everything that its results go to.

use std::{
    io::{self, Write},
    ops::ControlFlow,
    time::Duration,
};

use anyhow::{Context as _, Result};

use super::{FAILED, console, files::Output, options::Options};
use crate::{
    capture,
    profile::{Context, Profile, Target, name_from_bytes},
    recorder::{self, Observer, Plan},
    render::{json, losses},
    report::Report,
};

/// Draws a command's table.
pub type Table<'a> = &'a dyn Fn(&mut dyn Write, &Profile) -> io::Result<()>;

/// Runs a capture and delivers its results. Returns the exit status.
pub fn run(options: &Options, capture: capture::Options, table: Table) -> Result<u8> {
    let plan = options.plan(capture)?;
    let outputs = options.outputs.iter().map(Output::open).collect::<Result<_>>()?;
    let mut session = Session {
        plan: &plan,
        json: options.json,
        table,
        outputs,
        sum: None,
        printed: false,
        failed: false,
    };
    // One thread: the probes know the profiler, and so its command, by its main thread.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start")?;
    runtime.block_on(async {
        let ending = recorder::record(&plan, &mut session).await;
        console::clear_progress();
        let ending = ending?;
        let failed = session.finish(ending.profile);
        if let Some(command) = ending.terminated {
            command.reap().await;
        }
        Ok(if failed { FAILED } else { ending.status })
    })
}

struct Session<'a> {
    plan: &'a Plan,
    json: bool,
    table: Table<'a>,
    outputs: Vec<Output>,
    /// The intervals so far, if an output needs them.
    sum: Option<Profile>,
    printed: bool,
    /// One output's failure does not keep the result from the others.
    failed: bool,
}

impl Session<'_> {
    fn deliver(&mut self, profile: &Profile) -> ControlFlow<()> {
        self.outputs.retain_mut(|output| {
            tolerate(output.add_interval(profile), &mut self.failed).is_some()
        });
        if self.json {
            losses::sentences(profile).for_each(|sentence| log::warn!("{sentence}"));
        }
        let printed = console::print(|out| match (self.json, self.plan.interval) {
            (true, Some(_)) => json::write_line(out, &Report::new(profile)),
            (true, None) => json::write_document(out, &Report::new(profile)),
            (false, _) => out
                .write_all(if self.printed { b"\n" } else { b"" })
                .and_then(|()| (self.table)(out, profile)),
        });
        self.printed = true;
        tolerate(printed, &mut self.failed).unwrap_or(ControlFlow::Break(()))
    }

    fn sum_with(&mut self, profile: Profile) -> Profile {
        let Some(mut sum) = self.sum.take() else {
            if self.plan.interval.is_none() {
                return profile;
            }
            // Adding leaves out the calls in progress, which later intervals count.
            self.sum = Some(Profile::new(profile.started_at, profile.context.clone()));
            return self.sum_with(profile);
        };
        sum.add(&profile);
        sum
    }

    /// Returns whether any output failed.
    fn finish(mut self, last: Profile) -> bool {
        let _ = self.deliver(&last);
        let sum = self.sum_with(last);
        for output in self.outputs {
            tolerate(output.finish(&sum), &mut self.failed);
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
        console::say(&format!(
            "Tracing {} of {}{until}",
            context.collectors.join(", "),
            describe(&context.target)
        ));
    }

    fn progressed(&mut self, elapsed: Duration, operations: u64) {
        // Intervals are progress enough, and a command has the terminal to itself.
        if self.plan.interval.is_none() && self.plan.command.is_none() {
            console::show_progress(elapsed, self.plan.duration, operations);
        }
    }

    fn interval_ended(&mut self, profile: Profile) -> ControlFlow<()> {
        let flow = self.deliver(&profile);
        if self.outputs.iter().any(Output::needs_sum) {
            self.sum = Some(self.sum_with(profile));
        }
        flow
    }
}

fn describe(target: &Target) -> String {
    if target.is_whole_machine() {
        return "the whole machine".to_owned();
    }
    let pids = match &target.pids[..] {
        pids @ [_, _, _, _, ..] => vec![format!("{} processes", pids.len())],
        pids => pids.iter().map(|pid| format!("PID {pid}")).collect(),
    };
    let names =
        target.names.iter().map(|name| format!("processes named {}", name_from_bytes(name)));
    let cgroups = target.cgroups.iter().map(|path| format!("cgroup {}", path.display()));
    let command = target.command.iter().map(|path| path.display().to_string());
    pids.into_iter().chain(names).chain(cgroups).chain(command).collect::<Vec<_>>().join(", ")
}
