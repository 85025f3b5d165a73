//! Every write of WAL waits for the disk, not only the one before a commit.

use super::{Found, Rule, facts::*, lock_contention::is_wal_flush};
use crate::{model::collector, report::words::*};

pub const RULE: Rule = Rule {
    id: "pg-wal-sync",
    title: "Each write of WAL waits for the disk",
    needs: &[collector::POSTGRES],
    settings: &[
        "postgres.wal_sync_method",
        "postgres.wal_buffers",
        "postgres.wal_writer",
        "postgres.synchronous_commit",
    ],
    check,
};

/// The time that backends wait for another's flush.
pub fn queue_ns(facts: &Facts) -> u64 {
    facts.locks.iter().filter(|lock| is_wal_flush(&lock.0)).map(|lock| lock.1).sum()
}

fn check(facts: &Facts) -> Option<Found> {
    let [writes, syncs] = ["IO:WalWrite", "IO:WalSync"].map(|event| waits(&facts.all, &[event]));
    let is_synchronous =
        own_ns(&writes) > own_ns(&syncs) && reaches(writes.uninterruptible_ns, 20, own_ns(&writes));
    let cost_ns = own_ns(&writes) + queue_ns(facts);
    // A slow disk is the cause, whichever call waits for it.
    let cost_ns =
        super::slow_sync::check(facts).map_or(cost_ns, |slow| cost_ns.min(slow.cost_ns - 1));
    (is_synchronous && reaches(cost_ns, 10, facts.busy_ns)).then(|| Found {
        cost_ns,
        evidence: format!(
            "{} writes of WAL a second take {} each, where a buffered one takes microseconds. Others waited {} for LWLock:WALWrite.",
            facts.rate(writes.latency.count()),
            duration(mean_ns(&writes)),
            duration(queue_ns(facts))
        ),
        advice: "Compare the methods on this disk with pg_test_fsync. wal_sync_method = fdatasync, the default on Linux, \
                 is as durable and flushes only when a commit needs it."
            .to_owned(),
    })
}
