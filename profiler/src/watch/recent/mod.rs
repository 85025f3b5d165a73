//! What `watch` remembers of the last minute or two, for its triggers and its metrics.
//!
//! [`Recent`] holds the thread samples and the blocks that they show, and [`Findings`] the tracing windows.

mod blocks;
mod findings;

use self::blocks::Blocks;
pub use self::{
    blocks::Block,
    findings::{Findings, Verdicts},
};
use crate::{
    model::samples::{Period, Samples},
    query::samples::SampleQuery,
};

/// For how long thread samples are kept, in nanoseconds.
const KEPT_NS: u64 = 60_000_000_000;
/// How many of the latest periods keep all their detail. The others are condensed, as they are in the history.
const LATEST_PERIODS: usize = 5;
/// How many texts of statements can be added before those that are no longer used are forgotten.
const SPARE_TEXTS: usize = 1000;

/// The thread samples of the last minute.
#[derive(Default)]
pub struct Recent {
    samples: Samples,
    /// How many of the latest periods have not been condensed.
    detailed: usize,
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
        self.condense_old();
        self.samples.add(batch);
        self.detailed += batch.periods.len();
        let end_unix_ns = batch.periods.last().map_or(0, Period::end_unix_ns);
        self.samples.forget_before(end_unix_ns.saturating_sub(KEPT_NS));
        if self.samples.texts.len() > self.used_texts + SPARE_TEXTS {
            self.samples.forget_unused_names();
            self.used_texts = self.samples.texts.len();
        }
        self.blocks.update(&self.samples);
    }

    fn condense_old(&mut self) {
        let Samples { periods, resolution_ns, .. } = &mut self.samples;
        let [start, end] =
            [self.detailed, LATEST_PERIODS].map(|count| periods.len().saturating_sub(count));
        if start < end {
            let mut old =
                Samples { periods: periods.drain(start..end).collect(), ..<_>::default() };
            old.condense();
            *resolution_ns = old.resolution_ns.max(*resolution_ns);
            periods.splice(start..start, old.periods);
            self.detailed = LATEST_PERIODS;
        }
    }

    pub fn samples(&self) -> &Samples {
        &self.samples
    }

    /// A condensed copy of the latest samples, without texts or names. It covers up to `length_ns`, or less if that
    /// would take over `most_entries`, but always a few periods.
    fn latest(&self, length_ns: u64, most_entries: usize) -> Samples {
        let end = self.samples.periods.last().map_or(0, Period::end_unix_ns);
        let query = SampleQuery::new(&self.samples).during(end.saturating_sub(length_ns)..end);
        let mut copy = Samples { periods: query.periods.to_vec(), ..Samples::default() };
        copy.condense();
        let mut entries = 0;
        let fits = |period: &&Period| {
            entries += period.times.len() + period.sessions.len();
            entries <= most_entries
        };
        let kept = copy.periods.iter().rev().take_while(fits).count().max(LATEST_PERIODS);
        copy.periods.drain(..copy.periods.len().saturating_sub(kept));
        copy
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
