//! The sums that the rules judge.

use std::collections::BTreeMap;

use crate::{
    model::{Activity, Group, Names, Profile, Row, Section},
    report::{SYSCALLS, cost, postgres, words},
};

pub const CLIENT: &str = "client backend";

pub struct Facts<'a> {
    pub profile: &'a Profile,
    /// By name and role, and all together.
    pub groups: BTreeMap<Names, Group>,
    pub all: Group,
    /// On a CPU; and that, with every wait that is not idle.
    pub cpu_ns: u64,
    pub busy_ns: u64,
    /// The time blocked on each lock, the longest first.
    pub locks: Vec<(String, u64)>,
}

pub fn on_cpu_ns(group: &Group) -> u64 {
    group.time[Activity::User] + group.time.system_ns()
}

/// Its time without that in the run queue, which is no fault of its own.
pub fn own_ns(row: &Row) -> u64 {
    row.time_ns().saturating_sub(row.runqueue_ns)
}

pub fn mean_ns(row: &Row) -> u64 {
    row.latency.total_ns.saturating_sub(row.runqueue_ns) / row.latency.count().max(1)
}

/// Whether a part is at least this many hundredths of a whole.
pub fn reaches(part: u64, percent: u64, whole: u64) -> bool {
    part != 0 && u128::from(part) * 100 >= u128::from(whole) * u128::from(percent)
}

/// `amount` times `part` over `whole`.
pub fn scaled(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part.min(whole)) / u128::from(whole.max(1))) as u64
}

/// The sum of a group's rows that pass.
pub fn rows(group: &Group, passes: impl Fn(Section, &str) -> bool) -> Row {
    let mut sum = Row::default();
    group
        .rows
        .iter()
        .filter(|(operation, _)| passes(operation.section(), operation.label.name()))
        .for_each(|(_, row)| sum.add(row));
    sum
}

/// The sum of the wait events whose names start so.
pub fn waits(group: &Group, starts: &[&str]) -> Row {
    rows(group, |section, name| {
        section == Section::Waits && starts.iter().any(|start| postgres::starts_with(name, start))
    })
}

pub fn syscalls(group: &Group, names: &[&str]) -> Row {
    rows(group, |section, name| SYSCALLS(section) && names.contains(&name))
}

/// On a CPU, waiting for one, and asleep for a disk.
pub fn active_ns(group: &Group) -> u64 {
    let held_ns = rows(group, |section, _| SYSCALLS(section)).uninterruptible_ns
        + rows(group, |section, _| section == Section::Faults).blocked_ns;
    on_cpu_ns(group) + group.time[Activity::RunQueue] + held_ns
}

pub fn asleep_ns(row: &Row) -> u64 {
    row.blocked_ns + row.unfinished.time_ns
}

/// A server names its own. Elsewhere, a futex that is waited on for long, or until a timeout, is idle.
fn locks(profile: &Profile) -> Vec<(String, u64)> {
    let mut sums: BTreeMap<String, u64> = BTreeMap::new();
    for (_, Group { names, rows, .. }) in profile.groups.iter() {
        for (operation, row) in rows.iter() {
            let is_brief = cost::is_brief(row) && row.timeouts() < row.latency.count() / 2;
            match (operation.section(), &names.role) {
                (Section::Waits, _) if postgres::is_lock(operation.label.name()) => {
                    *sums.entry(operation.label.to_string()).or_default() += asleep_ns(row)
                }
                (Section::Futexes, None) if is_brief => {
                    *sums
                        .entry(format!("futex {} in {}", operation.label, names.process))
                        .or_default() += row.blocked_ns;
                }
                _ => {}
            }
        }
    }
    let mut locks: Vec<_> = sums.into_iter().collect();
    locks.sort_by_key(|lock| std::cmp::Reverse(lock.1));
    locks
}

impl<'a> Facts<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (groups, locks, mut all) = (cost::by_name(profile), locks(profile), Group::default());
        groups.values().for_each(|group| all.add(group));
        // These sleep interruptibly, while another process or the kernel does the work.
        let delegated_ns = asleep_ns(&waits(&all, &["IO:Aio", "IPC:SyncRep", "IPC:BufferIO"]));
        let hung_ns = syscalls(&all, &["fsync", "fdatasync"]).unfinished.time_ns
            + waits(&all, &["IO:BufFile"]).unfinished.time_ns;
        let busy_ns =
            active_ns(&all) + locks.iter().map(|lock| lock.1).sum::<u64>() + delegated_ns + hung_ns;
        Self { profile, cpu_ns: on_cpu_ns(&all), busy_ns, groups, all, locks }
    }

    /// The sum of the processes in these roles.
    pub fn roles(&self, roles: &[&str]) -> Group {
        let mut sum = Group::default();
        let groups = self
            .groups
            .iter()
            .filter(|(names, _)| names.role_name().is_some_and(|role| roles.contains(&role)));
        groups.for_each(|(_, group)| sum.add(group));
        sum
    }

    pub fn stalls(&self, name: &str) -> Row {
        rows(&self.all, |section, own| section == Section::Stalls && own == name)
    }

    /// The lock waits that a slow commit explains. One that outlasts the capture has another cause.
    pub fn behind_commits_ns(&self) -> u64 {
        waits(&self.all, &["LWLock:WAL", "Lock:transactionid", "Lock:tuple"]).blocked_ns
    }

    /// The CPU time of these calls, with the price of entering the kernel for each.
    pub fn with_entry(&self, calls: &Row) -> u64 {
        let entry_ns = calls.latency.count().saturating_mul(self.profile.context.prices.entry_ns);
        calls.on_cpu_ns().saturating_add(entry_ns).min(self.cpu_ns)
    }

    /// Time on a CPU also makes others wait for one, in proportion.
    pub fn with_queueing(&self, cpu_ns: u64) -> u64 {
        cpu_ns + scaled(self.all.time[Activity::RunQueue], cpu_ns, self.cpu_ns)
    }

    pub fn rate(&self, count: u64) -> String {
        words::per_second(count, self.profile.duration_ns)
    }

    pub fn setting(&self, name: &str) -> Option<String> {
        self.profile.context.settings.get(name).map(ToString::to_string)
    }

    /// A sentence on the query that has most of a part, if there are query ids.
    pub fn top_query(&self, part: &str, verb: &str) -> String {
        let queries = postgres::queries(&self.all.rows);
        let all_ns = queries.iter().map(|query| query.part(part).total_ns).sum();
        let top =
            queries.iter().max_by_key(|query| query.part(part).total_ns).filter(|_| all_ns != 0);
        top.map(|query| {
            format!(
                " Query {} does {} of the {verb}.",
                query.id,
                words::percent(query.part(part).total_ns, all_ns)
            )
        })
        .unwrap_or_default()
    }
}
