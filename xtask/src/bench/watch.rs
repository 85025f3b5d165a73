//! The `watch` part of the benchmark: how much throughput `profiler watch` costs a PostgreSQL that keeps
//! every CPU busy, and whether the daemon grows over a long run (a soak).

use std::{
    fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use profiler_tests::{postgres::Postgres, watch::Watch};

use super::{
    EQUAL_WITHIN, MEGABYTE, Target,
    throughput::{Span, Throughput, now},
    tools::{cpu_seconds, map_bytes, status_bytes},
};

/// The time between readings of the `watch` daemon's open file descriptors and CPU time.
const POLL: Duration = Duration::from_millis(25);
/// The time between scrapes of the `watch` daemon's metrics.
const SCRAPE: Duration = Duration::from_secs(15);
/// The seconds before and after a tracing window that are counted as part of it, because the `watch`
/// daemon attaches its probes and reads their results then.
const EDGE_SECONDS: f64 = 0.1;
/// The `watch` daemon has at least this many more file descriptors open during a tracing window than
/// between windows, because each attached probe holds one.
const WINDOW_DESCRIPTORS: usize = 16;
/// How many earlier and later readings are searched to find the number of file descriptors that the
/// `watch` daemon has open while it is not tracing. They span more time than the longest capture.
const BASELINE_SNAPSHOTS: usize = 240;
/// The names of the `watch` daemon's resources, such as memory, that must not grow during a long run.
const SIZE_LABELS: [&str; 4] = ["resident megabytes", "descriptors", "map megabytes", "series"];

/// The `watch` daemon's open file descriptors and CPU time at one moment, read from outside it.
struct Snapshot {
    at: f64,
    descriptors: usize,
    cpu_seconds: f64,
}

impl Snapshot {
    fn take(pid: u32) -> Result<Self> {
        Ok(Self {
            at: now(),
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
            cpu_seconds: cpu_seconds(pid)?,
        })
    }
}

/// The measurements from one long run of the `watch` daemon.
#[derive(Default)]
struct Soak {
    snapshots: Vec<Snapshot>,
    /// The daemon's use of each resource in [`SIZE_LABELS`], such as memory, at each scrape of its
    /// metrics.
    sizes: Vec<[f64; 4]>,
    /// The overhead that the `watch` daemon itself reported for the measured part of the run, in CPU
    /// seconds.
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
            let (since, first) = (Instant::now(), this.snapshots.len());
            while since.elapsed() < SCRAPE {
                this.snapshots.push(Snapshot::take(pid)?);
                thread::sleep(POLL);
            }
            this.sizes.push([
                status_bytes(pid, "VmRSS:")? as f64 / MEGABYTE,
                this.snapshots[first..]
                    .iter()
                    .map(|snapshot| snapshot.descriptors)
                    .min()
                    .unwrap_or(0) as f64,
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

    /// Finds the `watch` daemon's tracing windows from its number of open file descriptors, and widens
    /// each by [`EDGE_SECONDS`].
    fn windows(&self) -> Vec<Span> {
        let is_open = |index: &usize| {
            // The descriptor count outside tracing windows comes from readings that are close in time,
            // because the number of permanently open descriptors can grow as the daemon meets new
            // programs.
            let around = self.snapshots[index.saturating_sub(BASELINE_SNAPSHOTS)..]
                .iter()
                .take(2 * BASELINE_SNAPSHOTS);
            self.snapshots[*index].descriptors
                >= around.map(|snapshot| snapshot.descriptors).min().unwrap_or(0)
                    + WINDOW_DESCRIPTORS
        };
        let open: Vec<_> = (0..self.snapshots.len()).filter(is_open).collect();
        let runs = open.chunk_by(|a, b| a + 1 == *b);
        runs.map(|run| {
            [
                self.snapshots[run[0]].at - EDGE_SECONDS,
                self.snapshots[run[run.len() - 1]].at + EDGE_SECONDS,
            ]
        })
        .collect()
    }

    /// Sums the `watch` daemon's CPU seconds between consecutive readings, over the intervals whose start
    /// time satisfies `passes`.
    fn cpu_seconds(&self, passes: impl Fn(f64) -> bool) -> f64 {
        let steps = self.snapshots.windows(2).filter(|pair| passes(pair[0].at));
        steps.map(|pair| pair[1].cpu_seconds - pair[0].cpu_seconds).sum()
    }

    /// Returns the daemon's mean use of each resource, such as memory, during the second quarter of the
    /// long run, and during the last quarter.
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

pub fn cost_and_growth(profiler: &Path, postgres: &Postgres, minutes: u64) -> Result<Vec<Target>> {
    let cpus = thread::available_parallelism()?.get() as f64;
    let load = postgres.load(&format!("-S -c{} --log --sampling-rate=0.02", 2.0 * cpus))?;
    let _churn = postgres.load("-S --connect --rate=5")?;
    let soak = Soak::run(profiler, postgres, Duration::from_secs(60 * minutes))?;
    let (throughput, windows) = (Throughput::read(postgres.folder(), load.id())?, soak.windows());

    let seconds = soak.snapshots[soak.snapshots.len() - 1].at - soak.snapshots[0].at;
    let share = windows.iter().map(|[start, end]| end - start).sum::<f64>() / seconds;
    let [inside, error] = throughput.loss(&windows, 1.0)?.map(|loss| 100.0 * loss);
    // Every CPU is busy, so any CPU time that the `watch` daemon uses between tracing windows is lost to
    // pgbench.
    let is_outside = |at| !windows.iter().any(|&[start, end]| (start..end).contains(&at));
    let between = 100.0 * soak.cpu_seconds(is_outside) / seconds / cpus;
    let (loss, own) = (inside * share + between, 100.0 * soak.overhead_seconds / seconds / cpus);
    println!(
        "\n`watch` costs {loss:.2}% ± {:.2} of pgbench's throughput, and itself reports {own:.2}%:",
        error * share
    );
    println!(
        "{inside:.1}% in {} windows that take {:.1}% of the time, and {between:.2}% between windows.",
        windows.len(),
        100.0 * share
    );
    let [early, late] = soak.levels();
    (0..SIZE_LABELS.len()).for_each(|index| {
        println!(
            "{}: {:.1} early in the run, and {:.1} late",
            SIZE_LABELS[index], early[index], late[index]
        )
    });
    Ok(vec![
        ("Percent of pgbench's throughput that `watch` costs, at worst", loss + error * share, 1.0),
        ("Percentage points between that cost and what `watch` reports", (own - loss).abs(), 0.25),
        ("Percent of a core for the daemon", 100.0 * soak.cpu_seconds(|_| true) / seconds, 1.0),
        ("Resident megabytes for the daemon", soak.peak_megabytes, 100.0),
        (
            "Largest growth of the daemon over the run, as a ratio",
            (0..SIZE_LABELS.len()).map(|index| late[index] / early[index]).fold(0.0, f64::max),
            EQUAL_WITHIN,
        ),
    ])
}

pub fn server() -> Result<Postgres> {
    let postgres = Postgres::start(10, &["shared_buffers=32MB", "autovacuum=off"])?;
    postgres.query("checkpoint")?;
    Ok(postgres)
}
