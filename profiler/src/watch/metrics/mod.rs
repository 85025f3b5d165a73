//! The Prometheus metrics that `watch` serves.
//!
//! Counts are sums over the tracing windows and are never scaled up. Only the busiest processes and
//! operations get series of their own, so the number of series is bounded.

pub mod definitions;
mod registry;
mod top_k;

use std::collections::BTreeMap;

pub use self::registry::{Registry, labels};
use self::{definitions::*, registry::Labels, top_k::TopK};
use crate::{
    explain::Diagnosis,
    machine::load::Load,
    model::{
        self, Activity, Context, Key, LabelType, Loss, Names, OTHER, Profile, Row,
        family::{Accounting, Detail, Metric},
    },
    query::{Query, cost::Costs, idle::Judge},
};

/// The most combinations of process name and role that have their own Prometheus series for the
/// breakdown of thread time.
const MAX_OWNERS: usize = 32;
/// The most operations, such as one program's `read` calls, that have their own Prometheus histogram.
const MAX_OPERATIONS: usize = 128;

/// Identifies the Prometheus series of one operation, such as a syscall, in the processes that
/// share a name and a role.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Operation {
    owner: Names,
    histogram: Metric,
    /// The name of the label that tells the histogram's operations apart, such as "syscall".
    label_name: &'static str,
    label: String,
}

impl Operation {
    /// Returns `None` for a family of operations that has no Prometheus histogram.
    fn new(owner: &Names, Key { family, label }: &Key) -> Option<Self> {
        // An address, such as a futex's, means nothing in another process, so all addresses share
        // one Prometheus series. So do all peers, of which there can be any number.
        let is_shared = matches!(family.label_type, LabelType::Address | LabelType::Endpoint);
        let label = if is_shared { String::new() } else { label.to_string() };
        Some(Self {
            owner: owner.clone(),
            histogram: family.metric?,
            label_name: family.label_name,
            label,
        })
    }

    /// The catch-all Prometheus series that sums this operation with the others that have no series
    /// of their own.
    fn merged(self, label_type: LabelType) -> Self {
        let label = match label_type {
            LabelType::OneOf(_) | LabelType::Address | LabelType::Endpoint => self.label,
            LabelType::Name | LabelType::Device | LabelType::Id => OTHER.to_owned(),
        };
        Self { owner: Names::other(), label, ..self }
    }

    /// The Prometheus labels of the operation's latency histogram, and the labels of its counters
    /// of unfinished operations.
    fn labels(&self) -> [Labels; 2] {
        let Self { owner, label_name, label, .. } = self;
        [labels(&[(label_name, label)]), labels(&[("kind", label_name), ("operation", label)])]
            .map(|own| [owner_labels(owner), own].concat())
    }
}

pub struct Metrics {
    pub registry: Registry,
    owners: TopK<Names>,
    operations: TopK<Operation>,
}

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

