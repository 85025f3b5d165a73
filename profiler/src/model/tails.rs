//! How the slowest operations of a row are spread over the tracing windows, which gives its p99 a
//! confidence interval.
//!
//! Slow operations come in bursts, so the operations of one window are not independent, and their number
//! alone would give too narrow an interval. The windows are therefore dealt out in turn to a few *batches*,
//! and a row keeps a coarse histogram for each batch. These add up over time and over processes as the row does.
//! The interval is Woodruff's: the batches give the error of the share of operations that are slower than
//! the p99, and the row's own histogram turns the bounds of that share into latencies.

use profiler_common::buckets;

use super::{histogram::Histogram, profile::Profile, row::Row};

const BATCHES: usize = 8;
/// How many buckets of a latency histogram make one step of a batch's histogram, which is then a quarter of an octave.
const BUCKETS_PER_STEP: usize = 4;
/// The share of operations that are slower than the p99.
const TAIL: f64 = 0.01;
/// The 97.5th percentiles of Student's t distribution for 2 to 8 batches, and of the normal distribution.
const STUDENT: [f64; BATCHES - 1] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365];
const NORMAL: f64 = 1.96;
/// The share of the time that windows may miss, and still count as having seen everything.
const NEGLIGIBLE_GAPS: f64 = 0.01;
/// A p99 is rough unless its whole interval is within this percentage of it.
pub const ROUGH_PERCENT: u64 = 25;

/// The coarse histograms of a row's batches of windows. They are empty in an exact capture.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tails(
    /// Each cell in use and its count, in ascending order. A cell's number is its step times [`BATCHES`], plus its batch.
    Vec<(u16, u64)>,
);

/// The 95% confidence interval of a p99 from windows, for the p99 that tracing throughout would have given.
/// A bound is `None` if there are too few operations or windows to give it.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct P99Interval {
    #[serde(rename = "p99_low_ns")]
    pub low_ns: Option<u64>,
    #[serde(rename = "p99_high_ns")]
    pub high_ns: Option<u64>,
    #[serde(rename = "p99_is_rough")]
    pub is_rough: bool,
}

/// Counts the tracing windows of a capture, to deal them out to the batches.
#[derive(Clone, Copy)]
pub struct WindowNumber(usize);

impl WindowNumber {
    /// The count starts at random, so that a sum of short captures has windows in every batch.
    pub fn random() -> Self {
        Self(fastrand::usize(..BATCHES))
    }

    pub fn advance(&mut self) {
        self.0 = (self.0 + 1) % BATCHES;
    }
}

impl Tails {
    pub(super) const CELLS: usize = buckets::COUNT / BUCKETS_PER_STEP * BATCHES;

    /// The tail of one window's latencies. To save space, the fastest three quarters share one step.
    pub(super) fn of_window(latency: &Histogram, number: usize) -> Self {
        let (mut this, least) =
            (Self::default(), latency.percentile(750).map_or(0, buckets::index));
        for (index, count) in latency.buckets() {
            let step = usize::from(index).max(least) / BUCKETS_PER_STEP;
            this.add_to_cell((step * BATCHES + number % BATCHES) as u16, count);
        }
        this
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = (u16, u64)> {
        self.0.iter().copied()
    }

    pub(super) fn add_to_cell(&mut self, cell: u16, count: u64) {
        super::histogram::add_count(&mut self.0, cell, count);
    }

    pub(super) fn add(&mut self, other: &Self) {
        other.cells().for_each(|(cell, count)| self.add_to_cell(cell, count));
    }

    /// The half-width of the 95% interval of the share of operations in the tail, relative to that share.
    /// It is infinite unless two batches have operations.
    fn relative_error(&self) -> f64 {
        let batch = |cell: u16| usize::from(cell) % BATCHES;
        let (mut counts, mut slow) = ([0.0; BATCHES], [0.0; BATCHES]);
        self.cells().for_each(|(cell, count)| counts[batch(cell)] += count as f64);
        let all_slow = TAIL * counts.iter().sum::<f64>();
        let mut wanted = all_slow;
        for step in
            self.0.chunk_by(|a, b| usize::from(a.0) / BATCHES == usize::from(b.0) / BATCHES).rev()
        {
            let in_step: f64 = step.iter().map(|cell| cell.1 as f64).sum();
            let part = (wanted / in_step.max(1.0)).clamp(0.0, 1.0);
            step.iter().for_each(|&(cell, count)| slow[batch(cell)] += part * count as f64);
            wanted -= in_step;
        }
        let used = counts.iter().filter(|&&count| count > 0.0).count();
        let Some(student) = used.checked_sub(2).map(|index| STUDENT[index]) else {
            return f64::INFINITY;
        };
        // Each residual is scaled by its batch's weight, or else a batch that has most of the operations
        // would seem to agree with a mean that is mostly its own.
        let variance = |(slow, count): (&f64, &f64)| {
            (slow - TAIL * count).powi(2) / (1.0 - TAIL * count / all_slow).max(f64::EPSILON)
        };
        student * slow.iter().zip(&counts).map(variance).sum::<f64>().sqrt() / all_slow
    }
}

impl Profile {
    /// Notes in each row that this profile is one tracing window.
    pub fn mark_as_window(&mut self, number: WindowNumber) {
        let of_cpus = self.cpus.values_mut().flat_map(|cpu| cpu.rows.values_mut());
        for row in self.groups.rows_mut().chain(self.neighbours.rows_mut()).chain(of_cpus) {
            row.tails = Tails::of_window(&row.latency, number.0);
        }
    }

