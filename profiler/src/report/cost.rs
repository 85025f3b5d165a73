//! What of a process's time is a cost, and what is only waiting for work.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::profile::{Activity, Group, Names, Operation, Profile, Row, Section};

/// Asleep in these, a thread waits for a lock, unless it sleeps longer than [`LONGEST_LOCK_WAIT_NS`] on
/// average: threads wait for work and for each other's end in the same way.
const LOCKS: [&str; 8] =
    ["futex", "futex_time64", "futex_wait", "futex_waitv", "semop", "semtimedop", "flock", "fcntl"];
const LONGEST_LOCK_WAIT_NS: u64 = 100_000_000;
/// Where sleep was not followed, only a call's name can say that it is idle.
const WAITS_FOR_WORK: [&str; 11] = [
    "poll",
    "select",
    "sleep",
    "pause",
    "wait",
    "accept",
    "sigsuspend",
    "getevents",
    "restart_syscall",
    "recv",
    "futex",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Syscall,
    Fault,
    /// It lies inside faults and syscalls.
    Stall,
    Entry,
    Irq,
    KernelOther,
    Runqueue,
    User,
}

/// The sum of one kind of cost in the processes that share a name and a role.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub ns: u64,
    /// The finished operations and their time, if it is made of operations.
    pub count: u64,
    pub finished_ns: u64,
    /// The standard deviation of their latencies, over the mean.
    pub spread: f64,
}

pub type Costs = BTreeMap<(Names, Kind, String), Cost>;

/// The groups, summed by the name and the role of their processes.
pub fn by_name(profile: &Profile) -> BTreeMap<Names, Group> {
    let mut sums: BTreeMap<Names, Group> = BTreeMap::new();
    for (_, group) in profile.groups.iter() {
        sums.entry(Names { thread: None, ..group.names.clone() }).or_default().add(group);
    }
    sums
}

/// A row's time on a CPU, in uninterruptible sleep, and waiting for a lock. The run queue has its own line.
pub fn of_row(operation: &Operation, row: &Row, is_split: bool) -> Cost {
    let (count, name) = (row.latency.count(), &*operation.name);
    let is_syscall = matches!(operation.section, Section::Syscalls(_));
    let is_lock =
        LOCKS.contains(&name) && row.blocked_ns < LONGEST_LOCK_WAIT_NS.saturating_mul(count);
    let finished_ns = match is_split {
        false if is_syscall && WAITS_FOR_WORK.iter().any(|part| name.contains(part)) => 0,
        false => row.latency.total_ns,
        true if is_syscall && !is_lock => row.on_cpu_ns() + row.uninterruptible_ns,
        true => row.on_cpu_ns() + row.blocked_ns,
    };
    // A call that never ends is idle only if it could be.
    let is_hung = !is_syscall || name.contains("sync");
    let ns = finished_ns + if is_hung { row.unfinished.time_ns } else { 0 };
    Cost { ns, count, finished_ns, spread: row.latency.relative_deviation() }
}

/// `has` says which collectors to go by.
pub fn all(profile: &Profile, has: impl Fn(&str) -> bool) -> Costs {
    use crate::profile::collector::*;
    let mut costs = Costs::new();
    for (names, group) in by_name(profile) {
        let mut add =
            |kind, name: &str, cost| costs.insert((names.clone(), kind, name.to_owned()), cost);
        for (operation, row) in group.rows.iter() {
            let (kind, collector, name) = match operation.section {
                Section::Syscalls(crate::profile::Abi::Compat) => {
                    (Kind::Syscall, SYSCALLS, format!("{} (32-bit)", operation.name))
                }
                Section::Syscalls(_) => (Kind::Syscall, SYSCALLS, operation.name.to_string()),
                Section::Faults => (Kind::Fault, FAULTS, format!("{} faults", operation.name)),
                Section::Stalls => (Kind::Stall, STALLS, operation.name.to_string()),
                _ => continue,
            };
            if has(collector) {
                add(kind, &name, of_row(operation, row, has(SCHEDULER)));
            }
        }
        if !has(TIME) {
            continue;
        }
        let (time, line) = (&group.time, |ns| Cost { ns, ..Cost::default() });
        let entry_ns = time[Activity::Entry];
        add(
            Kind::Entry,
            "kernel entry",
            Cost { count: time.crossings, finished_ns: entry_ns, ..line(entry_ns) },
        );
        add(Kind::Irq, "interrupts", line(time[Activity::Irq]));
        add(
            Kind::KernelOther,
            "other kernel time",
            line(time[Activity::KernelOther] - time.probes_ns),
        );
        add(Kind::Runqueue, "run queue", line(time[Activity::RunQueue]));
        add(Kind::User, "user", line(time[Activity::User]));
    }
    costs
}
