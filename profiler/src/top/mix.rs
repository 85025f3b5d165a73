//! Thread time divided by class, which is what a column of the chart and the bar of a row show.

use std::sync::Arc;

use crate::{analysis::Analysis, model::samples::Sample, query::samples::Class};

/// An amount for each [`Class`]: a thread time in nanoseconds, or a mean number of threads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mix(pub [f64; Class::ALL.len()]);

impl Mix {
    /// The thread time of some samples.
    pub fn of<'a>(
        analysis: Analysis,
        samples: impl IntoIterator<Item = (&'a Arc<Sample>, u64)>,
    ) -> Self {
        let mut mix = Self::default();
        for (sample, ns) in samples {
            mix.0[analysis.class(&sample.status) as usize] += ns as f64;
        }
        mix
    }

    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    pub fn get(&self, class: Class) -> f64 {
        self.0[class as usize]
    }

    pub fn times(self, factor: f64) -> Self {
        Self(self.0.map(|amount| amount * factor))
    }

    pub fn add(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, amount)| *sum += amount);
    }

    /// Stacks the classes in order, and gives each its number of whole units. The edges between the classes are
    /// rounded rather than their sizes, so the units add up to the rounded total.
    pub fn stacked(&self) -> impl Iterator<Item = (Class, usize)> {
        Class::ALL.into_iter().zip(self.0).scan(0.0_f64, |edge, (class, amount)| {
            let start = edge.round() as usize;
            *edge += amount;
            Some((class, (edge.round() as usize).saturating_sub(start)))
        })
    }
}
