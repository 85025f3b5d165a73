//! Decides which Prometheus series an operation, such as a syscall, is counted in.

use super::{
    registry::{Labels, labels},
    set::MetricSet,
};
use crate::model::{
    Key, LabelType, Names, OTHER, families,
    family::{Accounting, Metric},
};

pub fn owner_labels(names: &Names) -> Labels {
    labels(&[("name", &names.process), ("role", names.role_name().unwrap_or_default())])
}

/// Identifies the Prometheus series of one operation, such as a syscall, in the processes that
/// share a name and a role.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Operation {
    owner: Names,
    pub histogram: Metric,
    /// The name of the label that tells the histogram's operations apart, such as "syscall".
    label_name: &'static str,
    label: String,
}

impl Operation {
    /// Returns `None` for a family of operations that has no series in this set of metrics.
    pub fn new(owner: &Names, Key { family, label }: &Key, set: MetricSet) -> Option<Self> {
        // The lean set divides only a server's waits by process, because an alert needs their roles.
        let owner = match (set, family.label_type) {
            (MetricSet::Full, _) => owner.clone(),
            (MetricSet::Lean, _) if family.accounting == Accounting::Reasons => owner.clone(),
            (MetricSet::Lean, LabelType::OneOf(_)) => Names::default(),
            (MetricSet::Lean, _) if family.metric == families::SYSCALLS.metric => Names::default(),
            (MetricSet::Lean, _) => return None,
        };
        // An address, such as a futex's, means nothing in another process, so all addresses share
        // one Prometheus series. So do all peers, of which there can be any number.
        let is_shared = matches!(family.label_type, LabelType::Address | LabelType::Endpoint);
        let label = if is_shared { String::new() } else { label.to_string() };
        Some(Self { owner, histogram: family.metric?, label_name: family.label_name, label })
    }

    /// The catch-all Prometheus series that sums this operation with the others that have no series
    /// of their own.
    pub fn merged(self, label_type: LabelType) -> Self {
        let label = match label_type {
            LabelType::OneOf(_) | LabelType::Address | LabelType::Endpoint => self.label,
            LabelType::Name | LabelType::Device | LabelType::Id => OTHER.to_owned(),
        };
        let is_of_all = self.owner == Names::default();
        Self { owner: if is_of_all { self.owner } else { Names::other() }, label, ..self }
    }

    /// The Prometheus labels of the operation's latency histogram, and the labels of its counters
    /// of unfinished operations.
    pub fn labels(&self) -> [Labels; 2] {
        let Self { owner, label_name, label, .. } = self;
        [labels(&[(label_name, label)]), labels(&[("kind", label_name), ("operation", label)])]
            .map(|own| [owner_labels(owner), own].concat())
    }
}
