//! Combines consecutive slices of time into intervals of a chosen length, for `report -i`.

use std::time::{Duration, SystemTime};

use crate::{
    model::{Gaps, Loss, Profile, samples::Period},
    words,
};

/// A longer pause between two time slices ends an interval, so that no interval claims to cover time
/// in which nothing was recorded.
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Divides a recording of `watch` into one slice for each period of its thread samples, if it is longer than the
/// intervals are to be. What its windows traced has no time of its own, and is left out.
pub fn divided(slice: Profile, length: Option<Duration>) -> Vec<Profile> {
    let is_longer = |length: Duration| u128::from(slice.span_ns()) > length.as_nanos() * 3 / 2;
    if !slice.has_gaps() || slice.samples.is_empty() || !length.is_some_and(is_longer) {
        return vec![slice];
    }
    let second = |period: &Period| Profile {
        gaps: Some(Gaps { windows: 0, total_ns: period.duration_ns }),
        samples: slice.samples.with_periods(vec![period.clone()]),
        marks: Vec::from_iter(
            slice
                .marks
                .iter()
                .filter(|it| (period.start_unix_ns..period.end_unix_ns()).contains(&it.unix_ns))
                .cloned(),
        ),
        ..Profile::new(words::moment(period.start_unix_ns), slice.context.clone())
    };
    let mut seconds: Vec<_> = slice.samples.periods.iter().map(second).collect();
    let lost = slice.lost.get(&Loss::UnreadableRecordings).copied().unwrap_or(0);
    seconds.last_mut().into_iter().for_each(|last| last.lose(Loss::UnreadableRecordings, lost));
    seconds
}

/// Sums a recording's time slices into longer intervals. A slice is never divided: it goes to the interval that
/// holds its middle, so a slice that ends a moment late does not spill into the next interval.
pub struct Intervals {
    length: Duration,
    /// The start of the recording's first time slice, from which intervals are counted.
    origin: Option<SystemTime>,
    open: Option<Open>,
    longest_slice_ns: u64,
}

/// The output interval to which time slices are currently being added.
struct Open {
    index: i128,
    /// The sum of the interval's time slices before the latest, if there are any.
    earlier: Option<Profile>,
    latest: Profile,
}

impl Intervals {
    pub fn new(length: Duration) -> Self {
        Self { length, origin: None, open: None, longest_slice_ns: 0 }
    }

    /// Takes a recording's next time slice. If the slice starts a new interval, returns the previous interval.
    pub fn add(&mut self, slice: Profile) -> Option<Profile> {
        self.longest_slice_ns = self.longest_slice_ns.max(slice.span_ns());
        let origin = *self.origin.get_or_insert(slice.started_at);
        let start_ns = match slice.started_at.duration_since(origin) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        let middle_ns = start_ns + i128::from(slice.span_ns() / 2);
        let index = middle_ns.div_euclid(self.length.as_nanos().max(1) as i128);
        let (earlier, finished) = match self.open.take() {
            Some(open)
                if open.index == index
                    && slice.started_at <= open.latest.ended_at() + MAX_PAUSE =>
            {
                (Some(open.sum()), None)
            }
            other => (None, other.map(Open::finish)),
        };
        self.open = Some(Open { index, earlier, latest: slice });
        finished
    }

    /// The length of the longest time slice so far, if it is clearly longer than the requested interval.
    pub fn longer_slice_ns(&self) -> Option<u64> {
        Some(self.longest_slice_ns).filter(|&ns| u128::from(ns) > self.length.as_nanos() * 3 / 2)
    }

    /// Returns the last interval, unless no time slice was added.
    pub fn finish(self) -> Option<Profile> {
        self.open.map(Open::finish)
    }
}

impl Open {
    /// The sum of the interval's time slices so far, without operations in progress.
    fn sum(self) -> Profile {
        let mut sum = self.earlier.unwrap_or_else(|| self.latest.emptied());
        sum.add(&self.latest);
        sum
    }

    fn finish(self) -> Profile {
        let Some(mut sum) = self.earlier else { return self.latest };
        sum.add(&self.latest);
        sum.keep_in_progress(&self.latest);
        sum
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::{
        model::{GroupId, Names, families::SYSCALLS},
        query::Query,
    };

    /// Combines time slices of these lengths in milliseconds. In each, one `read` ends and another is
    /// in progress.
    fn combined(lengths: &[u64], interval: u64) -> Vec<[u64; 3]> {
        let (mut intervals, mut start) =
            (Intervals::new(Duration::from_millis(interval)), UNIX_EPOCH);
        let slice = |&length: &u64| {
            let mut slice = Profile::new(start, <_>::default());
            slice.duration_ns = length * 1_000_000;
            start = slice.ended_at();
            slice.groups.update(&GroupId::Other, &Names::other(), SYSCALLS.key("read"), |row| {
                row.add_one(None, 1);
                row.in_progress.add(1, 1);
            });
            slice
        };
        let mut all: Vec<_> =
            lengths.iter().map(slice).filter_map(|slice| intervals.add(slice)).collect();
        all.extend(intervals.finish());
        let figures = |interval: &Profile| {
            let query = Query::threads(interval);
            [
                interval.duration_ns / 1_000_000,
                query.count(),
                query.sum(|row| row.in_progress.count),
            ]
        };
        all.iter().map(figures).collect()
    }

    #[test]
    fn slices_that_end_a_little_early_or_late_still_fill_whole_intervals() {
        let lengths = [1003, 990, 1001, 1020, 985, 1002, 400];
        assert_eq!(combined(&lengths, 3000), [[2994, 3, 1], [3007, 3, 1], [400, 1, 1]]);
    }

    #[test]
    fn recordings_with_a_pause_between_them_stay_in_separate_intervals() {
        let (mut intervals, first) =
            (Intervals::new(Duration::from_secs(3600)), crate::model::arbitrary::sample(b"a"));
        let second =
            Profile { started_at: first.ended_at() + Duration::from_secs(49), ..first.clone() };
        assert!(intervals.add(first).is_none() && intervals.add(second).is_some());
    }

    #[test]
    fn a_slice_is_never_divided() {
        assert_eq!(combined(&[1000, 1000], 100), [[1000, 1, 1]; 2]);
    }
}
