//! Fills a folder with days of history, by repeating the real minutes of `profiler watch` in another, and rolls it up
//! as `watch` would have. `cargo xtask bench` runs it as `repeat_history FROM TO DAYS`, to time reports on long spans.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use profiler::{
    history::{self, Folder, Kind, Limits, Name, Reserve, RollUp},
    model::{Profile, file},
    registry,
};

const MINUTE: Duration = Duration::from_secs(60);

fn minutes_in(folder: &Path) -> Result<Vec<Profile>> {
    let names = history::list(folder)?.into_iter();
    let whole = names.filter(|name| name.kind == Kind::Period && name.end() == name.start + MINUTE);
    whole
        .map(|name| file::load(File::open(folder.join(name.to_string()))?, registry::catalog()))
        .collect()
}

fn save_at(minute: &Profile, start: SystemTime, folder: &Path) -> Result<()> {
    let since_epoch =
        |time: SystemTime| anyhow::Ok(time.duration_since(UNIX_EPOCH)?.as_nanos() as u64);
    let shift = since_epoch(start)?.wrapping_sub(since_epoch(minute.started_at)?);
    let mut copy = Profile { started_at: start, marks: Vec::new(), ..minute.clone() };
    for period in &mut copy.samples.periods {
        period.start_unix_ns = period.start_unix_ns.wrapping_add(shift);
        for session in period.sessions.iter_mut().map(Arc::make_mut) {
            let starts =
                [&mut session.transaction_start_unix_ns, &mut session.statement_start_unix_ns];
            starts.into_iter().flatten().for_each(|ns| *ns = ns.wrapping_add(shift));
        }
    }
    let path = folder.join(Name::of(&copy, Kind::Period).to_string());
    Ok(fs::write(path, file::save_for_history(&copy, false)?)?)
}

fn roll_up(folder: &Path) -> Result<()> {
    let age = Duration::from_hours(365 * 24);
    let limits = Limits { age, keeps_existing: false, bytes: u64::MAX, reserve: Reserve::Bytes(0) };
    let (mut folder, mut roll_up) = (Folder::open(folder, limits)?, RollUp::default());
    while roll_up.step(&mut folder, SystemTime::now())? {}
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [from, to, days] = &arguments[..] else {
        anyhow::bail!("usage: repeat_history FROM TO DAYS")
    };
    let count = days.to_str().context("DAYS is no number")?.parse::<u32>()? * 24 * 60;
    let full = minutes_in(from)?;
    ensure!(!full.is_empty(), "{} has no whole minute", from.display());
    let now = UNIX_EPOCH + Duration::from_secs(UNIX_EPOCH.elapsed()?.as_secs() / 60 * 60);

    // Each real minute is thinned out only once, which saves minutes of work.
    let old = tempfile::tempdir()?;
    for (minute, number) in full.iter().zip(1..) {
        save_at(minute, now - Duration::from_hours(100) + MINUTE * number, old.path())?;
    }
    roll_up(old.path())?;
    let thinned = minutes_in(old.path())?;

    // The last real minute, which can hold an outage, recurs only every eight hours.
    fs::create_dir_all(to)?;
    for age in 1..=count {
        let minutes = if age > 48 * 60 + 1 { &thinned } else { &full };
        let last = minutes.len() - 1;
        let place = if age % 480 == 200 { last } else { age as usize % last.max(1) };
        save_at(&minutes[place], now - MINUTE * age, to)?;
    }
    roll_up(to)
}
