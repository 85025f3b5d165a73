//! What `/metrics` shows: sums of what was observed, never scaled up, under a bounded set of labels.

pub mod families;
mod registry;
mod top_k;

use std::collections::BTreeMap;

pub use self::registry::{Registry, labels};
use self::{
    families::*,
    registry::{Family, Labels},
    top_k::TopK,
};
use crate::{
    machine::load::Load,
    model::{Activity, Context, Loss, Names, OTHER, Profile, Row, Section},
    report::{Time, cost, findings::Diagnosis},
};

/// How many names and roles have a ledger of their own, and how many operations a histogram.
const MAX_OWNERS: usize = 32;
const MAX_OPERATIONS: usize = 128;
/// Besides one for each CPU.
const MAX_SERIES: usize = 4500;
const _: () = assert!(
    (MAX_OPERATIONS + 7) * (registry::SERIES_PER_HISTOGRAM + 3) + (MAX_OWNERS + 1) * 9 + 200
        <= MAX_SERIES
);

/// Who, the family of its histogram with the label that names it, and its name.
type Operation = (Names, (Family, &'static str), String);

pub struct Metrics {
    pub registry: Registry,
    owners: TopK<Names>,
    operations: TopK<Operation>,
}

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

fn nobody() -> Names {
    Names { process: OTHER.to_owned(), ..Names::default() }
}

fn owner_labels(names: &Names) -> Labels {
    labels(&[("name", &names.process), ("role", names.role_name().unwrap_or_default())])
}

/// Those of its histogram, and those of its unfinished part.
fn operation_labels((names, (_, kind), name): &Operation) -> [Labels; 2] {
    [labels(&[(kind, name)]), labels(&[("kind", kind), ("operation", name)])]
        .map(|own| [owner_labels(names), own].concat())
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::default();
        [COVERED, WINDOWS, INCIDENTS]
            .into_iter()
            .for_each(|family| registry.add(family, Vec::new(), 0.0));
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
            .for_each(|family| self.registry.remove(family, |_| true));
    }

    pub fn set_findings(&mut self, diagnosis: &Diagnosis) {
        self.clear_findings();
        // A rule that could not be checked is not known to be clear.
        for id in Diagnosis::ids().filter(|id| !diagnosis.not_checked.contains_key(id)) {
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
        for (number, cpu) in
            window.cpus.iter().filter(|_| window.context.has(crate::model::collector::SOFTIRQS))
        {
            let mut cpu_ns = 0;
            for (operation, row) in
                cpu.rows.iter().filter(|(operation, _)| operation.section() == Section::Softirqs)
            {
                self.registry.add(
                    VECTORS,
                    labels(&[("vector", operation.label.name())]),
                    seconds(row.time_ns()),
                );
                cpu_ns += row.time_ns();
            }
            self.registry.add(SOFTIRQS, labels(&[("cpu", &number.to_string())]), seconds(cpu_ns));
        }
        self.add_ledgers(window);
        self.add_operations(window);
    }

    fn add_ledgers(&mut self, window: &Profile) {
        let groups = cost::by_name(window);
        let weights = groups.iter().map(|(names, group)| {
            (names.clone(), group.time.wall_ns() - group.time[Activity::Blocked])
        });
        for names in self.owners.update(weights) {
            self.registry.remove(LEDGER, |labels| {
                labels.split_last().is_some_and(|(_, owner)| owner == owner_labels(&names))
            });
        }
        for (names, group) in groups {
            let owner = owner_labels(&if self.owners.has(&names) { names } else { nobody() });
            for (line, ns) in Time::new(&group.time, &window.context).lines.named() {
                self.registry.add(
                    LEDGER,
                    [owner.clone(), labels(&[("line", line)])].concat(),
                    seconds(ns),
                );
            }
        }
    }

    fn add_operations(&mut self, window: &Profile) {
        let mut rows: BTreeMap<Operation, (Row, u64)> = BTreeMap::new();
        for (_, group) in window.groups.iter() {
            for (operation, row) in group.rows.iter() {
                let (family, name) = match operation.section() {
                    Section::Syscalls(_) => ((SYSCALLS, "syscall"), operation.label.name()),
                    Section::Faults => ((FAULTS, "fault"), operation.label.name()),
                    Section::Stalls => ((STALLS, "stall"), operation.label.name()),
                    Section::Waits => ((WAITS, "wait"), operation.label.name()),
                    // An address means nothing in the next process.
                    Section::Futexes => ((FUTEXES, "futex"), ""),
                    _ => continue,
                };
                let (sum, weight) =
                    rows.entry((group.names.clone(), family, name.to_owned())).or_default();
                sum.add(row);
                // Idle sleep counts for a little, so that a call that hangs finds a place.
                *weight += cost::of_row(operation, row, true).ns + row.time_ns() / 10_000;
            }
        }
        for operation in self
            .operations
            .update(rows.iter().map(|(operation, (_, weight))| (operation.clone(), *weight)))
        {
            let gone = operation_labels(&operation);
            for family in [operation.1.0, ERRORS, UNFINISHED, UNFINISHED_TIME] {
                self.registry.remove(family, |labels| gone.contains(labels));
            }
        }
        for (mut operation, (row, _)) in rows {
            let family = operation.1.0;
            if !self.operations.has(&operation) {
                operation.0 = nobody();
                if family == SYSCALLS || family == WAITS {
                    OTHER.clone_into(&mut operation.2);
                }
            }
            let [own, unfinished] = operation_labels(&operation);
            if family == SYSCALLS {
                self.registry.add(ERRORS, own.clone(), row.errors.values().sum::<u64>() as f64);
            }
            self.registry.observe(family, own, &row.latency);
            self.registry.add(UNFINISHED, unfinished.clone(), row.unfinished.count as f64);
            self.registry.add(UNFINISHED_TIME, unfinished, seconds(row.unfinished.time_ns));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Abi, GroupId, Histogram};

    fn window(names: impl Iterator<Item = (String, u64)>) -> Profile {
        let mut window = Profile::new(std::time::UNIX_EPOCH, Context::default());
        for (name, ns) in names {
            let (id, names) =
                (GroupId::Name(name.clone()), Names { process: name, ..Names::default() });
            let read = Section::Syscalls(Abi::Native).key("read");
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
    fn every_metric_is_in_the_manual() {
        let manual = include_str!("../../../../docs/metrics.md");
        ALL.iter().for_each(|(name, _)| assert!(manual.contains(&format!("`{name}`")), "{name}"));
    }
}
