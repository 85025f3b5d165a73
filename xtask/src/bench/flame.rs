//! What a flamegraph of a busy PostgreSQL backend costs, beside perf with inferno.

use std::{
    fs::File,
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::Result;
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

const HZ: &str = "499";
const SECONDS: u64 = 30;

/// The CPU time of the programs that `work` runs and waits for.
fn cpu_seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let read = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        anyhow::Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
    };
    let before = read()?;
    work()?;
    Ok(read()? - before)
}

/// Returns the seconds from the end of the capture to the file, and the peak resident megabytes.
fn ours(profiler: &Path, pid: &str, seconds: u64) -> Result<[f64; 2]> {
    let mut running = Tool::Flame.start(Job::Syscall, profiler, pid)?;
    std::thread::sleep(std::time::Duration::from_secs(seconds));
    let (end, mut peak) = (Instant::now(), 0);
    running.interrupt()?;
    while let Ok(bytes) = running.peak_resident_bytes() {
        peak = bytes;
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let delay = end.elapsed().as_secs_f64();
    anyhow::ensure!(running.stop()?, "the profiler took no stacks");
    Ok([delay, peak as f64 / MEGABYTE])
}

fn perf(pid: &str) -> Result<()> {
    use inferno::collapse::{Collapse, perf::Folder};
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    let perf = || {
        let mut perf = Command::new("perf");
        perf.current_dir(&folder).env("HOME", folder.path()).stderr(Stdio::null());
        perf
    };
    let record = ["record", "--no-buildid-cache", "--call-graph", "dwarf", "-F", HZ, "-p", pid];
    perf().args(record).args(["sleep", &SECONDS.to_string()]).run()?;
    // Its lookup of inlined frames is many times dearer, and a stripped binary has none.
    perf().args(["script", "--no-inline"]).stdout(File::create(path("stacks"))?).run()?;
    let mut folded = Vec::new();
    Folder::default().collapse_file(Some(path("stacks")), &mut folded)?;
    Ok(inferno::flamegraph::from_reader(
        &mut <_>::default(),
        &folded[..],
        File::create(path("out.svg"))?,
    )?)
}

pub fn measure(profiler: &Path) -> Result<Vec<Target>> {
    let postgres = Postgres::start(10, &["shared_buffers=32MB"])?;
    let _load = postgres.load("-S")?;
    let backend = postgres.busy_backend()?;
    let mut short = [0.0; 2];
    let our_cpu = cpu_seconds(|| ours(profiler, &backend, SECONDS).map(|figures| short = figures))?;
    // inferno's part runs in this process, unoptimised, and is left out in perf's favour.
    let perf_cpu = cpu_seconds(|| perf(&backend))?;
    let long = ours(profiler, &backend, 10 * SECONDS)?;
    println!(
        "\nA flamegraph of {SECONDS} s takes {our_cpu:.2} s of CPU time, and with perf {perf_cpu:.2} s."
    );
    Ok(vec![
        ("A flamegraph's CPU time, against perf's", our_cpu / perf_cpu, 0.5),
        ("Seconds from the end of a capture to its SVG", short[0], 1.0),
        ("Resident megabytes for a flamegraph", short[1], 150.0),
        ("The same after ten times as long", long[1], 150.0),
    ])
}
