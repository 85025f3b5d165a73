//! Which span of time the view shows, and how keys and playback move it.
//!
//! Periods differ in length and can have gaps between them, so the span always ends where a period does.
//! Moments are in nanoseconds since the Unix epoch.

use std::ops::Range;

use crate::model::samples::Period;

pub const SECOND_NS: u64 = 1_000_000_000;
/// The lengths that a span and a column of the chart can have, in seconds.
const LENGTHS_S: [u64; 16] =
    [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400, 604_800];
const DEFAULT_SPAN_NS: u64 = 10 * SECOND_NS;
/// How far the edges of periods may be from whole seconds apart and still count as such.
const SLACK_NS: u64 = SECOND_NS / 2;

/// The lengths that a span and a column of the chart can have, from the shortest.
pub fn lengths_ns() -> impl DoubleEndedIterator<Item = u64> {
    LENGTHS_S.into_iter().map(|seconds| seconds * SECOND_NS)
}

/// The time from the start of the first period to the end of the last.
pub fn extent(periods: &[Period]) -> Range<u64> {
    let start = periods.first().map_or(0, |period| period.start_unix_ns);
    start..periods.last().map_or(0, Period::end_unix_ns).max(start)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Motion {
    /// The span ends with the latest period.
    Following,
    /// The span stands still. So does the chart, which reaches no further than `horizon_ns`.
    Paused { end_ns: u64, horizon_ns: u64 },
    /// The span moves through samples that are all there already.
    Playing { end_ns: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeline {
    pub motion: Motion,
    /// The span's length, or `None` if it reaches back to the first period.
    pub span_ns: Option<u64>,
}

impl Timeline {
    pub const LIVE: Self = Self { motion: Motion::Following, span_ns: Some(DEFAULT_SPAN_NS) };
    /// A span that covers all periods.
    pub const WHOLE: Self = Self { motion: Motion::Following, span_ns: None };

    pub fn end_ns(&self, periods: &[Period]) -> u64 {
        let extent = extent(periods);
        match self.motion {
            Motion::Following => extent.end,
            Motion::Paused { end_ns, .. } | Motion::Playing { end_ns } => {
                end_ns.max(periods.first().map_or(0, Period::end_unix_ns)).min(extent.end)
            }
        }
    }

    /// The latest moment that the chart may show.
    pub fn horizon_ns(&self, periods: &[Period]) -> u64 {
        match self.motion {
            Motion::Paused { horizon_ns, .. } => horizon_ns.max(self.end_ns(periods)),
            Motion::Following | Motion::Playing { .. } => extent(periods).end,
        }
    }

    /// The selected span. It starts a little late, so that it does not graze one more period.
    pub fn span(&self, periods: &[Period]) -> Range<u64> {
        let end_ns = self.end_ns(periods);
        self.span_ns.map_or(0, |span_ns| end_ns.saturating_sub(span_ns - SLACK_NS))..end_ns
    }

    fn pause_at(&mut self, end_ns: u64, periods: &[Period]) {
        self.motion = Motion::Paused { end_ns, horizon_ns: self.horizon_ns(periods).max(end_ns) };
    }

    /// Gives a span that covers everything a length, so that it has room to move. Returns the span's length.
    fn make_room(&mut self, periods: &[Period]) -> u64 {
        let extent = extent(periods);
        let fitting = lengths_ns().rfind(|&length| length <= (extent.end - extent.start) / 10);
        *self.span_ns.get_or_insert(fitting.unwrap_or(SECOND_NS))
    }

    /// Pauses, and moves the span back by a number of half spans.
    pub fn back(&mut self, halves: u64, periods: &[Period]) {
        let stride_ns = (self.make_room(periods) / 2 * halves).max(SECOND_NS);
        let target_ns = self.end_ns(periods).saturating_sub(stride_ns - SLACK_NS);
        let count = periods.partition_point(|period| period.end_unix_ns() <= target_ns);
        if let Some(period) = periods.get(count.saturating_sub(1)) {
            self.pause_at(period.end_unix_ns(), periods);
        }
    }

    /// Moves the span forward by a number of half spans. It pauses there, or follows the latest period if it
    /// moves past that.
    pub fn forward(&mut self, halves: u64, periods: &[Period]) {
        let stride_ns = self.span_ns.unwrap_or(0) / 2 * halves;
        match self.later_end_ns(stride_ns, periods) {
            Some(end_ns) => self.pause_at(end_ns, periods),
            None => self.motion = Motion::Following,
        }
    }

    fn later_end_ns(&self, stride_ns: u64, periods: &[Period]) -> Option<u64> {
        let target_ns = self.end_ns(periods).saturating_add(stride_ns.max(SECOND_NS) - SLACK_NS);
        let count = periods.partition_point(|period| period.end_unix_ns() < target_ns);
        periods.get(count).map(Period::end_unix_ns)
    }

    /// Pauses with the span at the first period.
    pub fn rewind(&mut self, periods: &[Period]) {
        let target_ns = extent(periods).start.saturating_add(self.make_room(periods) - SLACK_NS);
        let first = periods.iter().map(Period::end_unix_ns).find(|&end_ns| end_ns >= target_ns);
        if let Some(end_ns) = first.or(periods.last().map(Period::end_unix_ns)) {
            self.pause_at(end_ns, periods);
        }
    }

    /// Pauses or resumes. While more samples come, resuming returns to the latest. Otherwise it plays those that
    /// are held, from the first if the span is at the last.
    pub fn toggle(&mut self, is_live: bool, periods: &[Period]) {
        match (self.motion, is_live) {
            (Motion::Paused { .. }, true) => self.motion = Motion::Following,
            (Motion::Following, true) | (Motion::Playing { .. }, _) => {
                self.pause_at(self.end_ns(periods), periods);
            }
            (Motion::Following | Motion::Paused { .. }, false) => {
                if self.end_ns(periods) == extent(periods).end {
                    self.rewind(periods);
                }
                self.motion = Motion::Playing { end_ns: self.end_ns(periods) };
            }
        }
    }

    /// Plays for one second, which moves the span by a second, or by a tenth of its length if that is more.
    pub fn play(&mut self, periods: &[Period]) {
        if let Motion::Playing { .. } = self.motion {
            let later = self.later_end_ns(self.span_ns.unwrap_or(0) / 10, periods);
            self.motion = later.map_or(Motion::Following, |end_ns| Motion::Playing { end_ns });
        }
    }

    /// Makes the span longer. Past the time that is held, it covers everything.
    pub fn widen(&mut self, periods: &[Period]) {
        let extent = extent(periods);
        let fitting = self.span_ns.filter(|&span_ns| span_ns < extent.end - extent.start);
        self.span_ns = fitting.and_then(|span_ns| lengths_ns().find(|&length| length > span_ns));
    }

    pub fn shorten(&mut self, periods: &[Period]) {
        let whole_ns = self.end_ns(periods).saturating_sub(extent(periods).start);
        let span_ns = self.span_ns.unwrap_or(whole_ns.saturating_sub(SLACK_NS));
        self.span_ns = Some(lengths_ns().rfind(|&length| length < span_ns).unwrap_or(SECOND_NS));
    }
}
