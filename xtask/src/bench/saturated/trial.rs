//! Switches one row's tool on and off under the load, and notes when. The throughput at those times is
//! read from pgbench's log afterwards.

use std::{collections::BTreeMap, fs, path::Path, process::Command, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use profiler_tests::postgres::Postgres;
use serde_json::Value;

use super::{cgroup::Cgroup, rows::Subject};
use crate::bench::{
    floor::{self, Hook, Hooks, STACK_HZ},
    terminal,
    throughput::{Comparison, Span, now},
    tools::{Running, Tool, cpu_seconds},
};

/// The seconds for which a tool that traces throughout is measured. The profiler does some work once a
/// second, so this is a whole number.
const TRACED_SECONDS: f64 = 1.0;
/// The seconds that an exact capture runs before it is measured, in which it reads the server's unwind tables.
const WARM_UP_SECONDS: f64 = 1.0;
/// The length of the baselines before a tool starts and after it has exited, in seconds.
const BASELINE_SECONDS: f64 = 0.4;
/// The seconds after a switch that are not measured, while the scheduler and the caches settle.
const SETTLE_SECONDS: f64 = 0.05;
/// The seconds for which the floor is on in one switch.
const FLOOR_SECONDS: f64 = 0.2;
/// The thread sampler's period in seconds, for which it is thawed and then frozen.
const THAWED_SECONDS: f64 = 0.1;
/// The number of switches that make up one trial of the thread sampler, and of trials in one run.
const THAWS_PER_TRIAL: usize = 5;
const TRIALS_PER_RUN: usize = 8;
/// The seconds between two looks at whether a tracing window is open.
const POLL_SECONDS: f64 = 0.01;
/// The seconds before and after a tracing window that count as part of it, for attaching and detaching.
const EDGE_SECONDS: f64 = 0.05;
const FAST_TIMER_HZ: u64 = 10 * STACK_HZ;

/// One independent measurement of a row.
#[derive(Default)]
pub struct Trial {
    /// The spans in which the tool was on, each with its baselines.
    pub switches: Vec<Comparison>,
    /// The CPU seconds that the tool's own processes used in those spans.
    pub own_seconds: f64,
    /// The CPU seconds that they used before those spans, if the trial started them.
    pub start_up_seconds: Option<f64>,
    /// The timer interrupts per second that the tool added.
    pub timer_hz: f64,
    /// The whole capture, and the CPU seconds that its `overhead_ns` gives beyond the start-up.
    pub claim: Option<(Comparison, f64)>,
    /// The tracing windows that were seen.
    pub windows: Vec<Span>,
    /// The part of `own_seconds` that was used outside the tracing windows.
    pub own_seconds_between: f64,
}

pub struct Bench<'a> {
    pub profiler: &'a Path,
    pub postgres: &'a Postgres,
    pub server_cgroup: &'a Cgroup,
    /// The PIDs of the backends that serve pgbench.
    pub backends: Vec<String>,
    /// The hooks of each command of the profiler that has been looked at.
    pub hooks: BTreeMap<&'static str, Hooks>,
}

/// Lets the load run for some seconds, and returns that span.
fn pass(seconds: f64) -> Span {
    let start = now();
    thread::sleep(Duration::from_secs_f64(seconds));
    [start, now()]
}

/// Runs `work`, and returns its result and the machine's timer interrupts per second meanwhile. A timer
/// that counts cycles raises NMIs.
fn with_timer_hz<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let count = || {
        let table = fs::read_to_string("/proc/interrupts")?;
        let lines = table.lines().filter(|line| line.contains("LOC:") || line.contains("NMI:"));
        let counts = lines.flat_map(str::split_whitespace).filter_map(|it| it.parse::<f64>().ok());
        anyhow::Ok(counts.sum::<f64>())
    };
    let (before, start, result) = (count()?, now(), work()?);
    Ok((result, (count()? - before) / (now() - start)))
}

fn total_cpu_seconds(tools: &[Running]) -> Result<f64> {
    tools.iter().map(|tool| cpu_seconds(tool.pid())).sum()
}

