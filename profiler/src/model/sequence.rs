//! Adds up a sequence of recordings, of which only the sum is held in memory.

use std::{
    mem,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};

use super::profile::Profile;

/// After a longer pause between two recordings, the settings that changed in it are marked. `watch` marks those that
/// change while it runs.
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// The total of all counts and times in the profiles read so far, which shows whether merging those
/// profiles could overflow.
#[derive(Default)]
pub struct Magnitude(u128);

impl Magnitude {
    pub fn add(&mut self, profile: &Profile) -> Result<()> {
        let sum = self.0 + profile.magnitude();
        ensure!(sum <= Profile::MAX_MAGNITUDE, "the recordings hold too much time to be added up");
        self.0 = sum;
        Ok(())
    }
}

/// Adds recordings one at a time, in any order. The sum has the settings of the latest.
#[derive(Default)]
pub struct Sum {
    pub profile: Option<Profile>,
    magnitude: Magnitude,
    /// The start and the end of the latest recording.
    latest: Option<(SystemTime, SystemTime)>,
}

impl Sum {
    pub fn add(&mut self, next: Profile) -> Result<()> {
        self.magnitude.add(&next)?;
        let (previous, own) = (self.latest, (next.started_at, next.ended_at()));
        let is_latest = previous.is_none_or(|(start, _)| start <= next.started_at);
        self.latest = previous.filter(|_| !is_latest).or(Some(own));
        let Some(sum) = &mut self.profile else {
            self.profile = Some(next);
            return Ok(());
        };
        let (host, settings) = (sum.context.host.clone(), mem::take(&mut sum.context.settings));
        sum.add(&next);
        sum.started_at = sum.started_at.min(next.started_at);
        if !is_latest {
            (sum.context.host, sum.context.settings) = (host, settings);
        } else if previous.is_some_and(|(_, end)| end + MAX_PAUSE < next.started_at) {
            let since_epoch = next.started_at.duration_since(UNIX_EPOCH).unwrap_or_default();
            sum.mark_changes(&settings, &next.context.settings, since_epoch.as_nanos() as u64);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Profile> {
        self.profile.context("no recording could be read")
    }
}
