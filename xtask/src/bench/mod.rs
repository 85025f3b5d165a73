//! What tracing adds to an event, beside other tools in the same run.
//!
//! A machine's speed wanders, so each figure is the best of many short batches over several
//! interleaved rounds. `docs/performance.md` has the method and the results.

mod flame;
mod postgres;
mod recordings;
mod scale;
mod throughput;
mod tools;
mod watch;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use profiler_tests::process::Gated;

use self::tools::{Job, Tool};
use crate::{
    packages,
    run::{self, Run, as_root, step},
};

/// "No more per call" allows for the spread between rounds.
const SAME: f64 = 1.10;
const MEGABYTE: f64 = 1e6;

/// Its name, what was measured, and the most that it may be.
type Target = (&'static str, f64, f64);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Events,
    Flame,
    Recordings,
    Scale,
    Sampling,
    Watch,
}

#[derive(Args)]
pub struct Options {
    /// How many times to measure each figure
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long `watch` is measured and soaked; its samples are checked for half as long
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(3..=1000))]
    minutes: u64,
    /// Run only these parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Measure this binary, with inferno from this folder, being root with tracefs mounted already
    #[arg(long, hide = true, num_args = 2)]
    prepared: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Case {
    Traced,
    /// The tool traces another process.
    Untraced,
    TwoThreads,
    ThousandProcesses,
    Fault,
    Switch,
    SampledSwitch,
    Softirq,
}

impl Case {
    const SYSCALLS: [Self; 4] =
        [Self::Traced, Self::Untraced, Self::TwoThreads, Self::ThousandProcesses];
    const EVENTS: [(Self, &str); 4] = [
        (Self::Fault, "Page fault"),
        (Self::Switch, "Context switch"),
        (Self::SampledSwitch, "The same, with its read and write"),
        (Self::Softirq, "Softirq"),
    ];

    fn tools(self) -> &'static [Tool] {
        use Tool::*;
        match self {
            Self::Traced => &[Profiler, Ledger, Syscount, Bpftrace, Perf, Strace],
            Self::Untraced | Self::TwoThreads => &[Profiler, Syscount, Bpftrace],
            // The peers' `-p` does not take in children.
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

#[derive(Default)]
struct Figures {
    /// The best time per call, in nanoseconds, under each tool and under none.
    best_ns: BTreeMap<(Case, Option<Tool>), f64>,
    /// The worst of each over all cases: start-up in seconds, resident and map megabytes.
    footprint: BTreeMap<Tool, [f64; 3]>,
    /// From [`postgres::cpu_ratios`].
    postgres: Vec<f64>,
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
        Ok(())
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
        let [low, median, high] =
            [1, 2, 3].map(|quarter| self.postgres[self.postgres.len() * quarter / 4]);
        println!(
            "\nUnder `profiler time`, a `pgbench -S` backend takes {median:.3} times the CPU per transaction"
        );
        println!("(quartiles {low:.3} and {high:.3}, of {} pairs of runs).", self.postgres.len());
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
            ("Traced process, against `syscount -L`", of_syscount(Case::Traced), 0.70),
            ("Untraced process, against `syscount -L`", of_syscount(Case::Untraced), 0.75),
            ("Two busy threads, against one", ours(Case::TwoThreads) / ours(Case::Traced), SAME),
            (
                "1,000 traced processes, against one",
                ours(Case::ThousandProcesses) / ours(Case::Traced),
                SAME,
            ),
            ("Page fault, against the cheapest peer", of_cheapest(Case::Fault), 1.0),
            ("Context switch, against the cheapest peer", of_cheapest(Case::Switch), 1.0),
            ("Softirq, against the cheapest peer", of_cheapest(Case::Softirq), 1.0),
            (
                "PostgreSQL's CPU per transaction, against untraced",
                self.postgres[self.postgres.len() / 2],
                1.05,
            ),
            (
                "Context switch with stacks, against the ledger alone",
                switch(Tool::Flame) / switch(Tool::Ledger),
                SAME,
            ),
            ("Seconds until tracing", start_up, 1.0),
            ("Resident megabytes", resident, 60.0),
        ]
    }
}

/// Prints each target, and returns whether all are met.
fn judge(targets: &[Target]) -> bool {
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
    let [profiler, inferno] = &options.prepared[..] else {
        packages::provide(&[
            ("syscount", "libbpf-tools"),
            ("bpftrace", "bpftrace"),
            ("perf", "linux-perf"),
            ("strace", "strace"),
        ])?;
        packages::provide_postgres()?;
        let prepared = [run::build_release()?, packages::inferno()?];
        // The peers need tracefs. In a mount namespace of its own, that changes nothing outside.
        let script = r#"mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; exec "$@""#;
        let mut again = as_root("unshare");
        again.args(["--mount", "sh", "-ec", script, "sh"]).arg(std::env::current_exe()?);
        let status = again.args(std::env::args_os().skip(1)).arg("--prepared").args(prepared).run();
        return status.map_err(|_| anyhow::anyhow!("the benchmark failed"));
    };
    let (wants, mut targets) =
        (|part| options.only.is_empty() || options.only.contains(&part), Vec::new());
    if wants(Part::Events) {
        targets.extend(measure_events(profiler, options.rounds)?);
    }
    if wants(Part::Flame) {
        step("Flamegraphs");
        targets.extend(flame::measure(profiler, inferno)?);
    }
    if wants(Part::Recordings) {
        step("Recordings");
        targets.extend(recordings::measure(profiler)?);
    }
    if wants(Part::Scale) {
        step("Ten times the job");
        targets.extend(scale::measure(profiler)?);
    }
    if wants(Part::Sampling) {
        step("Windows against a full trace");
        targets.extend(watch::accuracy(profiler, &watch::server()?, options.minutes / 2)?);
    }
    if wants(Part::Watch) {
        step("Continuous profiling");
        targets.extend(watch::cost_and_growth(profiler, &watch::server()?, options.minutes)?);
    }
    ensure!(judge(&targets), "a target was missed");
    Ok(())
}

fn measure_events(profiler: &Path, rounds: u32) -> Result<Vec<Target>> {
    let mut figures = Figures::default();
    for round in 1..=rounds {
        step(&format!("Round {round} of {rounds}"));
        let mut cases = Case::SYSCALLS.into_iter().chain(Case::EVENTS.map(|(case, _)| case));
        cases.try_for_each(|case| figures.measure(profiler, case))?;
    }
    step("PostgreSQL");
    figures.postgres = postgres::cpu_ratios(profiler, 3 * rounds)?;
    figures.print();
    Ok(figures.targets())
}
