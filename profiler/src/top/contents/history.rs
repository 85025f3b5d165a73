//! Keeps each period's time by class for the chart, so that a new period costs only its own samples.

use std::{collections::BTreeMap, ops::Range};

use super::{choice::Step, subject::narrowed};
use crate::{analysis::Analysis, top::mix::Mix};

#[derive(Default)]
pub struct History {
    steps: Vec<Step>,
    /// The thread time of each period, by its start and end. A period that was merged has other ends.
    periods: BTreeMap<(u64, u64), Mix>,
}

impl History {
    /// Catches up with the profile's periods, and with the steps that narrow the view.
    pub fn update(&mut self, analysis: Analysis, steps: &[Step]) {
        let query = narrowed(&analysis.profile.samples, steps);
        if self.steps != steps {
            *self = Self { steps: steps.to_vec(), ..Self::default() };
        }
        let periods = query.periods.iter().map(|period| {
            let ends = (period.start_unix_ns, period.end_unix_ns());
            let known = self.periods.get(&ends).copied();
            (ends, known.unwrap_or_else(|| Mix::of(analysis, query.in_period(period))))
        });
        self.periods = periods.collect();
    }

    /// The mean number of threads in each of the columns that divide a span, or `None` where nothing was sampled.
    pub fn columns(&self, span: Range<u64>, column_ns: u64) -> Vec<Option<Mix>> {
        let count = (span.end - span.start).div_ceil(column_ns) as usize;
        let mut sums = vec![(Mix::default(), 0_u64); count];
        for (&(start_ns, end_ns), mix) in &self.periods {
            let mut from_ns = start_ns.max(span.start);
            while from_ns < end_ns.min(span.end) {
                let offset_ns = from_ns - span.start;
                let part_ns = (end_ns - from_ns).min(column_ns - offset_ns % column_ns);
                let (sum, covered_ns) = &mut sums[(offset_ns / column_ns) as usize];
                sum.add(mix.times(part_ns as f64 / (end_ns - start_ns) as f64));
                *covered_ns = covered_ns.saturating_add(part_ns);
                from_ns += part_ns;
            }
        }
        let mean = |(sum, ns): (Mix, u64)| (ns != 0).then(|| sum.times(1.0 / ns as f64));
        sums.into_iter().map(mean).collect()
    }
}
