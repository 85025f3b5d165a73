//! What the probes keep for each thread, in task storage.

use bytemuck::{Pod, Zeroable};

use crate::{
    ledger::{Ledger, Totals},
    postgres::{Member, Places},
    stack::Sampling,
    table::{Identity, Kind, Owner, Waits},
};

/// Values of [`Thread::role`].
pub mod role {
    /// Traced only while it matches a name or a cgroup, or in a capture of the whole machine.
    pub const NONE: u32 = 0;
    /// Named by its PID, or descended from a process that was.
    pub const MEMBER: u32 = 1;
    /// The profiler itself.
    pub const PROFILER: u32 = 2;
    /// A child of the profiler, which becomes a member at its exec.
    pub const LAUNCHED: u32 = 3;
}

/// Values of [`Thread::call_state`]. A greater one is the time at which the open call began.
pub mod call_state {
    /// No probe has looked yet.
    pub const UNSEEN: u64 = 0;
    /// It was not in a call when found, but the last one's exit may not have been reported yet.
    pub const FOUND_OUTSIDE: u64 = 1;
    /// Between calls.
    pub const IDLE: u64 = 2;
    /// In a call that is not timed, or returning from the fork that made it.
    pub const IGNORED: u64 = 3;
    /// A signal ended the last call, which will either fail or restart.
    pub const INTERRUPTED: u64 = 4;
    /// In a call that began before the thread was found.
    pub const FOUND_INSIDE: u64 = 5;
}

/// All zeroes is a thread that nothing is known of.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Thread {
    /// One word, so that a thread and the iterator can settle in one exchange who reports a call.
    pub call_state: u64,
    /// When the iterator first saw the thread.
    pub found_ns: u64,
    /// The open or interrupted [`crate::syscall::Call`].
    pub call: u32,
    /// The kernel's code for the interruption.
    pub interruption: u32,
    pub role: u32,
    /// The thread that last woke it during the open call, or zero.
    pub waker: u32,
    pub member: Member,
    /// During the open call.
    pub waits: Waits,
    /// The part of the blocked time that was uninterruptible.
    pub held_ns: u64,
    pub fault: Open,
    pub ledger: Ledger,
    /// How much of its user time has been given to queries, or to none.
    pub query_user_ns: u64,
    pub status_places: Places,
    pub owner: Owner,
    /// What `waits` was when the open fault began.
    pub waits_before_fault: Waits,
    /// The futex call that a signal interrupted and `restart_syscall` may go on with, or zero.
    pub interrupted_wait: u64,
    pub reclaim: Open,
    pub compaction: Open,
    /// The last sign of life from the open compaction, whose end has no tracepoint.
    pub compaction_seen_ns: u64,
    /// How much of the ledger the reader has been given.
    pub reported: Totals,
    pub sampling: Sampling,
}

/// An operation that has begun.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Open {
    /// Zero if there is none.
    pub since_ns: u64,
    pub subject: u64,
}

/// What the task iterator reports of a thread.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Sighting {
    pub identity: Identity,
    /// By [`Kind`]. One that was found in progress counts from then.
    pub open: [Open; Kind::Stall as usize + 1],
    /// If the stall is a compaction that is taken to be over: when it ended.
    pub stall_seen_ns: u64,
    /// The user time that no query has been given yet.
    pub query_user_ns: u64,
    /// Bits from [`sighted`].
    pub flags: u64,
}

/// Bits of [`Sighting::flags`].
pub mod sighted {
    /// It is a member.
    pub const MEMBER: u64 = 1;
    /// It matches a name or a cgroup.
    pub const MATCHES: u64 = 2;
    /// This pass made it a member, so its own children may be still to find.
    pub const ADOPTED: u64 = 4;
}
