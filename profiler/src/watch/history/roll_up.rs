//! Rolls the history up: sums its recordings into summaries, and thins out the recordings that have grown old.
//!
//! A crash at any point loses nothing. A summary replaces no recording, and a thinned recording takes the place of the
//! full one in a single rename, after it has reached the disk.

use std::{
    cmp::Reverse,
    fs::File,
    io::BufReader,
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Result;

use super::{
    contents::Contents,
    folder::Folder,
    name::{Kind, Name, OVERLAP_TOLERANCE},
};
use crate::{
    model::{Extent, Loss, Profile, Sum, counter, file},
    registry,
};

/// For how long a recording keeps every second.
const FULL_DETAIL: Duration = Duration::from_hours(48);
/// What a recording keeps after that, for each minute of its length.
const THINNED: Extent = Extent { process_rows: 0, stacks: 200, samples: 360, periods: 6 };
/// The lengths of summaries in seconds, and what each keeps. Each length divides the next.
const SUMMARIES: [(u32, Extent); 3] = [
    (600, Extent { process_rows: 300, stacks: 600, samples: 1600, periods: 30 }),
    (3600, Extent { process_rows: 300, stacks: 1000, samples: 2400, periods: 40 }),
    (6 * 3600, Extent { process_rows: 300, stacks: 2000, samples: 4000, periods: 70 }),
];
/// The oldest recording can begin this long after a summary of it does. One that begins later may have lost earlier
/// ones to the history's limits, and the summary would be out of date after every further deletion.
const LATE_START: Duration = Duration::from_secs(10);

/// The most recordings that need no thinning that one step looks at.
const MAX_SKIPPED: usize = 50;
/// The most unreadable recordings that one summary names.
const MAX_NAMED_FILES: usize = 3;

#[derive(Default)]
pub struct RollUp {
    /// The latest recording that needs no more thinning, once the folder has been searched for it.
    thinned: Option<Name>,
}

impl RollUp {
    /// Thins out the next recording and makes the next summary, where one is due. Returns whether either was.
    pub fn step(&mut self, folder: &mut Folder, now: SystemTime) -> Result<bool> {
        let has_thinned = self.thin_next(folder, &folder.contents(), now)?;
        let contents = folder.contents();
        folder.remove(contents.superseded.clone());
        let Some((name, extent)) = missing_summary(&contents, now.checked_sub(folder.max_age()))
        else {
            return Ok(has_thinned);
        };
        summarise(folder, &contents, name, extent).map(|()| true)
    }

    fn thin_next(
        &mut self,
        folder: &mut Folder,
        contents: &Contents,
        now: SystemTime,
    ) -> Result<bool> {
        let is_old = |name: &Name| name.end() + FULL_DETAIL < now;
        let old = &contents.recordings[..contents.recordings.partition_point(is_old)];
        // Recordings are thinned out in time order, so none before a thinned one is left to do. After a restart, a
        // binary search finds such a place.
        let is_thinned = |&name: &Name| {
            load(folder.path(), name).is_ok_and(|it| it.counter(counter::THINNED) != 0)
        };
        let next = match self.thinned {
            Some(last) => old.partition_point(|name| name.middle() <= last.middle()),
            None => old.partition_point(is_thinned),
        };
        self.thinned = next.checked_sub(1).map(|last| old[last]).or(self.thinned);
        for &name in old[next..].iter().take(MAX_SKIPPED) {
            let Some(mut recording) = in_full(folder.path(), name) else {
                self.thinned = Some(name);
                continue;
            };
            let minutes = name.seconds.div_ceil(60).clamp(1, 60) as usize;
            let Extent { process_rows, stacks, samples, periods } = THINNED;
            let [stacks, samples, periods] = [stacks, samples, periods].map(|it| it * minutes);
            recording.thin(Extent { process_rows, stacks, samples, periods });
            recording.counters.insert(counter::THINNED.to_owned(), 1);
            folder.write(name, &file::save_for_history(&recording, false)?)?;
            self.thinned = Some(name);
            break;
        }
        Ok(next < old.len())
    }
}

fn open(folder: &Path, name: Name) -> Result<BufReader<File>> {
    Ok(BufReader::new(File::open(folder.join(name.to_string()))?))
}

fn load(folder: &Path, name: Name) -> Result<Profile> {
    file::load(open(folder, name)?, registry::catalog())
}

/// Reads a recording if it can be thinned out. One of version 1, one that is damaged and one with records of a later
/// release are never rewritten.
fn in_full(folder: &Path, name: Name) -> Option<Profile> {
    if file::is_version_1(open(folder, name).ok()?).ok()? {
        return None;
    }
    let recording = load(folder, name).ok()?;
    (recording.counter(counter::THINNED) == 0 && !recording.lost.contains_key(&Loss::Unknown))
        .then_some(recording)
}

/// The summary to make next. The latest hours come first, and in those the shorter summaries, of which the longer
/// are made. None begins before `expiry`.
fn missing_summary(contents: &Contents, expiry: Option<SystemTime>) -> Option<(Name, Extent)> {
    let oldest = contents.recordings.first()?.start;
    let newest = contents.recordings.iter().rfind(|name| name.kind == Kind::Period)?.end();
    let second = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let mut missing = Vec::new();
    for (seconds, extent) in SUMMARIES {
        let number = |name: &Name| second(name.middle()) / u64::from(seconds);
        let made: foldhash::HashSet<_> =
            contents.summaries.iter().filter(|it| it.seconds == seconds).map(number).collect();
        for members in contents.recordings.chunk_by(|a, b| number(a) == number(b)) {
            let start = UNIX_EPOCH + Duration::from_secs(number(&members[0]) * u64::from(seconds));
            let name = Name { start, seconds, kind: Kind::Summary(members.len() as u32) };
            let is_lasting = start + LATE_START >= oldest && Some(start) > expiry;
            let is_complete = name.end() <= newest + OVERLAP_TOLERANCE;
            if members.len() > 1 && is_lasting && is_complete && !made.contains(&number(&name)) {
                missing.push((name, extent));
            }
        }
    }
    let longest = u64::from(SUMMARIES[SUMMARIES.len() - 1].0);
    missing
        .into_iter()
        .min_by_key(|(name, _)| (Reverse(second(name.start) / longest), name.seconds))
}

fn summarise(
    folder: &mut Folder,
    contents: &Contents,
    summary: Name,
    extent: Extent,
) -> Result<()> {
    let is_member = |name: &Name| (summary.start..summary.end()).contains(&name.middle());
    let shorter = Duration::from_secs((summary.seconds - 1).into());
    let (mut sum, mut unreadable) = (Sum::default(), Vec::new());
    let mut add = |name: Name| sum.add(load(folder.path(), name)?);
    for choice in contents.choose(shorter, is_member, is_member) {
        match add(choice.name) {
            Ok(()) => {}
            Err(error) if choice.members.is_empty() => unreadable.push((choice.name, error)),
            Err(_) => unreadable
                .extend(choice.members.iter().filter_map(|&it| Some((it, add(it).err()?)))),
        }
    }
    // If nothing can be read, the summary is empty. Readers then try the recordings, and no step tries again.
    let Ok(mut sum) = sum.finish() else { return folder.write(summary, &[]) };
    sum.lose(Loss::UnreadableRecordings, unreadable.len() as u64);
    let notes = unreadable.iter().map(|(name, error)| format!("{name} is left out: {error:#}"));
    sum.context.notes.extend(notes.take(MAX_NAMED_FILES));
    sum.counters.insert(counter::SUMMARISED.to_owned(), 1);
    sum.thin(extent);
    folder.write(summary, &file::save_for_history(&sum, false)?)
}
