//! Finds a PostgreSQL server in which every write of WAL waits for the disk, not only the flush for a commit.

use super::shared::{SERVER, flush_queue_ns, is_commit};
use crate::{
    explain::{
        Cause, Facts, Found, Level, Rule,
        facts::{mean_ns, own_ns, reaches},
        rules::slow_sync,
    },
    postgres::waits::waits,
    words::duration,
};

pub const RULE: Rule = Rule {
    id: "pg-wal-sync",
    title: "Each write of WAL waits for the disk",
    level: Level::Resource,
    is_fault: false,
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
        advice: match facts.setting("postgres.wal_sync_method").and_then(|method| method.text()) {
            Some("fdatasync" | "fsync") => {
                "wal_sync_method does not ask for that, so the file system makes the writes wait. Look for a sync mount option, debug_io_direct or dirty throttling; `profiler disk` shows what they wait for."
            }
            _ => "fdatasync, the default wal_sync_method on Linux, is as durable and flushes only when a commit needs it. pg_test_fsync compares the methods on this disk.",
        }
        .to_owned(),
        ..Found::claiming(facts, &facts.time().only(is_commit))
    })
}
