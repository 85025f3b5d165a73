//! The `waits` part of the benchmark: what the thread sampler costs on a busy and on a large PostgreSQL
//! server, what it adds to syscalls, and how soon `profiler top` draws its first screen.

use std::{
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use profiler_tests::{
    postgres::Postgres,
    process::{Gated, Owned},
};
use serde_json::Value;

use super::{
    MEGABYTE, Target, terminal,
    tools::{Job, Tool, cpu_seconds},
};

/// How long the sampler runs before its cost is measured, and for how long that is measured.
const WARM_UP: Duration = Duration::from_secs(3);
const MEASURED: Duration = Duration::from_secs(30);
/// How many times a syscall is timed with and without the sampler.
const ROUNDS: usize = 7;
/// The largest ratio of two best times of a syscall at which they still count as equal.
const EQUAL_WITHIN: f64 = 1.02;

/// What sampling a server costs.
struct Cost {
    percent_of_core: f64,
    /// The peak of resident memory, plus the eBPF maps.
    megabytes: f64,
    frequency_hz: f64,
    start_up: Duration,
}

fn cost(profiler: &Path, postgres: &Postgres) -> Result<Cost> {
    let running = Tool::Waits.start(Job::Syscall, profiler, &postgres.pid().to_string())?;
    thread::sleep(WARM_UP);
    let (start, before) = (Instant::now(), cpu_seconds(running.pid())?);
    thread::sleep(MEASURED);
    let share = (cpu_seconds(running.pid())? - before) / start.elapsed().as_secs_f64();
    let bytes = running.peak_resident_bytes()? + running.map_bytes()?;
    let (start_up, output) = (running.start_up, running.finish()?);
    let report: Value = serde_json::from_str(&output[output.find("\n{").context("no report")?..])?;
    let sessions = report["sessions"].as_array().context("no sessions")?;
    ensure!(sessions.iter().any(|it| it["application"] == "pgbench"), "no session was read");
    Ok(Cost {
        percent_of_core: 100.0 * share,
        megabytes: bytes as f64 / MEGABYTE,
        frequency_hz: report["sampling"]["frequency_hz"].as_f64().context("no frequency")?,
        start_up,
    })
}

/// The seconds from starting `profiler top` in a pseudo-terminal until it shows the server's threads.
fn seconds_to_first_screen(profiler: &Path, postgres: &Postgres) -> Result<f64> {
    let (start, mut top) = (Instant::now(), terminal::start_top(profiler, postgres.pid())?);
    let seconds = start.elapsed().as_secs_f64();
    top.signal(Signal::SIGTERM)?;
    top.wait()?;
    Ok(seconds)
}

/// The best time of a syscall of a target and of a bystander, each divided by its best time with no profiler.
fn syscall_ratios(profiler: &Path) -> Result<[f64; 2]> {
    let start = || {
        Gated::start(Command::new(profiler.with_file_name("workload")).args([
            "syscall-cost",
            "1",
            "0",
        ]))
    };
    let (mut workload, other) = (start()?, start()?);
    let mut best_ns = [f64::MAX; 3];
    for _ in 0..ROUNDS {
        for (best_ns, target) in
            best_ns.iter_mut().zip([None, Some(workload.pid()), Some(other.pid())])
        {
            let running =
                target.map(|pid| Tool::Waits.start(Job::Syscall, profiler, &pid)).transpose()?;
            workload.go()?;
            *best_ns = best_ns.min(workload.read_line()?.parse()?);
            running.map(|running| running.stop()).transpose()?;
        }
    }
    let [alone, target, bystander] = best_ns;
    println!(
        "A getppid takes {alone:.1} ns alone, {target:.1} ns in a target and {bystander:.1} ns in a bystander."
    );
    Ok([target / alone, bystander / alone])
}

/// Runs pgbench with this many clients and these options, and returns once all have connected.
fn connect(postgres: &Postgres, clients: u32, options: &str) -> Result<Owned> {
    let load = postgres.load(&format!("--select-only --client={clients} --jobs=4{options}"))?;
    postgres.wait_for(&format!(
        "select 1 from pg_stat_activity where application_name = 'pgbench' having count(*) = {clients}"
    ))?;
    Ok(load)
}

pub fn measure(profiler: &Path) -> Result<Vec<Target>> {
    let [target, bystander] = syscall_ratios(profiler)?;
    // pgbench needs a descriptor for each of its clients.
    let files = nix::sys::resource::Resource::RLIMIT_NOFILE;
    let (_, most_files) = nix::sys::resource::getrlimit(files)?;
    nix::sys::resource::setrlimit(files, most_files, most_files)?;
    let postgres = Postgres::start(10, &["max_connections=1200", "shared_buffers=256MB"])?;
    let load = connect(&postgres, 100, "")?;
    let (busy, first_screen) =
        (cost(profiler, &postgres)?, seconds_to_first_screen(profiler, &postgres)?);
    drop(load);
    let _load = connect(&postgres, 1000, " --rate=200")?;
    let large = cost(profiler, &postgres)?;

    println!(
        "\n| Connections | Percent of a core | Samples a second | Memory | Start |\n|---|--:|--:|--:|--:|"
    );
    for (name, cost) in [("100 busy", &busy), ("1,000 mostly idle", &large)] {
        let Cost { percent_of_core, megabytes, frequency_hz, start_up } = cost;
        println!(
            "| {name} | {percent_of_core:.2} | {frequency_hz:.1} | {megabytes:.0} MB | {start_up:.2?} |"
        );
    }
    Ok(vec![
        ("Percent of a core to sample 100 busy connections", busy.percent_of_core, 1.0),
        ("Percent of a core to sample 1,000 mostly idle ones", large.percent_of_core, 2.0),
        (
            "Milliseconds between two samples",
            1000.0 / busy.frequency_hz.min(large.frequency_hz),
            105.0,
        ),
        ("Megabytes for sampling", busy.megabytes.max(large.megabytes), 60.0),
        ("Seconds until sampling", busy.start_up.max(large.start_up).as_secs_f64(), 1.0),
        ("A sampled process's syscall, against no profiler", target, EQUAL_WITHIN),
        ("A bystander's syscall, against no profiler", bystander, EQUAL_WITHIN),
        ("Seconds until the first screen of `top`", first_screen, 2.0),
    ])
}
