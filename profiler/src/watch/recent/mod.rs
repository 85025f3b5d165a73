//! What `watch` remembers of the last minute or two, for its triggers and its metrics.
//!
//! [`Recent`] holds the thread samples and the blocks that they show, and [`Findings`] the tracing windows.

mod blocks;
mod findings;

use std::time::Duration;

use self::blocks::Blocks;
pub use self::{
    blocks::Block,
    findings::{Findings, Verdicts},
};
use crate::model::samples::{Period, Samples};

/// For how long thread samples are kept, in nanoseconds.
const KEPT_NS: u64 = 60_000_000_000;
/// The most sums of samples and statuses of sessions that are kept. Beyond that, some seconds are left out.
const MAX_ENTRIES: usize = 25_000;
/// How many of the latest periods are never left out.
const LATEST_PERIODS: usize = 5;
/// How many texts of statements can be added before those that are no longer used are forgotten.
const SPARE_TEXTS: usize = 1000;

/// The thread samples of the last minute.
#[derive(Default)]
pub struct Recent {
    samples: Samples,
    /// How many texts of statements were in use when they were last counted.
    used_texts: usize,
    blocks: Blocks,
}

impl Recent {
    /// Adds the samples that have been taken since the previous call.
    pub fn add(&mut self, batch: &Samples) {
        let Some(first) = batch.periods.first() else { return };
        // Periods that seem to be from the future are from before the clock was set back.
        self.samples.periods.retain(|period| period.end_unix_ns() <= first.start_unix_ns);
        self.samples.add(batch);
        let end_unix_ns = batch.periods.last().map_or(0, Period::end_unix_ns);
        self.samples.forget_before(end_unix_ns.saturating_sub(KEPT_NS));
        self.thin_out();
        if self.samples.texts.len() > self.used_texts + SPARE_TEXTS {
            self.samples.forget_unused();
            self.used_texts = self.samples.texts.len();
        }
        self.blocks.update(&self.samples);
    }

    /// Drops periods until the rest fit the limit, so that those left are evenly spread. That costs far less than
    /// merging them would.
    fn thin_out(&mut self) {
        let periods = &mut self.samples.periods;
        while periods.iter().map(entries).sum::<usize>() > MAX_ENTRIES {
            let gap_ns =
                |&at: &usize| periods[at + 1].start_unix_ns - periods[at - 1].start_unix_ns;
            let older = 1..periods.len().saturating_sub(LATEST_PERIODS);
            let Some(most_crowded) = older.min_by_key(gap_ns) else { return };
            periods.remove(most_crowded);
        }
    }

    pub fn samples(&self) -> &Samples {
        &self.samples
    }

    /// A copy of the latest samples, without texts or names. It covers up to `length`, or less if that would take
    /// over `most_entries`, but always a few periods.
    fn latest(&self, length: Duration, most_entries: usize) -> Samples {
        let (periods, mut ns, mut count) = (&self.samples.periods, 0, 0);
        let fits = |period: &&Period| {
            (ns, count) = (ns + period.duration_ns, count + entries(period));
            Duration::from_nanos(ns) <= length && count <= most_entries
        };
        let kept = periods.iter().rev().take_while(fits).count().max(LATEST_PERIODS);
        let periods = periods[periods.len().saturating_sub(kept)..].to_vec();
        Samples { periods, ..Samples::default() }
    }

    /// The periods that ended after a moment, which is then moved to the end of the last of them.
    pub fn periods_after(&self, unix_ns: &mut u64) -> &[Period] {
        let periods = &self.samples.periods[..];
        let since = std::mem::replace(unix_ns, periods.last().map_or(0, Period::end_unix_ns));
        &periods[periods.partition_point(|period| period.end_unix_ns() <= since)..]
    }

    /// The blocks that last at this moment, the costliest first.
    pub fn blocks(&self) -> &[Block] {
        self.blocks.current()
    }
}

fn entries(period: &Period) -> usize {
    period.times.len() + period.sessions.len()
}
