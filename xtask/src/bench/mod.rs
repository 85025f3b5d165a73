//! `cargo xtask bench`: measures the profiler's overhead, and fails if a performance target is missed.
//!
//! This file runs the parts of the benchmark, and holds the `events` part: the time that tracing
//! adds to one event, compared with other tracers in the same run. A machine's speed varies over
//! time, so each such figure is the best of many short batches over several interleaved rounds.
//! `docs/performance.md` has the method and the results.

mod binaries;
mod flame;
mod floor;
mod history;
mod recordings;
mod sampling;
mod saturated;
mod scale;
mod start_up;
mod statistics;
mod subsystems;
mod terminal;
mod throughput;
mod tools;
mod waits;
mod watch;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use profiler_tests::process::Gated;

use self::{
    saturated::Length,
    statistics::Verdict,
    tools::{Job, Tool},
};
use crate::{
    packages,
    run::{self, Run, as_root, step},
};

/// The largest ratio at which two benchmark results still count as equal, given how much they vary
/// between rounds.
const EQUAL_WITHIN: f64 = 1.10;
const MEGABYTE: f64 = 1e6;

/// A performance target: its label, the measured value, and the largest value that meets it.
type Target = (&'static str, f64, f64);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The throughput that a saturated PostgreSQL keeps under each command, and under other tools
    Saturated,
    /// The time added to a syscall, a fault, a context switch and a softirq
    Events,
    /// The time added to a block request, a wait for a kernel lock and a TCP segment
    Subsystems,
    /// The cost of a flamegraph, compared with perf
    Flame,
    /// The memory of `watch` and `flame` on very large programs
    Binaries,
    /// The size of a recording, and the time to read it
    Recordings,
    /// The size of a week of history, and the time to report on it
    History,
    /// Growth in time and memory when the job is ten times as large
    Scale,
    /// The time that tracing takes to start on saturated CPUs
    StartUp,
    /// The cost of the thread sampler, and the start of `top`
    Waits,
    /// The accuracy of the windows of `watch`, compared with a full trace
    Sampling,
    /// The overhead of `watch`, and whether it grows over time
    Watch,
}

#[derive(Args)]
pub struct Options {
    /// How many rounds the parts `events` and `subsystems` run [default: 7]. It also sets the length of
    /// `saturated`, in place of --minutes
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// How many minutes the parts `saturated` [default: 15], `sampling` [default: 5] and `watch` [default: 30]
    /// run. `watch` takes at least 6
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1000))]
    minutes: Option<u64>,
    /// Measure only these rows of the part `saturated`, and those that they are compared with
    #[arg(long, value_delimiter = ',')]
    rows: Vec<saturated::Row>,
    /// Measure this build of the profiler. The parts that run a workload expect `workload` beside it
    #[arg(long, value_name = "FILE")]
    profiler: Option<PathBuf>,
    /// Run only these parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// The paths of the profiler and of inferno's folder. The task passes these when it runs itself
    /// again, as root and with tracefs mounted
    #[arg(long, hide = true, num_args = 2)]
    prepared: Vec<PathBuf>,
}

/// A workload, and the way that it is traced, whose time per event is measured.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Case {
    Traced,
    /// The workload makes syscalls while the tool traces a different process.
    Untraced,
    TwoThreads,
    ThousandProcesses,
    Fault,
    Switch,
    /// Context switches with every collector on, so the pipe's `read` and `write` are traced too.
    SampledSwitch,
    Softirq,
}

impl Case {
    const SYSCALLS: [Self; 4] =
        [Self::Traced, Self::Untraced, Self::TwoThreads, Self::ThousandProcesses];
    const EVENTS: [(Self, &str); 4] = [
        (Self::Fault, "Page fault"),
        (Self::Switch, "Context switch"),
        (Self::SampledSwitch, "Context switch, with its read and write"),
        (Self::Softirq, "Softirq"),
    ];

