//! The `saturated` part of the benchmark: how much of its throughput a PostgreSQL server keeps under each
//! tool, when it already fills every CPU.
//!
//! One pgbench runs throughout, and each tool is switched on and off in turn. The machine's speed
//! wanders at every time scale, so a longer span says little more than a short one. The intervals
//! narrow with the number of switches, and each switch is therefore as short as its tool allows. The
//! length of the run is fixed in advance, because stopping on a result would make the intervals invalid.

mod cgroup;
mod results;
mod rows;
mod trial;

use std::{
    collections::BTreeMap,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::ValueEnum;
use profiler_tests::postgres::Postgres;

pub use self::rows::Row;
use self::{
    cgroup::Cgroup,
    results::Results,
    trial::{Bench, Trial},
};
use super::{statistics::Verdict, throughput::Throughput};
use crate::run::step;

/// The time that pgbench runs before the first trial, and after the last so that its log is written.
const MARGIN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Length {
    Rounds(u32),
    /// As many rounds as fit in this time, and at least one.
    Time(Duration),
}

pub fn measure(profiler: &Path, selected: &[Row], length: Length) -> Result<Vec<Verdict>> {
    let cpus = thread::available_parallelism()?.get();
    let postgres = Postgres::start(10, &["shared_buffers=256MB", "autovacuum=off"])?;
    postgres.query("checkpoint")?;
    let server_cgroup = Cgroup::around(postgres.pid())?;
    // With fewer threads than CPUs, pgbench itself is the limit and the CPUs are partly idle.
    let options = format!("-S -M prepared -c{} -j{cpus} --log --sampling-rate=0.02", 2 * cpus);
    let load = postgres.load(&options)?;
    thread::sleep(MARGIN);
    let backends =
        postgres.query("select pid from pg_stat_activity where application_name = 'pgbench'")?;
    let mut bench = Bench {
        profiler,
        postgres: &postgres,
        server_cgroup: &server_cgroup,
        backends: backends.lines().map(str::to_owned).collect(),
        hooks: BTreeMap::new(),
    };
    let mut trials = BTreeMap::new();
    let outcome = run_rounds(&mut bench, selected, length, &mut trials);
    thread::sleep(MARGIN);
    let throughput = Throughput::read(postgres.folder(), load.id())?;
    drop(load);
    let baselines =
        trials.values().flatten().flat_map(|trial| &trial.switches).flat_map(|it| it.baselines);
    let usual = throughput.rate_in(baselines).unwrap_or(f64::NAN);
    println!("\n`pgbench {options}` makes {usual:.0} transactions a second with no tool.");
    // If a tool has failed, the trials before it are still worth printing.
    outcome.and(Results { trials: &trials, throughput: &throughput, cpus: cpus as f64 }.print())
}

fn run_rounds(
    bench: &mut Bench,
    selected: &[Row],
    length: Length,
    trials: &mut BTreeMap<Row, Vec<Trial>>,
) -> Result<()> {
    let rows: Vec<_> =
        Row::value_variants().iter().filter(|row| row.is_needed_by(selected)).collect();
    let most_runs = rows.iter().map(|row| row.runs_per_round()).max().unwrap_or(0);
    let (start, mut round) = (Instant::now(), 0);
    loop {
        round += 1;
        step(&format!("Round {round}"));
        for run in 0..most_runs {
            for &&row in rows.iter().filter(|row| run < row.runs_per_round()) {
                let more = bench.run(row.subject())?;
                trials.entry(row).or_default().extend(more);
            }
        }
        let is_last = match length {
            Length::Rounds(rounds) => round >= rounds,
            Length::Time(time) => start.elapsed() / round * (round + 1) > time,
        };
        if is_last {
            return Ok(());
        }
    }
}