    /// The interval of the p99 of one of this profile's rows, or of a sum of them. An exact profile needs none.
    pub fn p99_interval(&self, row: &Row) -> Option<P99Interval> {
        let missed = self.gaps?.total_ns as f64 / self.span_ns().max(1) as f64;
        let (latency, count) = (&row.latency, row.latency.count());
        let Some(p99) = latency.percentile(990) else {
            return Some(P99Interval { low_ns: None, high_ns: None, is_rough: false });
        };
        // A few batches can agree by chance, but the error is never less than for independent operations.
        let in_tail = TAIL * count as f64;
        let error = row.tails.relative_error().max(NORMAL / in_tail.sqrt());
        // The error is that of the time that the windows missed. The interval is symmetric in the share's logarithm.
        let factor = if missed < NEGLIGIBLE_GAPS { 1.0 } else { (error * missed.sqrt()).exp() };
        let below = |slower: f64| {
            latency.ranked(count.checked_sub(slower as u64).filter(|&rank| rank != 0)?)
        };
        let low_ns = below(in_tail * factor).map(|ns| ns.min(p99) - ns.min(p99) / 32);
        let has_high = factor == 1.0 || in_tail / factor >= 1.0;
        let high_ns =
            below(in_tail / factor).filter(|_| has_high).map(|ns| ns.saturating_add(ns / 32));
        let is_close = |bound: Option<u64>| {
            bound.is_some_and(|ns| {
                ns.abs_diff(p99) as f64 <= p99 as f64 * ROUGH_PERCENT as f64 / 100.0
            })
        };
        Some(P99Interval { low_ns, high_ns, is_rough: !(is_close(low_ns) && is_close(high_ns)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Gaps, arbitrary};

    fn windowed(covered_percent: u64) -> Profile {
        let gaps = Some(Gaps { windows: 1, total_ns: 100 - covered_percent });
        Profile { duration_ns: covered_percent, gaps, ..arbitrary::sample(b"a") }
    }

    /// The row of one window, whose latencies are exponential with this mean.
    fn window(random: &mut fastrand::Rng, number: usize, count: usize, mean_ns: f64) -> Row {
        let values: Vec<_> =
            (0..count).map(|_| (-mean_ns * (1.0 - random.f64()).ln()) as u64).collect();
        let latency = Histogram::of(&values);
        Row { tails: Tails::of_window(&latency, number), latency, ..Row::default() }
    }

    /// Sums windows whose mean latency varies by up to a factor of `spread`, each traced in four processes.
    fn sum(random: &mut fastrand::Rng, windows: usize, count: usize, spread: f64) -> Row {
        let mut sum = Row::default();
        for number in 0..windows {
            let mean_ns = 1000.0 * spread.powf(random.f64());
            (0..4).for_each(|_| sum.add(&window(random, number, count / 4, mean_ns)));
        }
        sum
    }

    #[test]
    fn the_interval_covers_the_p99_of_all_time_though_the_tail_varies_between_windows() {
        let (mut random, profile) = (fastrand::Rng::with_seed(1), windowed(2));
        for (windows, count, spread) in
            [(3, 2000, 1.0), (6, 2000, 3.0), (20, 1000, 3.0), (40, 40, 3.0)]
        {
            let truth = sum(&mut random, 4000, 100, spread).latency.percentile(990).unwrap();
            let covers = |_: &u32| {
                let it = profile.p99_interval(&sum(&mut random, windows, count, spread)).unwrap();
                (it.low_ns.unwrap_or(0)..=it.high_ns.unwrap_or(u64::MAX)).contains(&truth)
            };
            let covered = (0..200).filter(covers).count();
            assert!(covered >= 186, "{covered} of 200, for {windows} windows of {count}");
        }
    }

    #[test]
    fn a_p99_is_rough_with_few_operations_few_windows_or_windows_that_disagree() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut interval = |covered, windows, count, spread| {
            windowed(covered).p99_interval(&sum(&mut random, windows, count, spread)).unwrap()
        };
        assert!(!interval(2, 16, 4000, 1.0).is_rough);
        assert!(interval(2, 8, 8000, 30.0).is_rough);
        let (few_operations, one_window) = (interval(2, 16, 12, 1.0), interval(2, 1, 64_000, 1.0));
        assert!(few_operations.is_rough && few_operations.high_ns.is_none());
        assert_eq!(one_window, P99Interval { low_ns: None, high_ns: None, is_rough: true });
        assert!(!interval(100, 1, 12, 1.0).is_rough, "a window that misses nothing is exact");
    }

    #[test]
    fn an_exact_profile_has_no_interval() {
        let row = sum(&mut fastrand::Rng::with_seed(1), 2, 100, 1.0);
        assert_eq!(arbitrary::sample(b"a").p99_interval(&row), None);
    }
}
