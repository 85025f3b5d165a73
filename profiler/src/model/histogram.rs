//! Latency histograms, with the probes' log-linear buckets and an exact count, total and maximum.

use profiler_common::buckets;

/// A histogram that stores only the buckets in use. A capture can have a hundred thousand histograms,
/// most with a handful of values, and a dense one takes kilobytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// The index and count of each bucket in use, sorted by index.
    buckets: Vec<(u16, u64)>,
    pub total_ns: u64,
    pub max_ns: u64,
}

/// Adds to the count of one index, in a list that is sorted by index.
pub(super) fn add_count(counts: &mut Vec<(u16, u64)>, index: u16, count: u64) {
    match counts.binary_search_by_key(&index, |entry| entry.0) {
        Ok(place) => counts[place].1 = counts[place].1.saturating_add(count),
        Err(place) => counts.insert(place, (index, count)),
    }
}

impl Histogram {
    /// Adds the counts of consecutive buckets, along with the sum and the maximum of their values.
    pub fn add_buckets(
        &mut self,
        first: usize,
        counts: impl IntoIterator<Item = u64>,
        total_ns: u64,
        max_ns: u64,
    ) {
        for (index, count) in (first..buckets::COUNT).zip(counts).filter(|(_, count)| *count != 0) {
            add_count(&mut self.buckets, index as u16, count);
        }
        self.total_ns = self.total_ns.saturating_add(total_ns);
        self.max_ns = self.max_ns.max(max_ns);
    }

    pub fn add(&mut self, other: &Self) {
        for &(index, count) in &other.buckets {
            add_count(&mut self.buckets, index, count);
        }
        self.add_buckets(0, [], other.total_ns, other.max_ns);
    }

    /// A histogram of the same shape with `factor` times the operations, or an empty one if that rounds to none.
    pub fn scaled(&self, factor: f64) -> Self {
        let (mut scaled, mut seen, mut given) = (Self::default(), 0.0, 0);
        for &(index, count) in &self.buckets {
            seen += count as f64 * factor;
            let due = seen.round() as u64;
            scaled.add_buckets(index.into(), [due - std::mem::replace(&mut given, due)], 0, 0);
        }
        if given != 0 {
            (scaled.total_ns, scaled.max_ns) =
                ((self.total_ns as f64 * factor) as u64, self.max_ns);
        }
        scaled
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|bucket| bucket.1).sum()
    }

    /// The index and count of each bucket in use, sorted by index.
    pub fn buckets(&self) -> impl Iterator<Item = (u16, u64)> {
        self.buckets.iter().copied()
    }

    /// The standard deviation divided by the mean.
    pub fn relative_deviation(&self) -> f64 {
        let moment = |power| {
            self.values()
                .map(|(value, count)| (value as f64).powi(power) * count as f64)
                .sum::<f64>()
        };
        (moment(0) * moment(2) / moment(1).max(1.0).powi(2) - 1.0).max(0.0).sqrt()
    }

    /// The middle value and the count of each bucket in use, in ascending order.
    pub fn values(&self) -> impl Iterator<Item = (u64, u64)> {
        self.buckets
            .iter()
            .map(|&(index, count)| (buckets::middle(index.into()).min(self.max_ns), count))
    }

    /// The nearest-rank percentile, accurate to 1/32. The rank is in thousandths: 990 gives the p99.
    pub fn percentile(&self, per_mille: u64) -> Option<u64> {
        self.ranked((u128::from(self.count()) * u128::from(per_mille)).div_ceil(1000) as u64)
    }

    /// The value at this place in ascending order, counting from 1.
    pub(super) fn ranked(&self, rank: u64) -> Option<u64> {
        let mut seen = 0;
        let (value, _) = self.values().find(|(_, count)| {
            seen += count;
            seen >= rank
        })?;
        Some(if rank == self.count() { self.max_ns } else { value })
    }

    /// Converts to an HdrHistogram with two significant digits, which adds an error of under 1%.
    pub fn to_hdr(&self) -> anyhow::Result<hdrhistogram::Histogram<u64>> {
        let mut hdr = hdrhistogram::Histogram::new(2)?;
        for (value, count) in self.values() {
            hdr.record_n(value, count)?;
        }
        Ok(hdr)
    }

    #[cfg(test)]
    pub fn of(values: &[u64]) -> Self {
        let mut histogram = Self::default();
        for &value in values {
            histogram.add_buckets(buckets::index(value), [1], value, value);
        }
        histogram
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn latencies() -> impl Strategy<Value = Vec<u64>> {
        vec((any::<u64>(), 20..64_u32).prop_map(|(value, shift)| value >> shift), 1..300)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn percentiles_are_within_a_32nd_of_the_sorted_values(mut values in latencies()) {
            let histogram = Histogram::of(&values);
            values.sort_unstable();
            for per_mille in [500, 900, 990, 999] {
                let truth = values[(values.len() * per_mille).div_ceil(1000) - 1];
                let found = histogram.percentile(per_mille as u64).unwrap();
                prop_assert!(found.abs_diff(truth) <= truth / 32, "{found} for {truth}");
            }
        }

        #[test]
        fn a_sum_of_histograms_is_the_histogram_of_all_values(a in latencies(), b in latencies()) {
            let mut sum = Histogram::of(&a);
            sum.add(&Histogram::of(&b));
            let all = [a, b].concat();
            prop_assert_eq!(sum.count(), all.len() as u64);
            prop_assert_eq!(sum.total_ns, all.iter().sum::<u64>());
            prop_assert_eq!(sum.to_hdr().unwrap().len(), all.len() as u64);
            prop_assert_eq!(sum, Histogram::of(&all));
        }
    }

    #[test]
    fn an_empty_histogram_has_no_percentile() {
        assert_eq!(Histogram::default().percentile(500), None);
    }
}