fn owner_labels(names: &Names) -> Labels {
    labels(&[("name", &names.process), ("role", names.role_name().unwrap_or_default())])
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::default();
        [COVERED, WINDOWS, INCIDENTS]
            .into_iter()
            .for_each(|metric| registry.add(metric, Vec::new(), 0.0));
        Loss::ALL
            .iter()
            .for_each(|loss| registry.add(LOST, labels(&[("reason", &loss.name())]), 0.0));
        Self { registry, owners: TopK::new(MAX_OWNERS), operations: TopK::new(MAX_OPERATIONS) }
    }

    pub fn describe(&mut self, context: &Context) {
        let registry = &mut self.registry;
        registry.set(
            BUILD,
            labels(&[("version", env!("CARGO_PKG_VERSION")), ("kernel", &context.host.kernel)]),
            1.0,
        );
        registry.set(ENTRY, Vec::new(), seconds(context.prices.entry_ns));
        registry.set(CPUS, Vec::new(), context.host.cpus as f64);
        registry.remove(COLLECTORS, |_| true);
        for name in context.collectors.keys() {
            registry.set(COLLECTORS, labels(&[("collector", name)]), context.has(name).into());
        }
    }

    pub fn add_load(&mut self, gains: &Load) {
        for (name, &ns) in &gains.totals {
            match name.trim_end_matches("_ns").split_once('.') {
                Some(("cpu", mode)) => {
                    self.registry.add(CPU_TIME, labels(&[("mode", mode)]), seconds(ns))
                }
                Some(("pressure", resource)) => {
                    self.registry.add(PRESSURE, labels(&[("resource", resource)]), seconds(ns))
                }
                _ => {}
            }
        }
    }

    pub fn clear_findings(&mut self) {
        [FINDINGS, FINDING_COSTS]
            .into_iter()
            .for_each(|metric| self.registry.remove(metric, |_| true));
    }

    pub fn set_findings(&mut self, diagnosis: &Diagnosis) {
        self.clear_findings();
        // A diagnosis rule that could not be checked gets no Prometheus series, since 0 would claim
        // that its problem is absent.
        for id in diagnosis.checked.iter().copied() {
            let cost_ns = diagnosis
                .findings
                .iter()
                .find(|finding| finding.id == id)
                .map(|finding| finding.cost_ns);
            self.registry.set(FINDINGS, labels(&[("id", id)]), cost_ns.is_some().into());
            self.registry.set(
                FINDING_COSTS,
                labels(&[("id", id)]),
                cost_ns.unwrap_or(0) as f64 / diagnosis.busy_ns.max(1) as f64,
            );
        }
    }

    pub fn add_window(&mut self, window: &Profile) {
        self.registry.add(WINDOWS, Vec::new(), 1.0);
        self.registry.add(COVERED, Vec::new(), seconds(window.duration_ns));
        for (loss, count) in window.losses() {
            self.registry.add(LOST, labels(&[("reason", &loss.name())]), count as f64);
        }
        if window.context.has_list(&model::families::SOFTIRQS) {
            self.add_softirqs(window);
        }
        self.add_ledgers(window);
        self.add_operations(window);
    }

    fn add_softirqs(&mut self, window: &Profile) {
        for (number, _, cpu) in Query::cpus(window).list(&model::families::SOFTIRQS).by_cpu() {
            for (key, row) in cpu.rows() {
                self.registry.add(
                    VECTORS,
                    labels(&[("vector", key.label.name())]),
                    seconds(row.time_ns()),
                );
            }
            self.registry.add(
                SOFTIRQS,
                labels(&[("cpu", &number.to_string())]),
                seconds(cpu.sum(Row::time_ns)),
            );
        }
    }

    fn add_ledgers(&mut self, window: &Profile) {
        let groups = Query::threads(window).by_name().into_iter();
        let totals: Vec<_> = groups
            .map(|(names, query)| (names, query.ledger(), Costs::of(&query).busy_ns()))
            .collect();
        let weights = totals
            .iter()
            .map(|(names, ledger, busy_ns)| (names.clone(), ledger.active_ns().max(*busy_ns)));
        for names in self.owners.update(weights) {
            self.registry.remove(BUSY, |labels| *labels == owner_labels(&names));
            self.registry.remove(LEDGER, |labels| {
                labels.split_last().is_some_and(|(_, owner)| owner == owner_labels(&names))
            });
        }
        for (names, ledger, busy_ns) in totals {
            let owner = owner_labels(&if self.owners.has(&names) { names } else { Names::other() });
            for line in Activity::SHOWN.into_iter().filter(|&line| window.context.measures(line)) {
                let labels = [owner.clone(), labels(&[("line", line.name())])].concat();
                self.registry.add(LEDGER, labels, seconds(ledger[line]));
            }
            self.registry.add(BUSY, owner, seconds(busy_ns));
        }
    }

    fn add_operations(&mut self, window: &Profile) {
        let mut sums: BTreeMap<Operation, (&model::Family, Row, u64)> = BTreeMap::new();
        for (names, query) in Query::all(window).by_name() {
            let judge = Judge::new(&names, &query, |name| window.context.has(name));
            for (key, row) in query.rows() {
                let Some(operation) = Operation::new(&names, key) else { continue };
                let (_, sum, cost_ns) =
                    sums.entry(operation).or_insert_with(|| (key.family, Row::default(), 0));
                sum.add(row);
                *cost_ns += judge.cost(key, row).ns;
            }
        }
        // Operations compete for Prometheus series by weight. Idle sleep adds a little, so that a call
        // that hangs can still get a series.
        let weights = sums
            .iter()
            .map(|(operation, (_, row, ns))| (operation.clone(), ns + row.time_ns() / 10_000));
        for evicted in self.operations.update(weights) {
            let gone = evicted.labels();
            for metric in [evicted.histogram, ERRORS, WAITS, UNFINISHED, UNFINISHED_TIME] {
                self.registry.remove(metric, |labels| gone.contains(labels));
            }
        }
        for (operation, (family, row, cost_ns)) in sums {
            let operation = if self.operations.has(&operation) {
                operation
            } else {
                operation.merged(family.label_type)
            };
            let [own, unfinished] = operation.labels();
            if family.has(Detail::Errors) {
                self.registry.add(ERRORS, own.clone(), row.failures() as f64);
            }
            if family.accounting == Accounting::Reasons && cost_ns != 0 {
                self.registry.add(WAITS, own.clone(), seconds(cost_ns));
            }
            self.registry.observe(operation.histogram, own, &row.latency);
            self.registry.add(UNFINISHED, unfinished.clone(), row.unfinished.count as f64);
            self.registry.add(UNFINISHED_TIME, unfinished, seconds(row.unfinished.time_ns));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{GroupId, Histogram};

    /// The documented limit on the number of Prometheus series, which excludes the one series for each CPU.
    const MAX_SERIES: usize = 4500;

    fn window(names: impl Iterator<Item = (String, u64)>) -> Profile {
        let mut window = Profile::new(std::time::UNIX_EPOCH, Context::default());
        for (name, ns) in names {
            let (id, names) =
                (GroupId::Name(name.clone()), Names { process: name, ..Names::default() });
            let read = model::families::SYSCALLS.key("read");
            window.groups.update(&id, &names, read, |row| row.latency = Histogram::of(&[ns]));
            window.groups.add_time(&id, &names, &[ns; 10]);
        }
        window
    }

    fn sum(text: &str, start: &str) -> f64 {
        text.lines()
            .filter(|line| line.starts_with(start))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    #[test]
    fn endless_names_level_off_and_a_late_heavy_one_still_gets_its_series() {
        let mut metrics = Metrics::new();
        metrics.add_window(&window((0..500).map(|index| (format!("first{index}"), 1000))));
        assert_eq!(
            sum(&metrics.registry.text().unwrap(), "profiler_syscall_duration_seconds_count"),
            500.0
        );
        for round in 0..60 {
            metrics.add_window(&window((0..200).map(|index| (format!("{round}-{index}"), 1000))));
        }
        metrics.add_window(&window([("heavy".to_owned(), 1_000_000_000)].into_iter()));
        let text = metrics.registry.text().unwrap();
        assert!(text.lines().count() < MAX_SERIES, "{}", text.lines().count());
        assert_eq!(
            sum(&text, r#"profiler_syscall_duration_seconds_sum{name="heavy",syscall="read"}"#),
            1.0
        );
        assert_eq!(sum(&text, r#"profiler_thread_seconds_total{name="heavy",line="user"}"#), 1.0);
    }

    #[test]
    fn a_new_family_gets_its_histogram_through_its_declaration_alone() {
        let mut metrics = Metrics::new();
        metrics.add_window(&model::arbitrary::with_invented_family(200));
        let text = metrics.registry.text().unwrap();
        assert_eq!(
            sum(&text, r#"profiler_nap_duration_seconds_count{name="cat",nap="siesta"}"#),
            200.0
        );
    }

    #[test]
    fn every_metric_is_in_the_manual() {
        let manual = include_str!("../../../../docs/metrics.md");
        let histograms = crate::registry::catalog()
            .families
            .iter()
            .filter_map(|family| Some(family.metric?.name));
        for name in ALL.iter().map(|metric| metric.name).chain(histograms) {
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }

    #[test]
    fn the_registered_families_fit_the_limit_on_series() {
        let merged_series = |family: &&model::Family| match family.label_type {
            LabelType::OneOf(names) => names.len(),
            _ => 1,
        };
        let families = crate::registry::catalog().families.iter();
        // Families that share a metric also share its catch-all series, unless their names are fixed.
        let series = |family: &&model::Family| {
            let fixed = matches!(family.label_type, LabelType::OneOf(_)).then_some(family.name);
            Some(((family.metric?.name, fixed), merged_series(family)))
        };
        let merged: usize = families.filter_map(series).collect::<BTreeMap<_, _>>().values().sum();
        let (ledgers, fixed) = ((MAX_OWNERS + 1) * (Activity::ALL.len() + 1), 200);
        assert!(
            (MAX_OPERATIONS + merged) * (registry::SERIES_PER_HISTOGRAM + 3) + ledgers + fixed
                <= MAX_SERIES
        );
    }
}
