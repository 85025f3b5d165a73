//! The Prometheus metrics that `watch` serves.
//!
//! This file adds up the tracing windows, whose counts are never scaled up, and [`sampled`] the thread samples.
//! Only the busiest processes, operations and queries get series of their own, so the number of series is bounded.

pub mod definitions;
mod operation;
mod queries;
mod registry;
mod sampled;
mod set;
mod top_k;

use std::collections::BTreeMap;

use self::{
    definitions::*,
    operation::{Operation, owner_labels},
    sampled::Sampled,
    top_k::TopK,
};
pub use self::{
    registry::{Registry, labels},
    set::MetricSet,
};
use super::recent::{Recent, Verdicts};
use crate::{
    machine::load::Load,
    model::{
        self, Activity, Context, Loss, Names, OTHER, Profile, Row,
        family::{Accounting, Detail},
    },
    query::{Query, cost::Costs, idle::Judge},
};

pub struct Metrics {
    pub registry: Registry,
    set: MetricSet,
    owners: TopK<Names>,
    operations: TopK<Operation>,
    cpus: TopK<u32>,
    sampled: Sampled,
}

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

impl Metrics {
    pub fn new(set: MetricSet) -> Self {
        let (mut registry, limits) = (Registry::new(set == MetricSet::Lean), set.limits());
        [COVERED, WINDOWS, INCIDENTS, SAMPLED]
            .into_iter()
            .for_each(|metric| registry.add(metric, Vec::new(), 0.0));
        Loss::ALL
            .iter()
            .for_each(|loss| registry.add(LOST, labels(&[("reason", &loss.name())]), 0.0));
        Self {
            registry,
            set,
            owners: TopK::new(limits.owners),
            operations: TopK::new(limits.operations),
            cpus: TopK::new(limits.cpus),
            sampled: Sampled::new(&limits),
        }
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

    /// Replaces the findings. A diagnosis rule that could not be checked gets no Prometheus series, since 0 would
    /// claim that its problem is absent.
    pub fn set_findings(&mut self, verdicts: &Verdicts) {
        [FINDINGS, FINDING_COSTS]
            .into_iter()
            .for_each(|metric| self.registry.remove(metric, |_| true));
        for (id, share) in verdicts {
            self.registry.set(FINDINGS, labels(&[("id", id)]), share.is_some().into());
            self.registry.set(FINDING_COSTS, labels(&[("id", id)]), share.unwrap_or(0.0));
        }
    }

    /// Adds the thread samples that are new since the previous call.
    pub fn add_samples(&mut self, recent: &Recent) {
        self.sampled.update(recent, &mut self.registry);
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
        let cpus = Vec::from_iter(Query::cpus(window).list(&model::families::SOFTIRQS).by_cpu());
        let weights = cpus.iter().map(|(number, _, cpu)| (*number, cpu.sum(Row::time_ns)));
        for number in self.cpus.update(weights) {
            let gone = labels(&[("cpu", &number.to_string())]);
            self.registry.remove(SOFTIRQS, |labels| *labels == gone);
        }
        for (number, _, cpu) in cpus {
            let label = if self.cpus.has(&number) { number.to_string() } else { OTHER.to_owned() };
            for (key, row) in cpu.rows() {
                self.registry.add(
                    VECTORS,
                    labels(&[("vector", key.label.name())]),
                    seconds(row.time_ns()),
                );
            }
            self.registry.add(SOFTIRQS, labels(&[("cpu", &label)]), seconds(cpu.sum(Row::time_ns)));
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
                let Some(operation) = Operation::new(&names, key, self.set) else { continue };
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
            .filter(|(operation, (family, ..))| {
                (*operation).clone().merged(family.label_type) != **operation
            })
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
            let (is_full, is_wait) =
                (self.set == MetricSet::Full, family.accounting == Accounting::Reasons);
            if is_full && family.has(Detail::Errors) {
                self.registry.add(ERRORS, own.clone(), row.failures() as f64);
            }
            if is_wait && cost_ns != 0 {
                self.registry.add(WAITS, own.clone(), seconds(cost_ns));
            }
            if is_full || !is_wait {
                self.registry.observe(operation.histogram, own, &row.latency);
            }
            if is_full {
                self.registry.add(UNFINISHED, unfinished.clone(), row.unfinished.count as f64);
            }
            self.registry.add(UNFINISHED_TIME, unfinished, seconds(row.unfinished.time_ns));
        }
    }
}

#[cfg(test)]
mod tests;
