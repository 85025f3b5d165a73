//! Opens the recordings that `report` and `diff` read, and adds them up.

use std::{
    fs::File,
    io::BufReader,
    mem,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};

use crate::{
    capture::Grouping,
    diff::changes,
    model::{
        GroupId, Loss, Names, Profile,
        file::{self, Recording},
        setting,
    },
    registry,
};

/// The most unreadable recordings that a result names. The others are only counted, and logged.
const MAX_NAMED_FILES: usize = 10;

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Reads a recording's totals for its whole duration.
pub fn open(path: &Path) -> Result<Profile> {
    let open = || file::load(BufReader::new(File::open(path)?), registry::catalog());
    open().with_context(|| cannot_read(path))
}

/// The path of a recording, and how much it matters if it cannot be read.
pub enum Source {
    /// A file that the user named. Failing to read it is an error.
    Named(PathBuf),
    /// A recording in the history that `watch` keeps. If it is damaged or has just been deleted, it
    /// is left out, and the result says so.
    History(PathBuf),
}

impl Source {
    fn path(&self) -> &Path {
        let (Self::Named(path) | Self::History(path)) = self;
        path
    }

    /// Passes each of the recording's time slices to `take`, the first with a mark of the `unreadable`
    /// recordings. A recording without slices counts as one slice.
    pub fn each_slice(
        &self,
        mut unreadable: Unreadable,
        mut take: impl FnMut(Profile) -> Result<()>,
    ) -> Result<()> {
        let open = || {
            ensure!(
                self.path().metadata()?.is_file(),
                "-i reads a recording twice, so it needs a regular file and not a pipe"
            );
            Recording::open(BufReader::new(File::open(self.path())?), registry::catalog())
        };
        let mut take = |mut slice: Profile| {
            mem::take(&mut unreadable).mark(&mut slice);
            take(slice)
        };
        let Recording { sum, mut slices } =
            match (open().with_context(|| cannot_read(self.path())), self) {
                (Ok(recording), _) => recording,
                (Err(error), Self::Named(_)) => return Err(error),
                // `watch` has deleted the recording since its totals were read.
                (Err(error), Self::History(_)) => {
                    log::warn!("{error:#}; it is in the sum, but left out of the intervals");
                    return Ok(());
                }
            };
        if slices.count == 0 {
            return take(sum);
        }
        drop(sum);
        while let Some(slice) = slices.next_slice().with_context(|| cannot_read(self.path()))? {
            take(slice)?;
        }
        Ok(())
    }
}

/// Some recordings of the history that could not be read.
#[derive(Clone, Default)]
pub struct Unreadable {
    count: u64,
    /// The caveats that name the files and say what is wrong with them.
    notes: Vec<String>,
}

impl Unreadable {
    /// Records the loss in a profile, so that every output that is made from it reports the loss.
    fn mark(&self, profile: &mut Profile) {
        profile.lose(Loss::UnreadableRecordings, self.count);
        profile.context.notes.extend_from_slice(&self.notes);
    }
}

/// Passes the totals of each readable recording to `take`. Unreadable recordings of the history are marked
/// in the totals of the readable one before them, or else of the first, and `take` is told of them.
pub fn read_each<'a>(
    sources: &'a [Source],
    mut take: impl FnMut(&'a Source, Profile, Unreadable) -> Result<()>,
) -> Result<()> {
    let mut pass_on = |(source, mut profile): (_, Profile), unreadable: Unreadable| {
        unreadable.mark(&mut profile);
        take(source, profile, unreadable)
    };
    let (mut latest, mut unreadable, mut failures) = (None, Unreadable::default(), 0);
    for source in sources {
        match (open(source.path()), source) {
            (Err(error), Source::Named(_)) => return Err(error),
            (Ok(profile), Source::Named(_)) => pass_on((source, profile), Unreadable::default())?,
            (Ok(profile), Source::History(_)) => {
                if let Some(previous) = latest.replace((source, profile)) {
                    pass_on(previous, mem::take(&mut unreadable))?;
                }
            }
            (Err(error), Source::History(path)) => {
                log::warn!("{error:#}; it is left out");
                (failures, unreadable.count) = (failures + 1, unreadable.count + 1);
                let name = path.file_name().unwrap_or_default().display();
                let causes: Vec<_> = error.chain().skip(1).map(ToString::to_string).collect();
                let note = format!("{name} is left out: {}", causes.join(": "));
                unreadable.notes.extend((failures <= MAX_NAMED_FILES).then_some(note));
            }
        }
    }
    latest.map_or(Ok(()), |last| pass_on(last, unreadable))
}

