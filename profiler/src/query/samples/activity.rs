//! Spreads sampled time over steps of equal length, for charts and for the JSON report.
//!
//! The periods of a profile can differ in length, overlap, and have gaps between them.

use super::{Dimension, SampleQuery, Value};

/// The shortest step in nanoseconds, which is the usual length of a period.
const SECOND_NS: u64 = 1_000_000_000;

/// The mean number of threads over time, for each value of a dimension.
pub struct Activity {
    pub start_unix_ns: u64,
    pub step_ns: u64,
    /// For how long threads were sampled in each step. It is zero in a gap.
    pub covered_ns: Vec<u64>,
    /// The series, the largest first.
    pub series: Vec<Level>,
}

/// One series of an [`Activity`].
pub struct Level {
    pub value: Value,
    pub total_ns: u64,
    /// The mean number of threads in the sampled part of each step.
    pub threads: Vec<f64>,
}

impl SampleQuery<'_> {
    /// Divides the selection into at most `max_steps` steps of whole seconds, and by a dimension into
    /// `max_series` series and one for the rest.
    pub fn activity(&self, dimension: Dimension, max_series: usize, max_steps: u64) -> Activity {
        let start_unix_ns = self.periods.iter().map(|it| it.start_unix_ns).min().unwrap_or(0);
        let span_ns =
            self.periods.iter().map(|it| it.end_unix_ns()).max().unwrap_or(0) - start_unix_ns;
        let seconds = span_ns.div_ceil(max_steps.max(1)).div_ceil(SECOND_NS).max(1);
        let step_ns = seconds.saturating_mul(SECOND_NS);
        // A last step of under half the length joins the one before it, since it has few samples of its own.
        let steps = (span_ns.saturating_add(step_ns / 2) / step_ns).max(u64::from(span_ns != 0));

        // Each part is the index of a period, the index of a step, and the time that the two share.
        let mut parts = Vec::new();
        for (index, period) in self.periods.iter().enumerate() {
            let (mut at, end) =
                (period.start_unix_ns - start_unix_ns, period.end_unix_ns() - start_unix_ns);
            while at < end {
                let step = (at / step_ns).min(steps - 1);
                let until = if step + 1 == steps { end } else { end.min((step + 1) * step_ns) };
                parts.push((index, step as usize, until - at));
                at = until;
            }
        }
        let mut covered_ns = vec![0; steps as usize];
        parts.iter().for_each(|&(_, step, ns)| covered_ns[step] += ns);
        let level = |series: super::Series| {
            let mut threads = vec![0.0; covered_ns.len()];
            for &(index, step, ns) in &parts {
                let mean = series.ns[index] as f64 / self.periods[index].duration_ns as f64;
                threads[step] += mean * ns as f64 / covered_ns[step] as f64;
            }
            Level { value: series.value, total_ns: series.total_ns, threads }
        };
        let series = self.series(dimension, max_series).into_iter().map(level).collect();
        Activity { start_unix_ns, step_ns, covered_ns, series }
    }
}
