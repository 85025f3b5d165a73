//! Separates costs from idle time. A cost is time on a CPU, or waiting for anything except more work.
//!
//! Diffs, the timeline and the choice of Prometheus series to export all rank by this non-idle time.

use std::{cmp::Ordering, collections::BTreeMap};

use serde::{Serialize, Serializer};

use super::selection::Query;
use crate::model::{
    Activity, Family, Key, Names, Partial, Profile, Row, collector,
    family::{Accounting, Owner, Sleep},
};

/// The longest sleep on a futex or a semaphore that counts as a wait for a lock. Threads wait for work
/// in the same syscalls, and a longer sleep is assumed to be such a wait.
const LONGEST_LOCK_WAIT_NS: u64 = 1_000_000_000;

/// The categories of thread time that count as costs as a whole. Syscalls and faults are instead
/// counted operation by operation.
const LINES: [Activity; 5] =
    [Activity::Entry, Activity::Irq, Activity::KernelOther, Activity::RunQueue, Activity::User];

/// What a cost (an amount of non-idle time) was spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Operations that are accounted for in this way and have this noun, such as "syscall".
    Operations(Accounting, &'static str),
    /// A whole category of thread time, such as user time.
    Line(Activity),
}

impl Kind {
    pub const fn of(family: &Family) -> Self {
        Self::Operations(family.accounting, family.label_name)
    }

    /// The name of this kind of cost in JSON.
    fn name(self) -> &'static str {
        match self {
            Self::Operations(_, name) => name,
            Self::Line(activity) => activity.name(),
        }
    }

    /// Whether this time lies inside other counted time, as a stall does in a fault, so totals must omit it.
    pub fn is_nested(self) -> bool {
        matches!(self, Self::Operations(Accounting::Nested, _))
    }
}

/// Operations sort before whole categories of thread time, which sort by name.
impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        let place = |kind: Self| match kind {
            Self::Operations(accounting, name) => (false, Some(accounting), name),
            Self::Line(activity) => (true, None, activity.name()),
        };
        place(*self).cmp(&place(*other))
    }
}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Identifies one use of non-idle time, such as a syscall, in the processes that share a name and a role.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    pub names: Names,
    pub kind: Kind,
    /// The title of the operation or the category of thread time, such as "minor faults".
    pub title: String,
}

impl Item {
    pub fn of_row(names: &Names, key: &Key) -> Self {
        Self { names: names.clone(), kind: Kind::of(key.family), title: key.full_title() }
    }

    fn of_line(names: &Names, line: Activity) -> Self {
        Self { names: names.clone(), kind: Kind::Line(line), title: line.title().to_owned() }
    }
}

/// The non-idle time spent on one operation or in one category of thread time.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub ns: u64,
    /// The number of operations, or zero for a category of time that has none, such as user time.
    pub count: u64,
    /// The part of the time that was uninterruptible sleep.
    pub uninterruptible_ns: u64,
    /// The standard deviation of the operations' latencies, divided by their mean.
    pub spread: f64,
}

pub type Costs = BTreeMap<Item, Cost>;

/// Whether the waits on a futex are, on average, as short as waits for a lock.
pub fn is_brief(row: &Row) -> bool {
    row.blocked_ns / row.latency.count().max(1) < LONGEST_LOCK_WAIT_NS / 10
}

/// The non-idle time of one operation. Time in the run queue is left out, because it is counted as a category
/// of its own. `is_split` says whether context switches were traced, so that sleep was measured.
pub fn of_row(key: &Key, row: &Row, is_split: bool) -> Cost {
    let idleness = (key.family.idleness)(key.label.name());
    let finished_ns = match (is_split, idleness.sleep) {
        (false, _) if idleness.is_usually_idle => 0,
        (false, _) => row.latency.total_ns,
        (true, Sleep::Cost) => row.on_cpu_ns() + row.blocked_ns,
        (true, Sleep::CostIfShort) => {
            row.on_cpu_ns() + row.blocked_ns.saturating_sub(long_waits_ns(row))
        }
        (true, Sleep::CostIfUninterruptible) => row.on_cpu_ns() + row.uninterruptible_ns,
    };
    let hung = if idleness.can_hang { row.unfinished } else { Partial::default() };
    Cost {
        ns: finished_ns + hung.time_ns,
        count: row.latency.count() + hung.count,
        uninterruptible_ns: row.uninterruptible_ns,
        spread: row.latency.relative_deviation(),
    }
}

/// An upper bound on the time of those waits that were too long to be waits for a lock.
fn long_waits_ns(row: &Row) -> u64 {
    let long = row.latency.values().filter(|&(ns, _)| ns > LONGEST_LOCK_WAIT_NS);
    // A value can lie 1/32 above the middle of its bucket.
    long.fold(0, |sum, (ns, count)| {
        sum.saturating_add(ns.saturating_add(ns / 32).saturating_mul(count))
    })
}

/// Whether a family of operations counts as a cost of its own, and not as another view of time that is
/// counted elsewhere.
pub fn is_cost(family: &Family) -> bool {
    match family.accounting {
        // Per-CPU interrupts are left out, because each traced thread's time already has a category for them.
        Accounting::Line(_) => family.owner == Owner::Thread,
        Accounting::Nested => true,
        Accounting::Repeated | Accounting::Enriched => false,
    }
}

/// All non-idle time in a profile, itemised, from only the collectors whose names `uses` accepts.
pub fn all(profile: &Profile, uses: impl Fn(&str) -> bool) -> Costs {
    let (mut costs, is_split) = (Costs::new(), uses(collector::SCHEDULER));
    for (names, query) in
        Query::all(profile).matching(|key| is_cost(key.family)).by_name_with(&uses)
    {
        for (key, row) in query.by_key().iter().filter(|(key, _)| uses(key.family.collector)) {
            costs.insert(Item::of_row(&names, key), of_row(key, row, is_split));
        }
        let ledger = query.ledger();
        for line in LINES.into_iter().filter(|_| uses(collector::TIME)) {
            let count = if line == Activity::Entry { ledger.crossings } else { 0 };
            let probes_ns = if line == Activity::KernelOther { ledger.probes_ns } else { 0 };
            let cost = Cost { ns: ledger[line] - probes_ns, count, ..Cost::default() };
            costs.insert(Item::of_line(&names, line), cost);
        }
    }
    costs
}
