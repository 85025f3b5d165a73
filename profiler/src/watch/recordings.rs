//! The series of recordings that makes up `watch`'s history. One is always in progress, and each
//! starts where the last one ended.

use std::{
    mem,
    time::{Duration, Instant},
};

use super::{
    history::{Kind, Writer},
    period::Period,
};
use crate::model::{Context, Profile};

/// The length of a recording, unless `-i` sets another.
const DEFAULT_LENGTH: Duration = Duration::from_secs(60);
/// The least time between two readings of the machine's and the application's settings, which
/// happen only when a recording ends.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

pub struct Recordings<'a> {
    pub open: Period,
    length: Duration,
    settings_read_at: Instant,
    history: &'a Writer,
}

impl<'a> Recordings<'a> {
    /// Opens the first recording.
    pub fn start(context: &Context, length: Option<Duration>, history: &'a Writer) -> Self {
        let length = length.unwrap_or(DEFAULT_LENGTH);
        let open = Period::begin(context, length);
        Self { open, length, settings_read_at: Instant::now(), history }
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

    /// Opens the next recording. Saves the one that was open, and returns it.
    pub fn rotate(&mut self, context: &Context, overhead_ns: u64) -> Profile {
        let next = Period::begin(context, self.length);
        let recording = mem::replace(&mut self.open, next).finish(context, overhead_ns);
        self.history.save(&recording, Kind::Period);
        recording
    }
}
