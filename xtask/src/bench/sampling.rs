//! The `sampling` part of the benchmark: how close the figures from the short tracing windows of
//! `profiler watch` are to those of a full trace, and whether the interval of each p99 covers the full trace's.
//!
//! Two tracers at once would each time the other's probes as part of every syscall. The full trace is
//! therefore a sum of exact captures, one in each gap between the windows.

use std::{
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use profiler_tests::{postgres::Postgres, watch::Watch};
use serde_json::Value;

use super::{Target, floor::traces_syscalls};

/// The syscalls that PostgreSQL's backends make most often under the benchmark's pgbench load.
const COMMONEST: [&str; 4] = ["recvfrom", "sendto", "epoll_wait", "pread64"];
/// The length of each exact capture, which fits in the shortest gap between two windows.
const EXACT_LENGTH: &str = "3s";
/// The time between two looks at whether a window is open. No window is shorter than this.
const POLL: Duration = Duration::from_millis(100);
/// The time that the load runs before it is traced, while PostgreSQL's caches fill.
const WARM_UP: Duration = Duration::from_secs(3);

/// One syscall of the backends, from a JSON report.
struct Figures {
    per_ns: f64,
    p99_ns: f64,
    /// The bounds of the p99. One that the report does not give is 0 or infinite.
    bounds_ns: [f64; 2],
    is_rough: bool,
}

fn figures(report: &Value, name: &str) -> Option<Figures> {
    let backends =
        report["processes"].as_array()?.iter().find(|it| it["role"] == "client backend")?;
    let row = backends["syscalls"].as_array()?.iter().find(|row| row["name"] == name)?;
    Some(Figures {
        per_ns: row["count"].as_f64()? / report["collectors"]["syscalls"]["covered_ns"].as_f64()?,
        p99_ns: row["p99_ns"].as_f64()?,
        bounds_ns: [
            row["p99_low_ns"].as_f64().unwrap_or(0.0),
            row["p99_high_ns"].as_f64().unwrap_or(f64::INFINITY),
        ],
        is_rough: row["p99_is_rough"] == true,
    })
}

pub fn measure(profiler: &Path, postgres: &Postgres, minutes: u64) -> Result<Vec<Target>> {
    let _load = postgres.load("-S -c4 --rate=5000")?;
    thread::sleep(WARM_UP);
    let (target, folder) = (format!("-p {}", postgres.pid()), tempfile::tempdir()?);
    let run = |arguments: &str| {
        let output =
            Command::new(profiler).args(arguments.split(' ')).current_dir(&folder).output()?;
        ensure!(output.status.success(), "`{arguments}` failed: {}", output.stderr.escape_ascii());
        Ok(output.stdout)
    };
    let mut watch = Watch::start(&mut Command::new(profiler), &format!("--no-trigger {target}"))?;
    let (start, mut files, mut was_open) = (Instant::now(), Vec::new(), false);
    while start.elapsed() < Duration::from_mins(minutes) {
        let is_open = traces_syscalls(watch.process.id())?;
        if std::mem::replace(&mut was_open, is_open) && !is_open {
            let file = format!("{}.kprof", files.len());
            run(&format!("record -F 19 -d {EXACT_LENGTH} {target} -o {file}"))?;
            files.push(file);
        }
        thread::sleep(POLL);
    }
    watch.stop()?;
    let report = |source: &str| -> Result<Value> {
        Ok(serde_json::from_slice(&run(&format!("report --by role --json {source}"))?)?)
    };
    let reports =
        [report(&format!("--dir {}", watch.history().display()))?, report(&files.join(" "))?];

    println!(
        "\n| Syscall | p99 in full | p99 in {} windows | Its interval |\n|---|--:|--:|--:|",
        files.len()
    );
    let (mut rate_error, mut p99_error, mut uncovered) = (0.0_f64, 0.0_f64, 0.0);
    for name in COMMONEST {
        let [sampled, full] = reports.each_ref().map(|report| figures(report, name));
        let (sampled, full) = sampled.zip(full).with_context(|| format!("{name} is missing"))?;
        let ([low, high], mark) = (sampled.bounds_ns, if sampled.is_rough { "~" } else { "" });
        println!(
            "| `{name}` | {} ns | {mark}{} ns | {low} to {high} ns |",
            full.p99_ns, sampled.p99_ns
        );
        rate_error = rate_error.max((sampled.per_ns / full.per_ns - 1.0).abs());
        if !sampled.is_rough {
            p99_error = p99_error.max((full.p99_ns / sampled.p99_ns - 1.0).abs());
        }
        uncovered += f64::from(!(low..=high).contains(&full.p99_ns));
    }
    Ok(vec![
        ("Percent error of a sampled rate", 100.0 * rate_error, 10.0),
        ("Percent error of a sampled p99 that is not marked as rough", 100.0 * p99_error, 25.0),
        ("Sampled p99s, of four, whose interval misses the full trace's", uncovered, 0.0),
    ])
}