    fn tools(self) -> &'static [Tool] {
        use Tool::*;
        match self {
            Self::Traced => &[Profiler, Ledger, Syscount, Bpftrace, Perf, Strace],
            Self::Untraced | Self::TwoThreads => &[Profiler, Syscount, Bpftrace],
            // The other tools' `-p` does not follow child processes, so they cannot trace the workload of
            // 1,000 processes.
            Self::ThousandProcesses => &[Profiler],
            Self::Fault => &[Profiler, Bpftrace],
            Self::Switch => &[Profiler, Runqlat, Bpftrace],
            Self::SampledSwitch => &[Ledger, Flame],
            Self::Softirq => &[Profiler, Softirqs, Bpftrace],
        }
    }

    fn job_and_workload(self) -> (Job, &'static str) {
        match self {
            Self::Traced | Self::Untraced => (Job::Syscall, "syscall-cost 1 0"),
            Self::TwoThreads => (Job::Syscall, "syscall-cost 2 0"),
            Self::ThousandProcesses => (Job::Syscall, "syscall-cost 1 999"),
            Self::Fault => (Job::Fault, "fault-cost"),
            Self::Switch | Self::SampledSwitch => (Job::Switch, "switch-cost"),
            Self::Softirq => (Job::Softirq, "softirq-cost"),
        }
    }

    fn start(self, profiler: &Path) -> Result<Gated> {
        Gated::start(
            Command::new(profiler.with_file_name("workload"))
                .args(self.job_and_workload().1.split(' ')),
        )
    }
}

/// The measurements of the benchmark's `events` part: the time that each tracer adds to one event.
#[derive(Default)]
struct Figures {
    /// The best time per event in nanoseconds, for each workload under each tracing tool. `None` is the
    /// time with no tool.
    best_ns: BTreeMap<(Case, Option<Tool>), f64>,
    /// For each tracing tool, the worst values over all workloads of its start-up time in seconds, its
    /// resident megabytes, and the megabytes in its BPF maps.
    footprint: BTreeMap<Tool, [f64; 3]>,
    /// The best time of a syscall in nanoseconds, with empty programs on the syscall hooks.
    floor_ns: Option<f64>,
}

impl Figures {
    fn added_ns(&self, case: Case, tool: Tool) -> Option<f64> {
        Some(self.best_ns.get(&(case, Some(tool)))? - self.best_ns.get(&(case, None))?)
    }

    fn measure(&mut self, profiler: &Path, case: Case) -> Result<()> {
        let (mut workload, idle) = (case.start(profiler)?, Case::Traced.start(profiler)?);
        let target = if case == Case::Untraced { idle.pid() } else { workload.pid() };
        for tool in [None].into_iter().chain(case.tools().iter().copied().map(Some)) {
            let running = tool
                .map(|tool| tool.start(case.job_and_workload().0, profiler, &target))
                .transpose()?;
            workload.go()?;
            let ns: f64 = workload.read_line()?.parse()?;
            self.best_ns.entry((case, tool)).and_modify(|best| *best = best.min(ns)).or_insert(ns);
            if let Some((tool, running)) = tool.zip(running) {
                let megabytes = [running.peak_resident_bytes()?, running.map_bytes()?]
                    .map(|bytes| bytes as f64 / MEGABYTE);
                let now = [running.start_up.as_secs_f64(), megabytes[0], megabytes[1]];
                let worst = self.footprint.entry(tool).or_default();
                *worst = std::array::from_fn(|index| worst[index].max(now[index]));
                ensure!(
                    running.stop()? == (case != Case::Untraced),
                    "{} did not trace what it was asked to",
                    tool.name()
                );
            }
        }
        if case == Case::Untraced {
            let _links = floor::attach(&floor::syscall_hooks())?;
            workload.go()?;
            let ns: f64 = workload.read_line()?.parse()?;
            self.floor_ns = Some(self.floor_ns.map_or(ns, |best| best.min(ns)));
        }
        Ok(())
    }

    fn added_by_floor_ns(&self) -> f64 {
        self.floor_ns.unwrap_or(f64::NAN) - self.best_ns[&(Case::Untraced, None)]
    }