impl Bench<'_> {
    pub fn run(&mut self, subject: Subject) -> Result<Vec<Trial>> {
        let trial = match subject {
            Subject::Exact(arguments) => self.capture(arguments, None),
            Subject::Windowed(arguments, seconds) => self.capture(arguments, Some(seconds)),
            Subject::Waits => return freeze_and_thaw(self.start_profiler("waits")?.pid()),
            Subject::Top => {
                return freeze_and_thaw(
                    terminal::start_top(self.profiler, self.postgres.pid())?.id(),
                );
            }
            Subject::SyscallFloor => switch_floor(&floor::syscall_hooks()),
            Subject::TimerFloor => switch_floor(&[Hook::Timer(FAST_TIMER_HZ)].into()),
            Subject::Floor(arguments) => {
                if !self.hooks.contains_key(arguments) {
                    let running = self.start_profiler(arguments)?;
                    self.hooks.insert(arguments, floor::hooks_of(running.pid())?);
                    running.finish()?;
                }
                switch_floor(&self.hooks[arguments])
            }
            Subject::Syscount => {
                let cgroup = self.server_cgroup.path().display();
                switch_peer(&[format!("syscount -L -c {cgroup}")], "sendto")
            }
            Subject::Perf => {
                let options = format!("--no-buildid-cache --call-graph dwarf -F {STACK_HZ}");
                switch_peer(
                    &[format!("perf record {options} -p {}", self.backends.join(","))],
                    "samples)",
                )
            }
            // `offcputime` filters by one PID and by nothing else, so each backend gets its own.
            Subject::Offcputime => {
                let commands = self.backends.iter().map(|pid| format!("offcputime -p {pid}"));
                switch_peer(&commands.collect::<Vec<_>>(), "postgres")
            }
        };
        Ok(vec![trial?])
    }

    fn start_profiler(&self, arguments: &str) -> Result<Running> {
        let mut command = Command::new(self.profiler);
        // The benchmark ends each capture, and `-d` keeps `diagnose` from doing so first.
        command.args(arguments.split(' ')).args([
            "-d",
            "1m",
            "-p",
            &self.postgres.pid().to_string(),
        ]);
        Tool::Profiler.launch(command, "")
    }

    /// Runs one capture between two baselines. One that traces in windows is measured for all of its
    /// `windowed_seconds`, and an exact one only once it has warmed up.
    fn capture(&self, arguments: &str, windowed_seconds: Option<f64>) -> Result<Trial> {
        let (before, usual_hz) = with_timer_hz(|| Ok(pass(BASELINE_SECONDS)))?;
        let running = self.start_profiler(arguments)?;
        let (pid, began, mut trial) = (running.pid(), now(), Trial::default());
        let loading_seconds = cpu_seconds(pid)?;
        pass(if windowed_seconds.is_some() { 0.0 } else { WARM_UP_SECONDS });
        let start_up_seconds = cpu_seconds(pid)?;
        let (span, hz) = with_timer_hz(|| match windowed_seconds {
            Some(seconds) => follow_windows(pid, seconds, &mut trial),
            None => Ok(pass(TRACED_SECONDS)),
        })?;
        trial.own_seconds = cpu_seconds(pid)? - start_up_seconds;
        let output = running.finish()?;
        ensure!(!output.contains("\nerror:"), "`{arguments}` failed: {output}");
        pass(SETTLE_SECONDS);
        let baselines = [before, pass(BASELINE_SECONDS)];
        if arguments.contains("--json") {
            let report = &output[output.find("\n{").context("the profiler gave no report")?..];
            let report: Value = serde_json::Deserializer::from_str(report)
                .into_iter()
                .next()
                .context("no report")??;
            let overhead_ns = report["overhead_ns"].as_f64().context("no overhead_ns")?;
            let whole = Comparison { span: [began, span[1]], baselines };
            // Only an exact capture counts its start-up as overhead.
            let included_seconds = if windowed_seconds.is_some() { 0.0 } else { loading_seconds };
            trial.claim = Some((whole, overhead_ns / 1e9 - included_seconds));
        }
        Ok(Trial {
            switches: vec![Comparison { span, baselines }],
            start_up_seconds: Some(start_up_seconds),
            timer_hz: hz - usual_hz,
            ..trial
        })
    }
}

