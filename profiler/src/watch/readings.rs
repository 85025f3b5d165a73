//! The readings that `watch` takes once a second, both during and between tracing windows: the
//! kernel's own counters, and the stacks and threads sampled since the last reading.
//!
//! Each reading is added to the recording in progress and published to the HTTP server.

use std::{
    mem,
    path::Path,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use super::{period::Period, published::Published};
use crate::{
    machine::load::Load,
    model::{Gaps, samples::Samples},
    recorder::windows::{SAMPLES_INTERVAL, Windows},
};

/// How long `watch`'s once-a-second collection of samples waits for stacks to be symbolized.
pub const STACKS_TIMEOUT: Duration = Duration::from_millis(100);
/// How long to wait for the last stacks of an incident's capture, or of the whole run of `watch`,
/// to be symbolized.
pub const FINAL_STACKS_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Readings<'a> {
    /// The running totals of the kernel's counters at the last reading.
    load: Load,
    load_read_at: Instant,
    stacks_taken_at: Instant,
    published: &'a Published,
}

impl<'a> Readings<'a> {
    /// Takes the first reading of the kernel's load counters.
    pub fn start(now: Instant, published: &'a Published) -> Self {
        let load = Load::read(Path::new("/proc"));
        Self { load, load_read_at: now, stacks_taken_at: now, published }
    }

    pub fn due_at(&self) -> Instant {
        self.load_read_at + SAMPLES_INTERVAL
    }

    /// Reads the kernel's counters. Returns their increase, and the time since the last reading.
    pub fn read_load(&mut self, period: &mut Period) -> (Load, Duration) {
        let before = mem::replace(&mut self.load, Load::read(Path::new("/proc")));
        let then = mem::replace(&mut self.load_read_at, Instant::now());
        let increase = self.load.since(&before);
        period.add_load(&increase);
        self.published.state().metrics.add_load(&increase);
        (increase, self.load_read_at - then)
    }

    /// Collects the stacks sampled since the last call, waiting up to `timeout` for their symbols.
    /// Returns the thread samples of the same time.
    pub fn take_stacks(
        &mut self,
        windows: &mut Windows,
        period: &mut Period,
        timeout: Duration,
    ) -> Samples {
        let span = mem::replace(&mut self.stacks_taken_at, Instant::now()).elapsed();
        let mut batch = windows.stacks(timeout);
        period.profile.add_stacks(&batch);
        let samples = mem::take(&mut batch.samples);
        if self.published.stack_batches.receiver_count() != 0 {
            batch.started_at = SystemTime::now() - span;
            batch.gaps = Some(Gaps { windows: 0, total_ns: span.as_nanos() as u64 });
            let _ = self.published.stack_batches.send(Arc::new(batch));
        }
        samples
    }
}
