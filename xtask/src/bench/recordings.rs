//! The `recordings` part of the benchmark: the size of a one-minute recording of PostgreSQL under
//! load, and the time that `report` and `diff` take to read it.

use std::{fs, path::Path, process::Command, time::Instant};

use anyhow::Result;
use profiler_tests::postgres::Postgres;

use super::{MEGABYTE, Target};
use crate::run::Run;

pub fn measure(profiler: &Path) -> Result<Vec<Target>> {
    let folder = tempfile::tempdir()?;
    let run = |arguments: &str| {
        let start = Instant::now();
        Command::new(profiler).args(arguments.split_whitespace()).current_dir(&folder).read()?;
        anyhow::Ok(start.elapsed().as_secs_f64())
    };
    {
        let postgres = Postgres::start(10, &["shared_buffers=32MB"])?;
        let _load = postgres.load("-c8")?;
        postgres.busy_backend()?;
        run(&format!("record -p {} -d 1m -o minute.kprof", postgres.pid()))?;
    }
    let best = |arguments: &str| {
        (0..3).try_fold(f64::MAX, |best, _| run(arguments).map(|seconds| seconds.min(best)))
    };
    let (one, ten) =
        (best("report minute.kprof")?, best(&format!("report {}", "minute.kprof ".repeat(10)))?);
    Ok(vec![
        (
            "Megabytes in a minute's recording",
            fs::metadata(folder.path().join("minute.kprof"))?.len() as f64 / MEGABYTE,
            1.0,
        ),
        (
            "Seconds for `report`, with an HTML page",
            best("report minute.kprof --show time,flame -o a.html")?.max(one),
            1.0,
        ),
        (
            "Seconds for `diff`, with an HTML page",
            best("diff minute.kprof minute.kprof -o a.html")?,
            1.0,
        ),
        ("`report` of ten recordings, against one", ten / one, 10.0),
    ])
}
