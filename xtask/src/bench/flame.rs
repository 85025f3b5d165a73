//! The `flame` part of the benchmark: the CPU time, delay and memory that a flamegraph of a busy
//! PostgreSQL backend takes. The CPU time is compared with that of `perf record` and inferno.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use profiler_tests::postgres::Postgres;

use super::{
    MEGABYTE, Target,
    tools::{Job, Tool},
};
use crate::run::Run;

/// The number of stack samples per second, for both the profiler and perf.
const HZ: &str = "499";
const SECONDS: u64 = 30;
const ROUNDS: usize = 3;

/// Runs `work`. Returns the CPU seconds used by the child processes that it waited for, and its
/// result.
fn cpu_seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let read = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        anyhow::Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
    };
    let before = read()?;
    let result = work()?;
    Ok((read()? - before, result))
}

/// Runs `profiler flame --mode wall` for `seconds`. Returns the seconds from the end of the capture
/// until the SVG is written, and the profiler's peak resident megabytes.
fn delay_and_memory(profiler: &Path, pid: &str, seconds: u64) -> Result<[f64; 2]> {
    let mut running = Tool::Flame.start(Job::Syscall, profiler, pid)?;
    std::thread::sleep(std::time::Duration::from_secs(seconds));
    let (end, mut peak) = (Instant::now(), 0);
    running.interrupt()?;
    while let Ok(bytes) = running.peak_resident_bytes() {
        peak = bytes;
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let delay = end.elapsed().as_secs_f64();
    ensure!(running.stop()?, "the profiler took no stacks");
    Ok([delay, peak as f64 / MEGABYTE])
}

/// Makes a flamegraph with perf and inferno, and returns the number of samples in it.
fn perf(inferno: &Path, pid: &str) -> Result<usize> {
    let folder = tempfile::tempdir()?;
    let run = |program: &Path, arguments: &str, output: &str| {
        let mut command = Command::new(program);
        command.current_dir(&folder).env("HOME", folder.path()).stderr(Stdio::null());
        command.args(arguments.split(' ')).stdout(File::create(folder.path().join(output))?).run()
    };
    let record =
        format!("record --no-buildid-cache --call-graph dwarf -F {HZ} -p {pid} sleep {SECONDS}");
    run("perf".as_ref(), &record, "log")?;
    // Looking up inlined frames makes `perf script` many times more expensive, and a stripped
    // binary has none to find.
    run("perf".as_ref(), "script --no-inline", "stacks")?;
    run(&inferno.join("inferno-collapse-perf"), "stacks", "folded")?;
    run(&inferno.join("inferno-flamegraph"), "folded", "out.svg")?;
    let picture = fs::read_to_string(folder.path().join("out.svg"))?;
    ensure!(picture.contains("PostgresMain"), "perf unwound no stacks");
    let stacks = BufReader::new(File::open(folder.path().join("stacks"))?);
    Ok(stacks.lines().map_while(Result::ok).filter(String::is_empty).count())
}

/// Makes a flamegraph with the profiler, and returns the number of samples in it. It samples only
/// time on a CPU, as perf does, so that the two tools do the same job.
fn on_cpu(profiler: &Path, pid: &str) -> Result<usize> {
    let folder = tempfile::tempdir()?;
    let arguments = format!("flame --mode cpu -F {HZ} -d {SECONDS}s -p {pid} -o out.svg");
    let table = Command::new(profiler).current_dir(&folder).args(arguments.split(' ')).read()?;
    ensure!(table.contains("PostgresMain"), "the profiler unwound no stacks");
    let count = table.lines().find_map(|line| line.split_once(" samples at up to "));
    Ok(count.context("the profiler gave no count of samples")?.0.trim().replace(',', "").parse()?)
}

pub fn measure(profiler: &Path, inferno: &Path) -> Result<Vec<Target>> {
    let postgres = Postgres::start(10, &["shared_buffers=32MB"])?;
    let _load = postgres.load("-S")?;
    let backend = postgres.busy_backend()?;
    let round = |_| {
        let ours = cpu_seconds(|| on_cpu(profiler, &backend))?;
        let theirs = cpu_seconds(|| perf(inferno, &backend))?;
        ensure!(ours.1 >= theirs.1 * 3 / 4, "only {} samples, to perf's {}", ours.1, theirs.1);
        Ok([ours, theirs])
    };
    let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    let [our_cpu, perf_cpu] =
        [0, 1].map(|tool| rounds.iter().map(|round| round[tool].0).sum::<f64>() / ROUNDS as f64);
    let (wall_cpu, short) = cpu_seconds(|| delay_and_memory(profiler, &backend, SECONDS))?;
    let long = delay_and_memory(profiler, &backend, 10 * SECONDS)?;
    println!(
        "\nA flamegraph of {SECONDS} s takes {our_cpu:.2} s of CPU time, and with perf {perf_cpu:.2} s."
    );
    println!(
        "CPU seconds and samples in each round, the profiler's and then perf's: {rounds:.2?}."
    );
    println!("With off-CPU time too (`--mode wall`), the profiler takes {wall_cpu:.2} s.");
    Ok(vec![
        ("A flamegraph's CPU time, against perf's", our_cpu / perf_cpu, 0.5),
        ("Seconds from the end of a capture to its SVG", short[0], 1.0),
        ("Resident megabytes for a flamegraph", short[1], 150.0),
        ("Resident megabytes for a flamegraph ten times as long", long[1], 150.0),
    ])
}
