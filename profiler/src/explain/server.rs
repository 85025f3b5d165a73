//! What the general diagnosis rules ask about the processes of a known server application, such as PostgreSQL.
//!
//! Such a server knows more about its waits than the kernel does: which are for locks, and which syncs hold up
//! commits. The rules use those answers for the server's processes, and syscalls for all others.

use crate::{model::Row, query::Query};

/// The knowledge of one server application, such as PostgreSQL, that the general diagnosis rules use.
/// Where a method takes `threads`, that query selects all traced threads.
pub trait Server: Sync {
    /// The name of the collector that recognises this application's processes and gives them their roles.
    fn collector(&self) -> &'static str;

    /// The time that the application's processes slept on each of its own locks. The diagnosis uses it
    /// instead of their futex waits.
    fn lock_waits(&self, threads: &Query) -> Vec<LockWait>;

    /// Application-specific advice for lock contention that totals `total_ns`, or `None` if there is none.
    fn lock_advice(
        &self,
        threads: &Query,
        longest: &LockWait,
        total_ns: u64,
    ) -> Option<&'static str>;

    /// The writes and syncs by which `processes`, which belong to this application, make commits durable.
    fn commit_log(&self, processes: &Query) -> CommitLog;

    /// The time in lock waits that slow commits can account for.
    fn behind_commits_ns(&self, threads: &Query) -> u64;

    /// How to make this application issue fewer syscalls, phrased to follow "Make fewer syscalls:".
    fn fewer_syscalls_advice(&self) -> &'static str;
}

/// The time that threads slept on one lock.
pub struct LockWait {
    /// The lock's name, as the diagnosis shows it in its evidence.
    pub title: String,
    pub blocked_ns: u64,
    /// For a futex, the name of the processes that waited on it.
    pub process: Option<String>,
    /// Whether the wait is an ordinary part of committing, rather than contention.
    pub is_part_of_commit: bool,
}

/// The syscalls by which some processes make their data durable.
pub struct CommitLog {
    pub syncs: Row,
    pub writes: Row,
}
