//! What tracing adds to a syscall, beside other tools in the same run.
//!
//! A machine's speed wanders, so each figure is the best of many short batches over several
//! interleaved rounds. `docs/performance.md` has the method and the results.

mod tools;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use clap::Args;
use profiler_tests::process::Gated;

use self::tools::Tool;
use crate::{
    packages,
    run::{self, Run, as_root, step},
};

/// "No more per call" allows for the spread between rounds.
const SAME: f64 = 1.10;
const MEGABYTE: f64 = 1e6;

#[derive(Args)]
pub struct Options {
    /// How many times to measure each figure
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measure this binary, being root with tracefs mounted already
    #[arg(long, hide = true)]
    prepared: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Case {
    Traced,
    /// The tool traces another process.
    Untraced,
    TwoThreads,
    ThousandProcesses,
}

impl Case {
    const ALL: [Self; 4] =
        [Self::Traced, Self::Untraced, Self::TwoThreads, Self::ThousandProcesses];

    fn tools(self) -> &'static [Tool] {
        match self {
            Self::Traced => &Tool::ALL,
            Self::Untraced => &[Tool::Profiler, Tool::Syscount, Tool::Bpftrace],
            Self::TwoThreads => &[Tool::Profiler, Tool::Syscount, Tool::Bpftrace],
            // The peers' `-p` does not take in children.
            Self::ThousandProcesses => &[Tool::Profiler],
        }
    }

    fn start(self, profiler: &Path) -> Result<Gated> {
        let threads_and_children = match self {
            Self::Traced | Self::Untraced => ["1", "0"],
            Self::TwoThreads => ["2", "0"],
            Self::ThousandProcesses => ["1", "999"],
        };
        Gated::start(
            Command::new(profiler.with_file_name("workload"))
                .arg("cost")
                .args(threads_and_children),
        )
    }
}

#[derive(Default)]
struct Figures {
    /// The best time per call, in nanoseconds, under each tool and under none.
    best_ns: BTreeMap<(Case, Option<Tool>), f64>,
    /// The worst of each over all cases: start-up in seconds, resident and map megabytes.
    footprint: BTreeMap<Tool, [f64; 3]>,
}

impl Figures {
    fn added_ns(&self, case: Case, tool: Tool) -> Option<f64> {
        Some(self.best_ns.get(&(case, Some(tool)))? - self.best_ns.get(&(case, None))?)
    }

    fn measure(&mut self, profiler: &Path, case: Case) -> Result<()> {
        let (mut workload, idle) = (case.start(profiler)?, Case::Traced.start(profiler)?);
        let target = if case == Case::Untraced { idle.pid() } else { workload.pid() };
        for tool in [None].into_iter().chain(case.tools().iter().copied().map(Some)) {
            let running = tool.map(|tool| tool.start(profiler, &target)).transpose()?;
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
        for (&tool, [_, resident, maps]) in &self.footprint {
            let costs = Case::ALL.map(|case| {
                self.added_ns(case, tool).map_or(String::new(), |ns| format!("{ns:.0} ns"))
            });
            println!(
                "| `{}` | {} | {resident:.0} MB | {maps:.1} MB |",
                tool.name(),
                costs.join(" | ")
            );
        }
    }

    /// Prints each target, and returns whether all are met.
    fn judge(&self) -> bool {
        let ours = |case| self.added_ns(case, Tool::Profiler).unwrap_or(f64::NAN);
        let of_syscount =
            |case| ours(case) / self.added_ns(case, Tool::Syscount).unwrap_or(f64::NAN);
        let [start_up, resident, _] = self.footprint[&Tool::Profiler];
        let targets = [
            ("Traced process, against `syscount -L`", of_syscount(Case::Traced), 0.70),
            ("Untraced process, against `syscount -L`", of_syscount(Case::Untraced), 0.75),
            ("Two busy threads, against one", ours(Case::TwoThreads) / ours(Case::Traced), SAME),
            (
                "1,000 traced processes, against one",
                ours(Case::ThousandProcesses) / ours(Case::Traced),
                SAME,
            ),
            ("Seconds until tracing", start_up, 1.0),
            ("Resident megabytes", resident, 60.0),
        ];
        println!("\n| Target | Measured | At most | |\n|---|--:|--:|---|");
        for (name, measured, limit) in targets {
            println!(
                "| {name} | {measured:.2} | {limit:.2} | {} |",
                if measured <= limit { "met" } else { "MISSED" }
            );
        }
        targets.iter().all(|(_, measured, limit)| measured <= limit)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let Some(profiler) = &options.prepared else {
        packages::provide(&[
            ("syscount", "libbpf-tools"),
            ("bpftrace", "bpftrace"),
            ("perf", "linux-perf"),
            ("strace", "strace"),
        ])?;
        let profiler = run::build_release()?;
        // The peers need tracefs. In a mount namespace of its own, that changes nothing outside.
        let script = r#"mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; exec "$@""#;
        let mut again = as_root("unshare");
        again.args(["--mount", "sh", "-ec", script, "sh"]).arg(std::env::current_exe()?);
        let status = again
            .args(["bench", "--rounds", &options.rounds.to_string(), "--prepared"])
            .arg(profiler)
            .run();
        return status.map_err(|_| anyhow::anyhow!("the benchmark failed"));
    };
    let mut figures = Figures::default();
    for round in 1..=options.rounds {
        step(&format!("Round {round} of {}", options.rounds));
        Case::ALL.into_iter().try_for_each(|case| figures.measure(profiler, case))?;
    }
    figures.print();
    ensure!(figures.judge(), "a target was missed");
    Ok(())
}
