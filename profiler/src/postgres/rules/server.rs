//! Supplies PostgreSQL's details, such as its lock waits and WAL syncs, to the diagnosis rules that
//! apply to any application.

use crate::{
    explain::{
        CommitLog, LockWait, Server,
        facts::{asleep_ns, reaches},
    },
    postgres::{
        events::Meaning,
        families::{COLLECTOR, WAITS},
        waits::{self, waits},
    },
    query::Query,
};

pub struct Postgres;

impl Server for Postgres {
    fn collector(&self) -> &'static str {
        COLLECTOR
    }

    fn lock_waits(&self, threads: &Query) -> Vec<LockWait> {
        let events = threads.list(&WAITS).by_key().into_iter();
        let locks = events.filter(|(key, _)| Meaning::of(key.label.name()) == Meaning::Lock);
        locks
            .map(|(key, row)| LockWait {
                title: key.title(),
                blocked_ns: asleep_ns(&row)
                    + row.in_progress.time_within_ns(threads.profile.duration_ns),
                process: None,
                // The holder of PostgreSQL's WALWrite lock is flushing WAL, on behalf of the lock's
                // waiters too.
                is_part_of_commit: waits::starts_with(key.label.name(), "LWLock:WALWrite"),
            })
            .collect()
    }

    fn lock_advice(
        &self,
        threads: &Query,
        longest: &LockWait,
        total_ns: u64,
    ) -> Option<&'static str> {
        let replay = self.lock_waits(&waits::in_roles(threads, &["startup"]));
        let replay = replay.iter().filter(|lock| !waits::starts_with(&lock.title, "LWLock:"));
        if reaches(replay.map(|lock| lock.blocked_ns).sum(), 50, total_ns) {
            Some(
                "Replay on this standby is stalled behind a reader. End that query, or lower max_standby_streaming_delay.",
            )
        } else if longest.process.is_some() {
            None
        } else if waits::starts_with(&longest.title, "Lock:") {
            Some(
                "Transactions want the same rows or tables. pg_blocking_pids() names the holders: keep them short, and spread hot rows.",
            )
        } else {
            Some(
                "Look the event up under \"Wait Events\" in PostgreSQL's manual. Fewer active connections usually help.",
            )
        }
    }

    /// Returns the syncs and writes of WAL only. PostgreSQL's other syncs cover whole data files,
    /// and are expected to be slow.
    fn commit_log(&self, processes: &Query) -> CommitLog {
        CommitLog {
            syncs: waits(processes, &["IO:WalSync"]),
            writes: waits(processes, &["IO:WalWrite"]),
        }
    }

    /// Returns the time blocked on locks that a committing transaction holds. Only finished waits
    /// count: one that outlasts the capture has another cause than a slow commit.
    fn behind_commits_ns(&self, threads: &Query) -> u64 {
        waits(threads, &["LWLock:WAL", "Lock:transactionid", "Lock:tuple"]).blocked_ns
    }

    fn fewer_syscalls_advice(&self) -> &'static str {
        "pool connections, batch or pipeline statements, and size shared_buffers to hold the working set"
    }
}
