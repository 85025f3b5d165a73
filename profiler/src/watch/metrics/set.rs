//! The two sets of metrics that `watch --metrics` chooses between, and the limits that bound their series.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum MetricSet {
    /// Every metric, with latency histograms by process and operation
    #[default]
    Full,
    /// Under 500 series, which are enough for the alerts and most of the dashboard
    Lean,
}

/// How many of each kind of label value have series of their own. The rest are summed.
pub struct Limits {
    /// Combinations of process name and role, in the breakdown of thread time.
    pub owners: usize,
    /// Operations, such as one program's `read` calls.
    pub operations: usize,
    pub cpus: usize,
    pub clusters: usize,
    pub queries: usize,
}

impl MetricSet {
    pub fn limits(self) -> Limits {
        match self {
            Self::Full => {
                Limits { owners: 32, operations: 128, cpus: usize::MAX, clusters: 12, queries: 20 }
            }
            Self::Lean => Limits { owners: 4, operations: 20, cpus: 4, clusters: 4, queries: 10 },
        }
    }
}
