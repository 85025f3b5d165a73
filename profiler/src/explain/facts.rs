//! The totals that every diagnosis rule measures against, and the arithmetic that the rules share.

use std::{cmp::Reverse, collections::BTreeMap};

use super::server::{LockWait, Server};
use crate::{
    model::{Activity, Label, Ledger, Names, Profile, Row, Value, families, setting},
    query::{Query, cost::Costs, idle},
    words,
};

/// A profile, with the totals that are computed once for all diagnosis rules.
pub struct Facts<'a> {
    pub profile: &'a Profile,
    /// Selects all traced threads.
    pub threads: Query<'a>,
    /// The total time of all traced threads in each category, such as user or blocked.
    pub ledger: Ledger,
    /// The traced threads' time on a CPU.
    pub cpu_ns: u64,
    /// The traced threads' time on a CPU or in any wait that is not idle.
    pub busy_ns: u64,
    /// The waits for each lock, with the longest total first.
    pub locks: Vec<LockWait>,
    /// The server applications, such as PostgreSQL, that the diagnosis has special knowledge of.
    pub servers: Vec<&'static dyn Server>,
}

impl<'a> Facts<'a> {
    pub fn new(profile: &'a Profile, servers: Vec<&'static dyn Server>) -> Self {
        let threads = Query::threads(profile);
        let mut locks =
            futex_waits(&threads.owned_by(|names| server_of(&servers, names).is_none()));
        locks.extend(servers.iter().flat_map(|server| server.lock_waits(&threads)));
        locks.sort_by_cached_key(|lock| (Reverse(lock.blocked_ns), lock.title.clone()));
        let costs = Costs::of(&threads);
        let busy_ns = costs.busy_ns() + costs.in_progress_ns(profile.duration_ns);
        let ledger = threads.ledger();
        Self { profile, threads, cpu_ns: ledger.cpu_ns(), ledger, busy_ns, locks, servers }
    }

    /// The server application, such as PostgreSQL, that a process was recognised as a part of, if any.
    pub fn server_of(&self, names: &Names) -> Option<&'static dyn Server> {
        server_of(&self.servers, names)
    }

    /// The sum of all threads' memory stalls of one kind, such as "reclaim".
    pub fn stalls(&self, name: &str) -> Row {
        self.threads.list(&families::STALLS).named(&[name]).total()
    }

    /// The CPU time of some syscalls, including the cost of entering the kernel for each.
    pub fn with_entry(&self, calls: &Row) -> u64 {
        let entry_ns = calls.latency.count().saturating_mul(self.profile.context.prices.entry_ns);
        calls.on_cpu_ns().saturating_add(entry_ns).min(self.cpu_ns)
    }

    /// Adds to some CPU time its share of the run queue waits, because using a CPU makes others wait for one.
    pub fn with_queueing(&self, cpu_ns: u64) -> u64 {
        cpu_ns + scaled(self.ledger[Activity::RunQueue], cpu_ns, self.cpu_ns)
    }

    /// Formats a count as a rate per second of the capture.
    pub fn rate(&self, count: u64) -> String {
        words::per_second(count, self.profile.duration_ns)
    }

    pub fn setting(&self, name: &str) -> Option<&'a Value> {
        self.profile.context.setting(name)
    }

    /// The memory that the traced processes can use: the machine's, or less if their cgroup has a limit.
    pub fn usable_memory_bytes(&self) -> Option<u64> {
        let limits =
            [setting::MEMORY, setting::MEMORY_LIMIT_V1, "cgroup.memory.high", "cgroup.memory.max"];
        limits.into_iter().filter_map(|name| self.setting(name)?.bytes()).min()
    }
}

fn server_of(servers: &[&'static dyn Server], names: &Names) -> Option<&'static dyn Server> {
    servers.iter().copied().find(|server| names.has_role_from(server.collector()))
}

/// The futexes that look like locks. A futex whose waits are long, or mostly time out, is waited on for work.
fn futex_waits(threads: &Query) -> Vec<LockWait> {
    let mut sums: BTreeMap<_, u64> = BTreeMap::new();
    for process in threads.list(&families::FUTEXES).processes() {
        for (key, row) in process.query.rows() {
            if let ns @ 1.. = idle::lock_sleep_ns(row) {
                let names = &process.group.names;
                // An address means nothing if the process is unknown.
                let address =
                    Some(&key.label).filter(|label| **label != Label::OTHER && !names.is_other());
                *sums.entry((&names.process, address)).or_default() += ns;
            }
        }
    }
    let title = |process: &String, address: Option<&Label>| {
        let process = words::processes(&Names { process: process.clone(), ..Names::default() });
        match address {
            Some(address) => format!("futex {address} in {process}"),
            None => format!("various futexes in {process}"),
        }
    };
    let wait = |((process, address), blocked_ns): ((&String, _), _)| LockWait {
        title: title(process, address),
        blocked_ns,
        process: Some(process.clone()),
        is_part_of_commit: false,
    };
    sums.into_iter().map(wait).collect()
}

/// The sum of the named syscalls in some threads.
pub fn syscalls(threads: &Query, names: &[&str]) -> Row {
    threads.list(&families::SYSCALLS).named(names).total()
}

/// The time that some threads spent on a CPU, waiting for one, or asleep for a disk.
pub fn active_ns(threads: &Query) -> u64 {
    let ledger = threads.ledger();
    let disk_ns = threads.list(&families::SYSCALLS).sum(|row| row.uninterruptible_ns)
        + threads.list(&families::FAULTS).sum(|row| row.blocked_ns);
    ledger.cpu_ns() + ledger[Activity::RunQueue] + disk_ns
}

/// An operation's time without its time in the run queue, which the operation itself did not cause.
pub fn own_ns(row: &Row) -> u64 {
    row.time_ns().saturating_sub(row.runqueue_ns)
}

/// The mean latency of the finished operations, without their time in the run queue.
pub fn mean_ns(row: &Row) -> u64 {
    row.latency.total_ns.saturating_sub(row.runqueue_ns) / row.latency.count().max(1)
}

/// The time that operations spent blocked, assuming that the unfinished ones were blocked throughout.
pub fn asleep_ns(row: &Row) -> u64 {
    row.blocked_ns + row.unfinished.time_ns
}

/// Whether `part` is above zero and at least `percent` percent of `whole`.
pub fn reaches(part: u64, percent: u64, whole: u64) -> bool {
    part != 0 && u128::from(part) * 100 >= u128::from(whole) * u128::from(percent)
}

/// Multiplies `amount` by the fraction `part / whole`, which is capped at 1.
pub fn scaled(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part.min(whole)) / u128::from(whole.max(1))) as u64
}
