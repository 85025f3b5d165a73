//! What of a process's time is a cost, and what is only waiting for work.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{Activity, Group, Key, Names, Profile, Row, Section};

/// Asleep in these, a thread waits for a lock. But it waits for work, or for another's end, in the same
/// way, and a sleep of over [`LONGEST_LOCK_WAIT_NS`] is taken for that.
const LOCKS: [&str; 6] =
    ["futex", "futex_time64", "futex_wait", "futex_waitv", "semop", "semtimedop"];
const LONGEST_LOCK_WAIT_NS: u64 = 1_000_000_000;
const FILE_LOCKS: [&str; 2] = ["flock", "fcntl"];
/// These cannot wait for work, so one that does not end is hung.
const NEVER_IDLE: [&str; 6] = ["sync", "pread", "pwrite", "fallocate", "truncate", "unlink"];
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
    /// If it is made of operations.
    pub count: u64,
    /// The part in uninterruptible sleep.
    pub held_ns: u64,
    /// The standard deviation of their latencies, over the mean.
    pub spread: f64,
}

pub type Costs = BTreeMap<(Names, Kind, String), Cost>;

/// The groups, summed by the name and the role of their processes.
pub fn by_name(profile: &Profile) -> BTreeMap<Names, Group> {
    sum_by(profile, true)
}

fn sum_by(profile: &Profile, with_roles: bool) -> BTreeMap<Names, Group> {
    let mut sums: BTreeMap<Names, Group> = BTreeMap::new();
    for (_, group) in profile.groups.iter().filter(|(_, group)| !group.is_empty()) {
        sums.entry(Names {
            process: group.names.process.clone(),
            thread: None,
            role: group.names.role.clone().filter(|_| with_roles),
        })
        .or_default()
        .add(group);
    }
    sums
}

/// Whether a futex's waits are as short as those for a lock.
pub fn is_brief(row: &Row) -> bool {
    row.blocked_ns / row.latency.count().max(1) < LONGEST_LOCK_WAIT_NS / 10
}

/// A row's time on a CPU, in uninterruptible sleep, and waiting for a lock. The run queue has its own line.
pub fn of_row(operation: &Key, row: &Row, is_split: bool) -> Cost {
    let (name, is_syscall) =
        (operation.label.name(), matches!(operation.section(), Section::Syscalls(_)));
    let long = row.latency.values().filter(|&(ns, _)| ns > LONGEST_LOCK_WAIT_NS);
    // A bucket's values can be a 32nd above the one that stands for it.
    let long_ns = long.fold(0_u64, |sum, (ns, count)| {
        sum.saturating_add((ns.saturating_add(ns / 32)).saturating_mul(count))
    });
    let finished_ns = match is_split {
        false if is_syscall && WAITS_FOR_WORK.iter().any(|part| name.contains(part)) => 0,
        false => row.latency.total_ns,
        true if !is_syscall || FILE_LOCKS.contains(&name) => row.on_cpu_ns() + row.blocked_ns,
        true if LOCKS.contains(&name) => row.on_cpu_ns() + row.blocked_ns.saturating_sub(long_ns),
        true => row.on_cpu_ns() + row.uninterruptible_ns,
    };
    let can_hang = !is_syscall || NEVER_IDLE.iter().any(|part| name.contains(part));
    let hung = if can_hang { row.unfinished } else { Default::default() };
    Cost {
        ns: finished_ns + hung.time_ns,
        count: row.latency.count() + hung.count,
        held_ns: row.uninterruptible_ns,
        spread: row.latency.relative_deviation(),
    }
}

/// `has` says which collectors to go by.
pub fn all(profile: &Profile, has: impl Fn(&str) -> bool) -> Costs {
    use crate::model::collector::*;
    let mut costs = Costs::new();
    for (names, group) in sum_by(profile, has(POSTGRES)) {
        let mut add =
            |kind, name: &str, cost| costs.insert((names.clone(), kind, name.to_owned()), cost);
        for (operation, row) in group.rows.iter() {
            let (kind, collector, name) = match operation.section() {
                Section::Syscalls(crate::model::Abi::Compat) => {
                    (Kind::Syscall, SYSCALLS, format!("{} (32-bit)", operation.label.name()))
                }
                Section::Syscalls(_) => (Kind::Syscall, SYSCALLS, operation.label.to_string()),
                Section::Faults => {
                    (Kind::Fault, FAULTS, format!("{} faults", operation.label.name()))
                }
                Section::Stalls => (Kind::Stall, STALLS, operation.label.to_string()),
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
        add(Kind::Entry, "kernel entry", Cost { count: time.crossings, ..line(entry_ns) });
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
