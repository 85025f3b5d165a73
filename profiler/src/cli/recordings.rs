//! Opens the recordings that `report` and `diff` read, and adds them up.

use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};

use crate::{
    capture::Grouping,
    diff::changes,
    model::{
        GroupId, Names, Profile,
        file::{self, Recording},
        setting,
    },
    registry,
};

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
    /// is skipped with a warning.
    History(PathBuf),
}

impl Source {
    fn path(&self) -> &Path {
        let (Self::Named(path) | Self::History(path)) = self;
        path
    }

    /// Turns a failure to read a recording from `watch`'s history into a warning and `None`.
    fn skip_failure<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match self {
            Self::Named(_) => result.map(Some),
            Self::History(_) => {
                Ok(result.inspect_err(|error| log::warn!("{error:#}; it is left out")).ok())
            }
        }
    }

    /// Reads the recording's totals, or returns `None` if it is an unreadable file of `watch`'s history.
    pub fn open(&self) -> Result<Option<Profile>> {
        self.skip_failure(open(self.path()))
    }

    /// Passes each of the recording's time slices to `take`. A recording without slices counts as one slice.
    pub fn each_slice(&self, mut take: impl FnMut(Profile) -> Result<()>) -> Result<()> {
        let open = || {
            ensure!(
                self.path().metadata()?.is_file(),
                "-i reads a recording twice, so it needs a regular file and not a pipe"
            );
            Recording::open(BufReader::new(File::open(self.path())?), registry::catalog())
        };
        let recording = self.skip_failure(open().with_context(|| cannot_read(self.path())))?;
        let Some(Recording { sum, mut slices }) = recording else { return Ok(()) };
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
        if let Some(change) = change.filter(|_| !std::mem::replace(&mut self.has_warned, true)) {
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
    let is_too_coarse = |id: &GroupId| match id {
        // A recording from `watch` keeps its busiest processes separate and sums only the rest by
        // name, so it can still be shown by process.
        GroupId::Name(_) => {
            grouping == Grouping::Thread || (grouping == Grouping::Process && !profile.has_gaps())
        }
        GroupId::Process(_) => grouping == Grouping::Thread,
        GroupId::Thread { .. } | GroupId::Other => false,
    };
    ensure!(
        !profile.groups.iter().any(|(id, _)| is_too_coarse(id)),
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
