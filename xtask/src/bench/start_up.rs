//! The `start-up` part of the benchmark: how long tracing takes to start while PostgreSQL saturates the CPUs.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use profiler_tests::{postgres::Postgres, process::Owned};

use super::Target;

/// How many times each command is started under each load. The slowest start counts.
const ROUNDS: usize = 3;
const TARGET_SECONDS: f64 = 2.0;

/// The seconds from starting a command until it says that it is tracing.
fn seconds_to_start(profiler: &Path, command: &str, pid: u32) -> Result<f64> {
    let (folder, mut capture) = (tempfile::tempdir()?, Command::new(profiler));
    capture.args(command.split(' ')).args(["-p", &pid.to_string()]).current_dir(&folder);
    let start = Instant::now();
    let mut capture = Owned::spawn(capture.stdout(Stdio::null()).stderr(Stdio::piped()))?;
    let mut said = BufReader::new(capture.stderr.take().context("no standard error")?).lines();
    let has_started = said.any(|line| line.is_ok_and(|line| line.starts_with("Tracing")));
    ensure!(has_started, "`{command}` did not start");
    Ok(start.elapsed().as_secs_f64())
}

pub fn measure(profiler: &Path) -> Result<Vec<Target>> {
    let postgres = Postgres::start(10, &["max_connections=250", "shared_buffers=256MB"])?;
    let loads = [
        ("Seconds to start tracing under 32 clients", 32),
        ("Seconds to start tracing under 200 clients", 200),
    ];
    let mut targets = Vec::new();
    for (name, clients) in loads {
        let _load = postgres.load(&format!("--select-only --client={clients} --jobs={clients}"))?;
        postgres.wait_for(&format!(
            "select 1 from pg_stat_activity where application_name = 'pgbench' having count(*) = {clients}"
        ))?;
        let mut slowest = 0.0_f64;
        for command in ["diagnose", "record", "watch --dir history --listen off"] {
            let start = |_| seconds_to_start(profiler, command, postgres.pid());
            let seconds = (0..ROUNDS).map(start).collect::<Result<Vec<_>>>()?;
            println!("`{command}` under {clients} clients: {seconds:.2?} s");
            slowest = seconds.into_iter().fold(slowest, f64::max);
        }
        targets.push((name, slowest, TARGET_SECONDS));
    }
    Ok(targets)
}
