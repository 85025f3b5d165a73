//! A latency histogram as a chart.

use crate::model::Histogram;

/// A latency histogram as it is drawn: one bin for each power of two.
pub struct Chart {
    /// The histogram's bins from the first that has values to the last, including any empty ones between them.
    pub bins: Vec<Bin>,
}

/// The number of values from `low_ns` up to, but not including, `high_ns`.
pub struct Bin {
    pub low_ns: u64,
    pub high_ns: u64,
    pub count: u64,
}

impl Chart {
    pub fn new(histogram: &Histogram) -> Self {
        let mut counts = [0_u64; 64];
        for (value, count) in histogram.values() {
            counts[value.max(1).ilog2() as usize] += count;
        }
        let used = || (0..counts.len()).filter(|&power| counts[power] != 0);
        let powers = used()
            .next()
            .zip(used().next_back())
            .into_iter()
            .flat_map(|(first, last)| first..=last);
        let bin = |power: usize| Bin {
            low_ns: if power == 0 { 0 } else { 1 << power },
            high_ns: (1_u64 << power).saturating_mul(2),
            count: counts[power],
        };
        Self { bins: powers.map(bin).collect() }
    }

    /// The count of the fullest bin, which is drawn at full size. It is at least 1.
    pub fn peak(&self) -> u64 {
        self.bins.iter().map(|bin| bin.count).max().unwrap_or(1)
    }
}
