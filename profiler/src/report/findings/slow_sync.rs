//! The disk takes long to make a write durable.

use super::{Found, Rule, facts::*};
use crate::{model::collector, report::words::*};

pub const RULE: Rule = Rule {
    id: "slow-sync",
    title: "The disk is slow to make writes durable",
    needs: &[collector::SYSCALLS],
    settings: &[
        "postgres.wal_sync_method",
        "postgres.synchronous_commit",
        "postgres.commit_delay",
        "mount.",
    ],
    check,
};

/// Slower than any sound solid-state or network disk.
const SLOW_NS: u64 = 5_000_000;

const HUNG_NS: u64 = 1_000_000_000;
/// Half of the shortest window.
const CUT_NS: u64 = 50_000_000;

pub fn check(facts: &Facts) -> Option<Found> {
    let candidates = facts.groups.iter().flat_map(|(names, group)| {
        // A server's other syncs are of whole files, and rightly take long.
        let (syncs, writes) = match names.role {
            Some(_) => (waits(group, &["IO:WalSync"]), waits(group, &["IO:WalWrite"])),
            None => (
                syscalls(group, &["fsync", "fdatasync", "msync"]),
                syscalls(group, &["write", "pwrite64"]),
            ),
        };
        // Under `O_DSYNC`, the write is the sync.
        let is_held = reaches(writes.uninterruptible_ns, 50, own_ns(&writes));
        [("syncs", syncs)]
            .into_iter()
            .chain(is_held.then_some(("writes", writes)))
            .map(move |(what, row)| (names, what, row))
    });
    let is_slow = |row: &crate::model::Row| {
        let is_usual = row.latency.percentile(500) >= Some(SLOW_NS) && mean_ns(row) >= SLOW_NS;
        // Short windows see little but the parts of such calls.
        let is_cut_short =
            facts.profile.has_gaps() && row.unfinished.time_ns > row.latency.total_ns;
        is_usual
            || row.unfinished.time_ns / row.unfinished.count.max(1)
                >= if is_cut_short { CUT_NS } else { HUNG_NS }
    };
    let slow: Vec<_> = candidates.filter(|(.., row)| is_slow(row)).collect();
    let (names, what, row) = slow.iter().max_by_key(|(.., row)| own_ns(row))?;
    // Whoever syncs holds locks meanwhile.
    let own_locks =
        facts.locks.iter().filter(|lock| lock.0.ends_with(&format!(" in {}", names.process)));
    let behind_ns = if names.role.is_some() {
        facts.behind_commits_ns()
    } else {
        own_locks.map(|lock| lock.1).sum()
    };
    let syncing_ns: u64 = slow.iter().map(|(.., row)| own_ns(row)).sum();
    // A rare sync explains little of them.
    let behind_ns = if reaches(syncing_ns, 30, facts.profile.duration_ns) { behind_ns } else { 0 };
    let queue = if behind_ns == 0 {
        String::new()
    } else {
        format!(" The cost takes in {} of lock waits behind them.", duration(behind_ns))
    };
    let unfinished_ns = row.unfinished.time_ns / row.unfinished.count.max(1);
    reaches(syncing_ns + behind_ns, 10, facts.busy_ns).then(|| Found {
        cost_ns: syncing_ns + behind_ns,
        evidence: match row.latency.percentile(500) {
            Some(median_ns) => format!(
                "{} {what} a second in {}, with a median of {} and a longest of {}.{queue}",
                facts.rate(row.latency.count()),
                names.label(),
                duration(median_ns),
                duration(row.latency.max_ns.max(unfinished_ns))
            ),
            None => format!("No {what} in {} both began and ended in the capture. They took {} or more on average.{queue}", names.label(), duration(unfinished_ns)),
        },
        advice: "Check the device with `iostat -x`: a limit on IOPS, a lost write cache, or other traffic. Put the log on a \
                 faster device, and commit more at a time. Never turn fsync off: a crash would corrupt the data."
            .to_owned(),
    })
}