    fn print(&self) {
        println!("\nAdded to a getppid of {:.0} ns:\n", self.best_ns[&(Case::Traced, None)]);
        println!("| Tool | Traced | Untraced | Two threads | 1,000 processes | Resident | Maps |");
        println!("|---|--:|--:|--:|--:|--:|--:|");
        for (&tool, [_, resident, maps]) in
            self.footprint.iter().filter(|(tool, _)| Case::Traced.tools().contains(tool))
        {
            let costs = Case::SYSCALLS.map(|case| {
                self.added_ns(case, tool).map_or(String::new(), |ns| format!("{ns:.0} ns"))
            });
            println!(
                "| `{}` | {} | {resident:.0} MB | {maps:.1} MB |",
                tool.name(),
                costs.join(" | ")
            );
        }
        println!("| The floor | | {:.0} ns | | | | |", self.added_by_floor_ns());
        println!("\n| Event | Alone | Added by |\n|---|--:|---|");
        for (case, name) in Case::EVENTS {
            let added = case.tools().iter().filter_map(|&tool| {
                Some(format!("`{}` {:.0} ns", tool.name(), self.added_ns(case, tool)?))
            });
            println!(
                "| {name} | {:.0} ns | {} |",
                self.best_ns[&(case, None)],
                added.collect::<Vec<_>>().join(", ")
            );
        }
    }

    fn targets(&self) -> Vec<Target> {
        let ours = |case| self.added_ns(case, Tool::Profiler).unwrap_or(f64::NAN);
        let of_syscount =
            |case| ours(case) / self.added_ns(case, Tool::Syscount).unwrap_or(f64::NAN);
        let of_cheapest = |case: Case| {
            ours(case)
                / case.tools()[1..]
                    .iter()
                    .filter_map(|&peer| self.added_ns(case, peer))
                    .fold(f64::NAN, f64::min)
        };
        let [start_up, resident] = [0, 1].map(|index| {
            self.footprint[&Tool::Profiler][index].max(self.footprint[&Tool::Ledger][index])
        });
        let switch = |tool| self.added_ns(Case::SampledSwitch, tool).unwrap_or(f64::NAN);
        vec![
            ("Traced process, against `syscount -L`", of_syscount(Case::Traced), 0.55),
            ("Untraced process, against `syscount -L`", of_syscount(Case::Untraced), 0.75),
            (
                "Untraced process, against the floor",
                ours(Case::Untraced) / self.added_by_floor_ns(),
                1.10,
            ),
            (
                "Two busy threads, against one",
                ours(Case::TwoThreads) / ours(Case::Traced),
                EQUAL_WITHIN,
            ),
            (
                "1,000 traced processes, against one",
                ours(Case::ThousandProcesses) / ours(Case::Traced),
                EQUAL_WITHIN,
            ),
            ("Page fault, against the cheapest peer", of_cheapest(Case::Fault), 1.0),
            ("Context switch, against the cheapest peer", of_cheapest(Case::Switch), 1.0),
            ("Softirq, against the cheapest peer", of_cheapest(Case::Softirq), 1.0),
            (
                "Context switch with stacks, against the ledger alone",
                switch(Tool::Flame) / switch(Tool::Ledger),
                EQUAL_WITHIN,
            ),
            ("Seconds until tracing", start_up, 1.0),
            ("Resident megabytes", resident, 60.0),
        ]
    }
}

/// Prints a table of the performance targets, and returns whether all of them are met.
fn print_targets(targets: &[Target]) -> bool {
    if targets.is_empty() {
        return true;
    }
    println!("\n| Target | Measured | At most | |\n|---|--:|--:|---|");
    for (name, measured, limit) in targets {
        println!(
            "| {name} | {measured:.2} | {limit:.2} | {} |",
            if measured <= limit { "met" } else { "MISSED" }
        );
    }
    targets.iter().all(|(_, measured, limit)| measured <= limit)
}

