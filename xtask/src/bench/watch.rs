//! What `watch` costs a PostgreSQL that has every CPU busy, whether it grows, and how near its samples are.

use std::{
    fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use profiler_tests::{postgres::Postgres, watch::Watch};
use serde_json::Value;

use super::{
    MEGABYTE, SAME, Target,
    throughput::{Stretch, Throughput, now},
    tools::{Job, Tool, cpu_seconds, map_bytes, status_bytes},
};
use crate::run::Run;

const POLL: Duration = Duration::from_millis(25);
const SCRAPE: Duration = Duration::from_secs(15);
/// The seconds before and after a window that still count as in it, for attaching and for reading.
const EDGE: f64 = 0.1;
/// A window holds at least this many more descriptors than a gap.
const LINKS: usize = 16;
/// More looks than the longest capture takes.
const AROUND: usize = 240;
const SOAKED: [&str; 4] = ["resident megabytes", "descriptors", "map megabytes", "series"];
const COMMONEST: [&str; 4] = ["recvfrom", "sendto", "epoll_wait", "pread64"];

/// One look at the daemon.
struct Look {
    at: f64,
    descriptors: usize,
    cpu_seconds: f64,
}

impl Look {
    fn take(pid: u32) -> Result<Self> {
        Ok(Self {
            at: now(),
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
            cpu_seconds: cpu_seconds(pid)?,
        })
    }
}

#[derive(Default)]
struct Soak {
    looks: Vec<Look>,
    /// At each scrape, as in [`SOAKED`].
    sizes: Vec<[f64; 4]>,
    /// By its own account, over the time of the looks.
    overhead_seconds: f64,
    peak_megabytes: f64,
}

impl Soak {
    fn run(profiler: &Path, postgres: &Postgres, length: Duration) -> Result<Self> {
        let mut watch =
            Watch::start(&mut Command::new(profiler), &format!("-p {}", postgres.pid()))?;
        let (pid, mut this) = (watch.process.id(), Self::default());
        let overhead = || anyhow::Ok(watch.metrics()?.sum("overhead_seconds_total", &[]));
        watch.after_windows(1.0)?;
        let (start, before) = (Instant::now(), overhead()?);
        while start.elapsed() < length {
            let (since, first) = (Instant::now(), this.looks.len());
            while since.elapsed() < SCRAPE {
                this.looks.push(Look::take(pid)?);
                thread::sleep(POLL);
            }
            this.sizes.push([
                status_bytes(pid, "VmRSS:")? as f64 / MEGABYTE,
                this.looks[first..].iter().map(|look| look.descriptors).min().unwrap_or(0) as f64,
                map_bytes(pid)? as f64 / MEGABYTE,
                watch.metrics()?.series().count() as f64,
            ]);
        }
        this.overhead_seconds = overhead()? - before;
        this.peak_megabytes = status_bytes(pid, "VmHWM:")? as f64 / MEGABYTE;
        let full = watch.metrics()?.sum("lost_events_total", &["map_full"]);
        ensure!(full == 0.0, "the table filled up, and {full} events were lost");
        watch.stop().map(|()| this)
    }

    /// The windows as seen from outside, with their edges.
    fn windows(&self) -> Vec<Stretch> {
        let is_open = |index: &usize| {
            // Those that are open all the time can grow in number, as programs are met.
            let around = self.looks[index.saturating_sub(AROUND)..].iter().take(2 * AROUND);
            self.looks[*index].descriptors
                >= around.map(|look| look.descriptors).min().unwrap_or(0) + LINKS
        };
        let open: Vec<_> = (0..self.looks.len()).filter(is_open).collect();
        let runs = open.chunk_by(|a, b| a + 1 == *b);
        runs.map(|run| [self.looks[run[0]].at - EDGE, self.looks[run[run.len() - 1]].at + EDGE])
            .collect()
    }

    /// The daemon's CPU time in the steps that begin at the times that pass.
    fn cpu_seconds(&self, passes: impl Fn(f64) -> bool) -> f64 {
        let steps = self.looks.windows(2).filter(|pair| passes(pair[0].at));
        steps.map(|pair| pair[1].cpu_seconds - pair[0].cpu_seconds).sum()
    }

    /// The mean of each size in the second quarter of the time, and in the last.
    fn levels(&self) -> [[f64; 4]; 2] {
        [1, 3].map(|quarter| {
            let part =
                &self.sizes[self.sizes.len() * quarter / 4..self.sizes.len() * (quarter + 1) / 4];
            std::array::from_fn(|index| {
                part.iter().map(|sizes| sizes[index]).sum::<f64>() / part.len() as f64
            })
        })
    }
}

/// The stretches in which `syscount -L` was tracing one backend.
fn run_syscount(profiler: &Path, backend: &str) -> Result<Vec<Stretch>> {
    let once = |_| {
        let (running, start) = (Tool::Syscount.start(Job::Syscall, profiler, backend)?, now());
        thread::sleep(Duration::from_secs(1));
        let end = now();
        running.stop()?;
        thread::sleep(Duration::from_millis(2500));
        Ok([start, end])
    };
    (0..20).map(once).collect()
}

pub fn cost_and_growth(profiler: &Path, postgres: &Postgres, minutes: u64) -> Result<Vec<Target>> {
    let cpus = thread::available_parallelism()?.get() as f64;
    let load = postgres.load(&format!("-S -c{} --log --sampling-rate=0.02", 2.0 * cpus))?;
    let backend = postgres.busy_backend()?;
    let _churn = postgres.load("-S --connect --rate=5")?;
    let soak = Soak::run(profiler, postgres, Duration::from_secs(60 * minutes))?;
    let traced = run_syscount(profiler, &backend)?;
    let log = fs::read_to_string(postgres.folder().join(format!("pgbench_log.{}", load.id())))?;
    let (throughput, windows) = (Throughput::parse(&log), soak.windows());

    let seconds = soak.looks[soak.looks.len() - 1].at - soak.looks[0].at;
    let share = windows.iter().map(|[start, end]| end - start).sum::<f64>() / seconds;
    let [inside, error] = throughput.loss(&windows, [0.0, 1.0])?.map(|loss| 100.0 * loss);
    // Every CPU is busy, so what the daemon takes between windows is taken from pgbench.
    let is_outside = |at| !windows.iter().any(|&[start, end]| (start..end).contains(&at));
    let between = 100.0 * soak.cpu_seconds(is_outside) / seconds / cpus;
    let (loss, own) = (inside * share + between, 100.0 * soak.overhead_seconds / seconds / cpus);
    let [peer, peer_error] = throughput.loss(&traced, [1.2, 2.2])?.map(|loss| 100.0 * loss);
    println!(
        "\n`watch` costs {loss:.2}% ± {:.2} of pgbench's throughput, and says {own:.2}%:",
        error * share
    );
    println!(
        "{inside:.1}% in {} windows that take {:.1}% of the time, and {between:.2}% between.",
        windows.len(),
        100.0 * share
    );
    println!("`syscount -L` costs {peer:.1}% ± {peer_error:.1}.");
    let [early, late] = soak.levels();
    (0..SOAKED.len()).for_each(|index| {
        println!("{}: {:.1}, then {:.1}", SOAKED[index], early[index], late[index])
    });
    Ok(vec![
        ("Percent of pgbench's throughput that `watch` costs, at worst", loss + error * share, 1.0),
        ("Points between that cost and its own figure", (own - loss).abs(), 0.25),
        ("Percent of a core for the daemon", 100.0 * soak.cpu_seconds(|_| true) / seconds, 0.5),
        ("Resident megabytes for the daemon", soak.peak_megabytes, 100.0),
        (
            "The most growth in the soak",
            (0..SOAKED.len()).map(|index| late[index] / early[index]).fold(0.0, f64::max),
            SAME,
        ),
    ])
}

/// The rate and the p99 of the backends' commonest syscalls.
fn figures(report: &str) -> Result<Vec<[f64; 2]>> {
    let report: Value = serde_json::from_str(report)?;
    let mut processes = report["processes"].as_array().into_iter().flatten();
    let backends =
        processes.find(|process| process["role"] == "client backend").context("no backends")?;
    let of = |name| {
        let row = backends["syscalls"].as_array()?.iter().find(|row| row["name"] == name)?;
        Some([
            row["count"].as_f64()? / report["collectors"]["syscalls"]["covered_ns"].as_f64()?,
            row["p99_ns"].as_f64()?,
        ])
    };
    COMMONEST.map(of).into_iter().collect::<Option<_>>().context("a syscall is missing")
}

pub fn accuracy(profiler: &Path, postgres: &Postgres, minutes: u64) -> Result<Vec<Target>> {
    let _load = postgres.load("-S -c4 --rate=5000")?;
    let target = format!("-p {}", postgres.pid());
    let run = |arguments: &str| {
        Command::new(profiler).args(arguments.split(' ')).args(["--by", "role", "--json"]).read()
    };
    let mut watch = Watch::start(&mut Command::new(profiler), &format!("--no-trigger {target}"))?;
    let full = figures(&run(&format!("syscalls -d {minutes}m {target}"))?)?;
    watch.stop()?;
    let sampled = figures(&run(&format!("report --dir {}", watch.history().display()))?)?;
    for (name, (sampled, full)) in COMMONEST.iter().zip(sampled.iter().zip(&full)) {
        println!("{name}: p99 is {} ns in windows, and {} ns in full", sampled[1], full[1]);
    }
    let [rate, p99] = [0, 1].map(|index| {
        let errors = sampled
            .iter()
            .zip(&full)
            .map(|(sampled, full)| (sampled[index] / full[index] - 1.0).abs());
        100.0 * errors.fold(0.0, f64::max)
    });
    Ok(vec![
        ("Percent error of a sampled rate", rate, 10.0),
        ("Percent error of a sampled p99", p99, 10.0),
    ])
}

pub fn server() -> Result<Postgres> {
    let postgres = Postgres::start(10, &["shared_buffers=32MB", "autovacuum=off"])?;
    postgres.query("checkpoint")?;
    Ok(postgres)
}
