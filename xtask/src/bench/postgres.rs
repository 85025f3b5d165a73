//! Measures how much CPU time `profiler time`, which turns every collector on, adds to each
//! transaction of a busy PostgreSQL backend. This belongs to the benchmark's `events` part.

use std::{fs, path::Path, process::Command, thread, time::Duration};

use anyhow::{Context, Result};
use profiler_tests::postgres::Postgres;

use super::tools::{Job, Tool};
use crate::run::Run;

/// Runs pgbench in pairs, untraced and then traced. Returns, for each pair, the backend's traced
/// CPU time per transaction divided by its untraced one, sorted in ascending order.
pub fn cpu_ratios(profiler: &Path, pairs: u32) -> Result<Vec<f64>> {
    let postgres = Postgres::start(10, &["shared_buffers=512MB", "autovacuum=off"])?;
    let pid = postgres.pid().to_string();
    // Pin PostgreSQL's postmaster to one CPU. Its backends inherit the affinity, so moving between CPUs
    // adds no noise.
    Command::new("taskset").args(["--pid", "1", &pid]).read()?;
    ticks_per_transaction(&postgres)?;
    let mut ratios = Vec::new();
    for _ in 0..pairs {
        let bare = ticks_per_transaction(&postgres)?;
        let running = Tool::Ledger.start(Job::Syscall, profiler, &pid)?;
        ratios.push(ticks_per_transaction(&postgres)? / bare);
        running.stop()?;
    }
    ratios.sort_by(f64::total_cmp);
    Ok(ratios)
}

fn ticks_per_transaction(postgres: &Postgres) -> Result<f64> {
    // A backend's CPU time is read from the postmaster's `cutime` and `cstime`, to which the kernel
    // adds a child's time once the parent has reaped it.
    let children_ticks = || -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", postgres.pid()))?;
        Ok(stat.split(' ').skip(15).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum())
    };
    let before = children_ticks()?;
    let summary =
        postgres.program("pgbench").args(["--no-vacuum", "--select-only", "--time=2"]).read()?;
    thread::sleep(Duration::from_millis(100));
    let count = summary.lines().find_map(|line| {
        line.strip_prefix("number of transactions actually processed: ")?.parse::<f64>().ok()
    });
    Ok((children_ticks()? - before) / count.context("pgbench gave no count")?)
}