pub fn run(options: &Options) -> Result<()> {
    let wants = |part| options.only.is_empty() || options.only.contains(&part);
    let [profiler, inferno] = &options.prepared[..] else {
        packages::provide(&[
            ("syscount", "libbpf-tools"),
            ("bpftrace", "bpftrace"),
            ("perf", "linux-perf"),
            ("strace", "strace"),
            ("losetup", "mount"),
            ("time", "time"),
        ])?;
        packages::provide_postgres()?;
        if wants(Part::History) && options.profiler.is_none() {
            let example = "build --release --workspace --exclude xtask --example repeat_history";
            run::cargo().args(example.split(' ')).run()?;
        }
        let profiler = match &options.profiler {
            Some(built) => std::path::absolute(built)?,
            None => run::build_release()?,
        };
        let prepared = [profiler, packages::inferno()?];
        // The other tracers need tracefs. The benchmark runs itself again in a private mount
        // namespace and mounts tracefs there, which changes nothing for the rest of the machine.
        let script = r#"mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; exec "$@""#;
        let mut again = as_root("unshare");
        again.args(["--mount", "sh", "-ec", script, "sh"]).arg(std::env::current_exe()?);
        let status = again.args(std::env::args_os().skip(1)).arg("--prepared").args(prepared).run();
        return status.map_err(|_| anyhow::anyhow!("the benchmark failed"));
    };
    let rounds = options.rounds.unwrap_or(7);
    let (mut targets, mut verdicts) = (Vec::new(), Vec::new());
    if wants(Part::Saturated) {
        step("A saturated server");
        let time = Length::Time(Duration::from_mins(options.minutes.unwrap_or(15)));
        verdicts = saturated::measure(
            profiler,
            &options.rows,
            options.rounds.map_or(time, Length::Rounds),
        )?;
    }
    if wants(Part::Events) {
        targets.extend(measure_events(profiler, rounds)?);
    }
    if wants(Part::Subsystems) {
        step("Disks, kernel locks and TCP");
        targets.extend(subsystems::measure(profiler, rounds)?);
    }
    if wants(Part::Flame) {
        step("Flamegraphs");
        targets.extend(flame::measure(profiler, inferno)?);
    }
    if wants(Part::Binaries) {
        step("Very large programs");
        targets.extend(binaries::measure(profiler)?);
    }
    if wants(Part::Recordings) {
        step("Recordings");
        targets.extend(recordings::measure(profiler)?);
    }
    if wants(Part::History) {
        step("A week of history");
        targets.extend(history::measure(profiler)?);
    }
    if wants(Part::Scale) {
        step("Scaling to a job ten times as large");
        targets.extend(scale::measure(profiler)?);
    }
    if wants(Part::StartUp) {
        step("Starting on saturated CPUs");
        targets.extend(start_up::measure(profiler)?);
    }
    if wants(Part::Waits) {
        step("Sampling threads");
        targets.extend(waits::measure(profiler)?);
    }
    if wants(Part::Sampling) {
        step("Windows against a full trace");
        targets.extend(sampling::measure(
            profiler,
            &watch::server()?,
            options.minutes.unwrap_or(5),
        )?);
    }
    if wants(Part::Watch) {
        step("Continuous profiling");
        let minutes = options.minutes.unwrap_or(30).max(6);
        targets.extend(watch::cost_and_growth(profiler, &watch::server()?, minutes)?);
    }
    ensure!(
        print_targets(&targets) && !verdicts.contains(&Verdict::Missed),
        "a performance target was missed; see the rows marked MISSED above"
    );
    ensure!(
        !verdicts.contains(&Verdict::Inconclusive),
        "a target is inconclusive; measure its row for longer, with --rows and --minutes"
    );
    Ok(())
}

fn measure_events(profiler: &Path, rounds: u32) -> Result<Vec<Target>> {
    let mut figures = Figures::default();
    for round in 1..=rounds {
        step(&format!("Round {round} of {rounds}"));
        let mut cases = Case::SYSCALLS.into_iter().chain(Case::EVENTS.map(|(case, _)| case));
        cases.try_for_each(|case| figures.measure(profiler, case))?;
    }
    figures.print();
    Ok(figures.targets())
}
