//! Supplies PostgreSQL's details, such as its lock waits and WAL syncs, to the diagnosis rules that
//! apply to any application.

use crate::{
    explain::{
        CommitLog, LockWait, Server,
        facts::{asleep_ns, own_ns, reaches},
    },
    postgres::{
        families::COLLECTOR,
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
        let locks =
            waits::ranked_waits(threads).into_iter().filter(|wait| waits::is_lock(wait.name));
        locks
            .map(|wait| LockWait {
                title: wait.name.to_owned(),
                blocked_ns: asleep_ns(&wait.row),
                process: None,
                // The holder of PostgreSQL's WALWrite lock is flushing WAL, on behalf of the lock's
                // waiters too.
                is_part_of_commit: waits::starts_with(wait.name, "LWLock:WALWrite"),
            })
            .collect()
    }

    fn lock_advice(
        &self,
        threads: &Query,
        longest: &LockWait,
        total_ns: u64,
    ) -> Option<&'static str> {
        let replay = waits(&waits::in_roles(threads, &["startup"]), &["Lock:", "BufferPin:"]);
        if reaches(own_ns(&replay), 50, total_ns) {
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

    fn other_waits_ns(&self, threads: &Query) -> u64 {
        // In these PostgreSQL wait events a process sleeps interruptibly while another process or
        // the kernel works for it.
        let delegated_ns = asleep_ns(&waits(threads, &["IO:Aio", "IPC:SyncRep", "IPC:BufferIO"]));
        let hung_ns = waits(threads, &["IO:BufFile"]).unfinished.time_ns;
        delegated_ns + hung_ns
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
