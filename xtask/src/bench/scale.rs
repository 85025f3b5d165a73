//! The `scale` part of the benchmark: checks that ten times the processes, stacks or duration costs
//! the profiler no more than about ten times the CPU time and memory.

use std::{
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use profiler_tests::process::Owned;

use super::{
    EQUAL_WITHIN, MEGABYTE, Target,
    tools::{cpu_seconds, status_bytes},
};

/// Runs `profiler record` on a workload. Returns the profiler's CPU seconds and peak resident
/// megabytes, as last read before it exited.
fn record(profiler: &Path, workload: &str) -> Result<[f64; 2]> {
    let (folder, mut record) = (tempfile::tempdir()?, Command::new(profiler));
    record
        .args(["record", "-F", "2000", "--"])
        .arg(profiler.with_file_name("workload"))
        .args(workload.split(' '));
    let mut record =
        Owned::spawn(record.current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null()))?;
    let mut figures = [f64::NAN; 2];
    while let (Ok(seconds), Ok(bytes)) =
        (cpu_seconds(record.id()), status_bytes(record.id(), "VmHWM:"))
    {
        figures = [seconds, bytes as f64 / MEGABYTE];
        thread::sleep(Duration::from_millis(5));
    }
    ensure!(record.wait()?.success(), "`record` failed on `{workload}`");
    Ok(figures)
}

pub fn measure(profiler: &Path) -> Result<Vec<Target>> {
    let (idle, mut targets) = (record(profiler, "split 0 50")?, Vec::new());
    for (name, [usual, tenfold]) in [
        (
            "Time or memory for ten times the processes",
            ["processes 2000 100", "processes 20000 100"],
        ),
        ("Time or memory for ten times the stacks", ["paths 16 2000", "paths 16 20000"]),
        ("Time or memory for ten times as long", ["split 1 4000", "split 1 40000"]),
    ] {
        let (before, after) = (record(profiler, usual)?, record(profiler, tenfold)?);
        println!(
            "{name}: from {:.2} s and {:.0} MB to {:.2} s and {:.0} MB",
            before[0], before[1], after[0], after[1]
        );
        // Subtract the fixed CPU time or memory of an empty capture before dividing the large run by the
        // small one. That fixed cost is known only to within a tenth, so the divisor is at least a tenth
        // of it.
        let growth = |index: usize| {
            (after[index] - idle[index]) / (before[index] - idle[index]).max(idle[index] / 10.0)
        };
        targets.push((name, growth(0).max(growth(1)), 10.0 * EQUAL_WITHIN));
    }
    Ok(targets)
}
