//! The totals that every diagnosis rule measures against, and the arithmetic that the rules share.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::{
    load::Load,
    rule::Found,
    server::{LockWait, Server, server_of},
    time::{self, Owners, Piece, SameStatements, Time},
};
use crate::{
    model::{
        Activity, Label, Ledger, Names, Profile, Row, Value, counter, families,
        samples::{Audience, Statement},
        setting,
    },
    query::{
        Query, idle,
        samples::{Persistence, SampleQuery, blockers::Blocker, labels::Labels},
    },
    words,
};

/// Who reads a diagnosis.
#[derive(Clone, Copy)]
pub struct Reader<'r> {
    pub audience: Audience,
    /// Whether the profile was captured a moment ago, so that its PIDs still name the same processes.
    pub is_live: bool,
    /// Says what to do about a root blocker, which depends on whether its PID is still valid.
    pub advice: &'r dyn Fn(&Blocker, &SampleQuery) -> Option<Advice>,
}

/// What to do about a root blocker.
#[derive(Serialize)]
pub struct Advice {
    /// The statement that releases what the root holds, or `None` if no statement should be run.
    pub statement: Option<String>,
    /// The statement's risk, or what to do instead.
    pub remark: String,
}

/// Someone who held others up without a break for long.
pub struct Root<'a> {
    pub blocker: Blocker<'a>,
    pub advice: Option<Advice>,
}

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
    pub load: Load,
    /// The lasting roots, the costliest first.
    pub roots: Vec<Root<'a>>,
    pub labels: Labels<'a>,
    pub owners: Owners,
    same: SameStatements,
    pub(super) pieces: Vec<Piece<'a>>,
    /// The time in the run queue that the targets cause themselves.
    own_queue_ns: u64,
}

impl<'a> Facts<'a> {
    pub fn new(profile: &'a Profile, servers: Vec<&'static dyn Server>, reader: Reader) -> Self {
        let threads = Query::threads(profile);
        let mut locks =
            futex_waits(&threads.owned_by(|names| server_of(&servers, names).is_none()));
        locks.extend(servers.iter().flat_map(|server| server.lock_waits(&threads)));
        locks.sort_by_cached_key(|lock| (Reverse(lock.blocked_ns), lock.title.clone()));
        let (ledger, owners) = (threads.ledger(), Owners::new(profile));
        let same = SameStatements::new(&profile.samples);
        let pieces = time::pieces(&threads, &owners, &same, &servers);
        let time = Time::new(&pieces);
        let (load, busy_ns) = (Load::new(&threads, &ledger, &owners, &time), time.ns());
        let samples = SampleQuery::new(&profile.samples);
        let lasting = samples
            .blockers()
            .into_iter()
            .filter(|root| root.course.persistence != Persistence::Brief);
        let roots = lasting
            .map(|blocker| Root { advice: (reader.advice)(&blocker, &samples), blocker })
            .collect();
        let labels = Labels { samples: &profile.samples, audience: reader.audience };
        let cpu_ns = ledger.cpu_ns();
        let mut this = Self {
            profile,
            threads,
            cpu_ns,
            ledger,
            busy_ns,
            locks,
            servers,
            load,
            roots,
            labels,
            owners,
            same,
            pieces,
            own_queue_ns: 0,
        };
        let unthrottled_ns = ledger[Activity::RunQueue] - this.throttled_ns();
        this.own_queue_ns =
            this.time().only(|piece| this.is_queued_behind_targets(piece)).ns().min(unthrottled_ns);
        this
    }

    /// All time that is not idle.
    pub fn time(&self) -> Time<'_> {
        Time::new(&self.pieces)
    }

    /// The time that a rule's result explains.
    pub fn claims(&self, found: &Found) -> Time<'_> {
        Time::at(&self.pieces, found.claims.clone())
    }

    /// Some time without what any healthy server spends under such a load.
    pub fn unusual<'t>(&'t self, time: &Time<'t>) -> Time<'t> {
        self.servers.iter().fold(time.clone(), |rest, server| {
            rest.without(&server.ordinary(&self.threads, &self.time()))
        })
    }

    /// The time that is not idle, without the run queue. Shares of it do not shrink as the CPUs fill up.
    pub fn unqueued_ns(&self) -> u64 {
        self.busy_ns.saturating_sub(self.ledger[Activity::RunQueue])
    }

    /// What some time costs: its sleep, its time on a CPU, and the waits for a CPU that this causes.
    pub fn cost_of(&self, time: &Time) -> u64 {
        self.with_queueing(time.on_cpu().ns()) + time.only(Piece::is_asleep).ns()
    }

    /// Whether a piece is a wait for a CPU that a process other than the targets had.
    pub fn is_behind_neighbour(&self, piece: &Piece) -> bool {
        piece.is_queued()
            && !piece.is_throttled()
            && piece.root().is_some_and(|root| self.owners.of(&root.actor).is_none())
    }

    pub fn is_queued_behind_targets(&self, piece: &Piece) -> bool {
        piece.is_queued() && !piece.is_throttled() && !self.is_behind_neighbour(piece)
    }

    /// The part of the time in the run queue that was a wait for a cgroup's CPU quota.
    pub fn throttled_ns(&self) -> u64 {
        let [periods, throttled, throttled_ns] =
            [counter::PERIODS, counter::THROTTLED_PERIODS, counter::THROTTLED_NS]
                .map(|name| self.profile.counter(name));
        // The kernel's throttled time counts each CPU once, however many threads wait on it, so it is too low
        // when most periods are throttled.
        let waited_ns = self.ledger[Activity::RunQueue];
        if reaches(throttled, 50, periods) { waited_ns } else { waited_ns.min(throttled_ns) }
    }

    /// The statement under which the pieces have the time of a sampled one.
    pub fn same_statement(&self, sampled: Statement) -> Statement {
        self.same.get(sampled)
    }

    /// How many requests a statement answered, if that can be counted.
    pub fn calls(&self, statement: Statement) -> Option<u64> {
        self.servers.iter().find_map(|server| server.calls(&self.threads, statement))
    }

    /// Whether there are at least `rate` of some events in each second of the capture.
    pub fn is_frequent(&self, count: u64, rate: u64) -> bool {
        count != 0
            && u128::from(count) * 1_000_000_000
                >= u128::from(rate) * u128::from(self.profile.duration_ns)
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
        cpu_ns + scaled(self.own_queue_ns, cpu_ns, self.cpu_ns)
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
        let machine = self.setting(setting::MEMORY).and_then(Value::bytes);
        machine.into_iter().chain(self.memory_limit().map(|(bytes, _)| bytes)).min()
    }

    /// The tightest memory limit of the targets' cgroup in bytes, with the name of its file.
    pub fn memory_limit(&self) -> Option<(u64, &'static str)> {
        let limit = |name: &'static str| {
            Some((self.setting(name)?.bytes()?, name.trim_start_matches("cgroup.")))
        };
        [setting::MEMORY_LIMIT_V1, "cgroup.memory.high", "cgroup.memory.max"]
            .into_iter()
            .filter_map(limit)
            .min()
    }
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