/// Lets a capture run for some seconds, and notes its tracing windows and its CPU time between them.
fn follow_windows(pid: u32, seconds: f64, trial: &mut Trial) -> Result<Span> {
    let (start, mut descriptors, mut is_open) = (now(), 0, false);
    let mut readings = vec![(start, cpu_seconds(pid)?)];
    while now() < start + seconds {
        // The size of this folder is the number of descriptors, or 0 before Linux 6.2. The links are
        // read only when it changes, because reading them takes a millisecond.
        let count = fs::metadata(format!("/proc/{pid}/fd"))?.len();
        if std::mem::replace(&mut descriptors, count) != count || count == 0 {
            is_open = floor::traces_syscalls(pid)?;
        }
        let [from, to] = pass(POLL_SECONDS);
        readings.push((to, cpu_seconds(pid)?));
        match trial.windows.last_mut() {
            _ if !is_open => {}
            Some(window) if window[1] >= from - EDGE_SECONDS => window[1] = to + EDGE_SECONDS,
            _ => trial.windows.push([start.max(from - EDGE_SECONDS), to + EDGE_SECONDS]),
        }
    }
    let is_between = |at| !trial.windows.iter().any(|&[from, to]| (from..to).contains(&at));
    let steps = readings.windows(2).filter(|pair| is_between(pair[0].0));
    trial.own_seconds_between = steps.map(|pair| pair[1].1 - pair[0].1).sum();
    let end = now();
    trial.windows.iter_mut().for_each(|window| window[1] = window[1].min(end));
    Ok([start, end])
}

/// Switches a running thread sampler on and off by freezing its process. It has no probe on a frequent
/// event, so it costs nothing while it is frozen.
fn freeze_and_thaw(pid: u32) -> Result<Vec<Trial>> {
    let cgroup = Cgroup::around(pid)?;
    pass(WARM_UP_SECONDS);
    cgroup.set_frozen(true)?;
    let mut start_up_seconds = Some(cpu_seconds(pid)?);
    let switch = |_| {
        let (before, start) = (pass(THAWED_SECONDS / 2.0), now());
        cgroup.set_frozen(false)?;
        pass(THAWED_SECONDS);
        cgroup.set_frozen(true)?;
        // The threads wake up once more in order to freeze.
        let span = [start, pass(0.002)[1]];
        Ok(Comparison { span, baselines: [before, pass(THAWED_SECONDS / 2.0)] })
    };
    let trial = |_| {
        let before = cpu_seconds(pid)?;
        Ok(Trial {
            switches: (0..THAWS_PER_TRIAL).map(switch).collect::<Result<_>>()?,
            own_seconds: cpu_seconds(pid)? - before,
            start_up_seconds: start_up_seconds.take(),
            ..Trial::default()
        })
    };
    (0..TRIALS_PER_RUN).map(trial).collect()
}

fn switch_floor(hooks: &Hooks) -> Result<Trial> {
    let (before, usual_hz) = with_timer_hz(|| Ok(pass(FLOOR_SECONDS / 2.0)))?;
    let links = floor::attach(hooks)?;
    pass(SETTLE_SECONDS);
    let (span, hz) = with_timer_hz(|| Ok(pass(FLOOR_SECONDS)))?;
    drop(links);
    pass(SETTLE_SECONDS);
    let switches = vec![Comparison { span, baselines: [before, pass(FLOOR_SECONDS / 2.0)] }];
    Ok(Trial { switches, timer_hz: hz - usual_hz, ..Trial::default() })
}

/// Runs other tools' commands side by side between two baselines. The output of each must contain `evidence`.
fn switch_peer(commands: &[String], evidence: &'static str) -> Result<Trial> {
    let start = |line: &String| {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().context("no command")?);
        command.args(words);
        Tool::Perf.launch(command, evidence)
    };
    let before = pass(BASELINE_SECONDS);
    let tools = commands.iter().map(start).collect::<Result<Vec<_>>>()?;
    pass(Tool::Perf.settling().as_secs_f64());
    let (start_up_seconds, span) = (total_cpu_seconds(&tools)?, pass(TRACED_SECONDS));
    let own_seconds = total_cpu_seconds(&tools)? - start_up_seconds;
    for tool in tools {
        let output = tool.finish()?;
        ensure!(output.contains(evidence), "`{}` did not trace the server: {output}", commands[0]);
    }
    pass(SETTLE_SECONDS);
    Ok(Trial {
        switches: vec![Comparison { span, baselines: [before, pass(BASELINE_SECONDS)] }],
        own_seconds,
        start_up_seconds: Some(start_up_seconds),
        ..Trial::default()
    })
}
