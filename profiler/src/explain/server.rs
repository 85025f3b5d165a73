//! What the general rules ask an enricher about the processes of its kind of server.
//!
//! A server knows more about its waits than the kernel does: which are for locks, and which syncs hold
//! up commits. The rules use those answers for the server's processes, and syscalls for all others.

use crate::{model::Row, query::Query};

/// The knowledge that an enricher contributes to the general rules. Where a method takes `threads`, that
/// query selects all traced threads.
pub trait Server: Sync {
    /// The name of the collector that gives the server's processes their roles.
    fn collector(&self) -> &'static str;

    /// The time that the server's processes slept on each of its locks. It replaces their futex waits.
    fn lock_waits(&self, threads: &Query) -> Vec<LockWait>;

    /// Advice for lock contention that totals `total_ns`, or `None` if the server has none to give.
    fn lock_advice(
        &self,
        threads: &Query,
        longest: &LockWait,
        total_ns: u64,
    ) -> Option<&'static str>;

    /// The time in interruptible sleep that is not idle, apart from waits for locks.
    fn other_waits_ns(&self, threads: &Query) -> u64;

    /// The writes and syncs by which `processes`, which belong to this server, make commits durable.
    fn commit_log(&self, processes: &Query) -> CommitLog;

    /// The time in lock waits that slow commits can account for.
    fn behind_commits_ns(&self, threads: &Query) -> u64;

    /// How to make this server issue fewer syscalls, phrased to follow "Make fewer syscalls:".
    fn fewer_syscalls_advice(&self) -> &'static str;
}

/// The time that threads slept on one lock.
pub struct LockWait {
    /// The lock's name in a finding's evidence.
    pub title: String,
    pub blocked_ns: u64,
    /// For a futex, the name of the processes that waited on it.
    pub process: Option<String>,
    /// Whether the wait is an ordinary part of committing, rather than contention.
    pub is_part_of_commit: bool,
}

/// The calls by which some processes make their data durable.
pub struct CommitLog {
    pub syncs: Row,
    pub writes: Row,
}
