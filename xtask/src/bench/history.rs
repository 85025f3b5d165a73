//! The `history` part of the benchmark: the size of a week of history of a busy server, and the time and the memory
//! that reports on it take. The week repeats real minutes of `watch`, and is rolled up by the profiler's own code.

use std::{
    fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use profiler_tests::{outages, postgres::Postgres, watch::Watch};
use serde_json::Value;

use super::{MEGABYTE, Target};
use crate::run::Run;

/// Records three whole minutes of 100 connections that never pause. The last has a lock pile-up.
fn record(profiler: &Path) -> Result<Watch> {
    let postgres = Postgres::start(10, &["max_connections=120"])?;
    let _load = postgres.load("-c100 -j2")?;
    let mut watch =
        Watch::start(&mut Command::new(profiler), &format!("--no-trigger -p {}", postgres.pid()))?;
    thread::sleep(Duration::from_secs(60 - UNIX_EPOCH.elapsed()?.as_secs() % 60 + 2 * 60 + 20));
    outages::lock_pile_up(&postgres, Duration::from_secs(20))?;
    thread::sleep(Duration::from_secs(25));
    watch.stop().map(|()| watch)
}

pub fn measure(profiler: &Path) -> Result<Vec<Target>> {
    let (watch, folder) = (record(profiler)?, tempfile::tempdir()?);
    let week = folder.path().join("week");
    Command::new(profiler.with_file_name("examples/repeat_history"))
        .args([&watch.history(), &week])
        .arg("7")
        .run()?;
    let bytes =
        fs::read_dir(&week)?.map(|entry| Ok(entry?.metadata()?.len())).sum::<Result<u64>>()?;

    // Returns the best seconds of three runs, and their largest resident megabytes.
    let report = |options: &str| {
        (0..3).try_fold([f64::MAX, 0.0], |[seconds, megabytes], _| {
            let (mut time, start) = (Command::new("time"), Instant::now());
            time.args(["--format=%M", "--output=memory"])
                .arg(profiler)
                .args(["report", "--dir=week"]);
            time.args(options.split(' ')).current_dir(&folder).read()?;
            let elapsed = start.elapsed().as_secs_f64();
            let kibibytes: f64 =
                fs::read_to_string(folder.path().join("memory"))?.trim().parse()?;
            anyhow::Ok([seconds.min(elapsed), f64::max(megabytes, kibibytes * 1024.0 / MEGABYTE)])
        })
    };
    let (day, whole) = (report("--since=1d -o day.json --show findings")?, report("--since=7d")?);
    let (day_text, page) = (report("--since=1d")?, report("--since=4h --until=3h -o hour.html")?);
    let json: Value = serde_json::from_slice(&fs::read(folder.path().join("day.json"))?)?;
    let episodes = json["episodes"].as_array().context("the report has no episodes")?;
    let blocks =
        episodes.iter().filter(|episode| episode["findings"][0]["id"] == "blocker").count();
    ensure!(blocks == 3, "the day has three lock pile-ups, and its report has {blocks}");
    println!("The page on an hour takes {:.2} s to make.", page[0]);
    Ok(vec![
        ("Megabytes in a week of history", bytes as f64 / MEGABYTE, 1000.0),
        ("Seconds for a report on a day", day_text[0], 1.0),
        ("Seconds for a report on a week", whole[0], 3.0),
        ("Resident megabytes for those reports", day[1].max(whole[1]), 150.0),
        (
            "Megabytes in the page on an hour",
            fs::metadata(folder.path().join("hour.html"))?.len() as f64 / MEGABYTE,
            5.0,
        ),
    ])
}
