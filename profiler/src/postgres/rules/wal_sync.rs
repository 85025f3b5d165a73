//! Finds a PostgreSQL server in which every write of WAL waits for the disk, not only the flush for a commit.

use super::shared::{SERVER, flush_queue_ns};
use crate::{
    explain::{
        Cause, Facts, Found, Rule,
        facts::{mean_ns, own_ns, reaches},
        rules::slow_sync,
    },
    postgres::waits::waits,
    words::duration,
};

pub const RULE: Rule = Rule {
    id: "pg-wal-sync",
    title: "Each write of WAL waits for the disk",
    needs: &[SERVER],
    settings: &[
        "postgres.wal_sync_method",
        "postgres.wal_buffers",
        "postgres.wal_writer",
        "postgres.synchronous_commit",
    ],
    // If slow disk syncs are diagnosed too, they are the root cause, whichever syscall waits for the disk.
    explained_by: &[Cause { id: slow_sync::RULE.id, applies: |_| true }],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let [writes, syncs] =
        ["IO:WalWrite", "IO:WalSync"].map(|event| waits(&facts.threads, &[event]));
    let is_synchronous =
        own_ns(&writes) > own_ns(&syncs) && reaches(writes.uninterruptible_ns, 20, own_ns(&writes));
    let cost_ns = own_ns(&writes) + flush_queue_ns(facts);
    (is_synchronous && reaches(cost_ns, 10, facts.busy_ns)).then(|| Found {
        cost_ns,
        evidence: format!(
            "{} writes of WAL a second take {} each, where a buffered one takes microseconds. Others waited {} for LWLock:WALWrite.",
            facts.rate(writes.latency.count()),
            duration(mean_ns(&writes)),
            duration(flush_queue_ns(facts))
        ),
        advice: "Compare the methods on this disk with pg_test_fsync. wal_sync_method = fdatasync, the default on Linux, \
                 is as durable and flushes only when a commit needs it."
            .to_owned(),
    })
}