/// The total of all counts and times in the profiles read so far, which shows whether merging those
/// profiles could overflow.
#[derive(Default)]
pub struct Magnitude(u128);

impl Magnitude {
    pub fn add(&mut self, profile: &Profile) -> Result<()> {
        self.0 += profile.magnitude();
        ensure!(
            self.0 <= Profile::MAX_MAGNITUDE,
            "the recordings hold too much time to be added up"
        );
        Ok(())
    }
}

/// Adds recordings one at a time, in any order, so that only their sum is held in memory.
#[derive(Default)]
pub struct Sum {
    profile: Option<Profile>,
    magnitude: Magnitude,
    latest_start: Option<SystemTime>,
    has_warned: bool,
}

impl Sum {
    pub fn add(&mut self, next: Profile) -> Result<()> {
        self.magnitude.add(&next)?;
        let is_latest = self.latest_start <= Some(next.started_at);
        self.latest_start = self.latest_start.max(Some(next.started_at));
        let Some(sum) = &mut self.profile else {
            self.profile = Some(next);
            return Ok(());
        };
        let changes = changes::between(sum, &next);
        let change = changes.iter().find(|change| !change.setting.starts_with(setting::MEASURED));
        if let Some(change) = change.filter(|_| !mem::replace(&mut self.has_warned, true)) {
            log::warn!(
                "the recordings differ in settings, such as {}; the latest are shown",
                change.setting
            );
        }
        let kept = (!is_latest).then(|| (sum.context.host.clone(), sum.context.settings.clone()));
        sum.add(&next);
        sum.started_at = sum.started_at.min(next.started_at);
        if let Some(kept) = kept {
            (sum.context.host, sum.context.settings) = kept;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Profile> {
        self.profile.context("no recording could be read")
    }
}

/// Sums a profile by process, thread, name or role, as `--by` asks. Fails if that needs more detail
/// than was recorded.
pub fn regroup(profile: &mut Profile, grouping: Grouping) -> Result<()> {
    // A recording from `watch`, or a very large one, keeps its busiest processes or threads separate and sums
    // only the rest by name, so it can still be shown as it was recorded.
    let has = |test: fn(&GroupId) -> bool| profile.groups.iter().any(|(id, _)| test(id));
    let is_detailed_enough = match grouping {
        Grouping::Thread => has(|id| id.thread().is_some()),
        Grouping::Process => has(|id| id.process().is_some()) || profile.has_gaps(),
        Grouping::Name | Grouping::Role => true,
    };
    ensure!(
        is_detailed_enough || !has(|id| *id != GroupId::Other),
        "a recording is summed more coarsely than --by asks for; give the same --by to `profiler record`"
    );
    profile.regroup(|id, names| {
        let whole = Names { thread: None, ..names.clone() };
        match (grouping, id) {
            (Grouping::Thread, _) | (_, GroupId::Other) => (id.clone(), names.clone()),
            (Grouping::Name, _) => {
                (GroupId::Name(names.process.clone()), Names { role: None, ..whole })
            }
            (Grouping::Role, _) => (GroupId::Name(names.label()), whole),
            (Grouping::Process, GroupId::Thread { process, .. }) => {
                (GroupId::Process(*process), whole)
            }
            (Grouping::Process, GroupId::Process(_) | GroupId::Name(_)) => (id.clone(), whole),
        }
    });
    Ok(())
}
