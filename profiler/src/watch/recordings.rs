//! The series of recordings that makes up `watch`'s history. One is always in progress, and each
//! starts where the last one ended.

use std::{
    mem,
    time::{Duration, Instant, SystemTime},
};

use super::{
    history::{Kind, Writer},
    period::Period,
};
use crate::{
    model::{Context, Profile, Settings},
    words,
};

/// The length of a recording, unless `-i` sets another.
const DEFAULT_LENGTH: Duration = Duration::from_secs(60);
/// The least time between two readings of the machine's and the application's settings, which
/// happen only when a recording ends.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

pub struct Recordings<'a> {
    pub open: Period,
    length: Duration,
    /// The settings as they were when the last part or recording was saved.
    settings: Settings,
    /// The number of target PIDs at that time. When a server comes or goes, a setting can pass to another server.
    pids: usize,
    settings_read_at: Instant,
    history: &'a Writer,
}

impl<'a> Recordings<'a> {
    /// Opens the first recording.
    pub fn start(context: &Context, length: Option<Duration>, history: &'a Writer) -> Self {
        let length = length.unwrap_or(DEFAULT_LENGTH);
        let open = Period::begin(context, length);
        Self {
            open,
            length,
            settings: context.settings.clone(),
            pids: context.target.pids.len(),
            settings_read_at: Instant::now(),
            history,
        }
    }

    /// Whether the machine's and the application's settings are due to be read again. If so, this
    /// assumes that the caller reads them now.
    pub fn take_due_refresh(&mut self) -> bool {
        let is_due = self.settings_read_at.elapsed() >= REFRESH_INTERVAL;
        if is_due {
            self.settings_read_at = Instant::now();
        }
        is_due
    }

    /// Saves the latest seconds of the open recording, if enough have passed. Call this once a second.
    pub fn save_part(&mut self, context: &Context) {
        if self.open.is_part_due() {
            self.mark_changes(context);
            self.history.save_part(&self.open.end_part(context));
        }
    }

    fn mark_changes(&mut self, context: &Context) {
        let has_same_targets = mem::replace(&mut self.pids, context.target.pids.len()) == self.pids;
        if self.settings != context.settings {
            let earlier = mem::replace(&mut self.settings, context.settings.clone());
            if has_same_targets {
                let now = words::unix_ns(SystemTime::now());
                self.open.profile.mark_changes(&earlier, &self.settings, now);
            }
        }
    }

    /// Opens the next recording. Saves the one that was open, and returns it.
    pub fn rotate(&mut self, context: &Context, overhead_ns: u64) -> Profile {
        self.mark_changes(context);
        let next = Period::begin(context, self.length);
        let recording = mem::replace(&mut self.open, next).finish(context, overhead_ns);
        self.history.save(&recording, Kind::Period);
        recording
    }
}
