//! The state that the probes keep for each traced thread, in BPF task storage.
//!
//! All collectors share this one struct, so that an event costs a single storage lookup.

use bytemuck::{Pod, Zeroable};

use crate::{
    enricher,
    ledger::{Ledger, Totals},
    stack::Sampling,
    table::{CellIndex, Waits},
    tag::StreamId,
};

/// Why a thread is or is not traced: the values of [`Thread::role`].
pub mod role {
    /// The thread is traced only while it matches a name or a cgroup, or if the whole machine is.
    pub const NONE: u32 = 0;
    /// The thread's process was named by its PID, or descends from a process that was.
    pub const IN_TREE: u32 = 1;
    /// The thread belongs to the profiler itself.
    pub const PROFILER: u32 = 2;
    /// The thread is the command that the profiler forked, and will be traced once it calls exec.
    pub const LAUNCHED: u32 = 3;
}

/// The special values of [`Thread::call_state`]. Any greater value is the time at which the
/// thread's current syscall began.
pub mod call_state {
    /// No probe has looked at the thread yet.
    pub const UNSEEN: u64 = 0;
    /// A scan of all tasks found the thread outside any syscall, but the exit tracepoint of its last
    /// syscall may still be about to fire.
    pub const FOUND_OUTSIDE: u64 = 1;
    /// The thread is between syscalls.
    pub const IDLE: u64 = 2;
    /// The thread is in a syscall that is not timed, or is returning from the fork that made it.
    pub const IGNORED: u64 = 3;
    /// A signal interrupted the thread's last syscall, which will either fail or restart.
    pub const INTERRUPTED: u64 = 4;
    /// A scan of all tasks found the thread inside a syscall whose entry no probe saw.
    pub const FOUND_INSIDE: u64 = 5;
}

/// The probes' state for one thread. All zeroes is a thread about which nothing is known.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Thread {
    /// A [`call_state`] or the current syscall's start time. Both share one word, so that the thread
    /// and a scan of all tasks can decide with one atomic exchange which of them reports the syscall.
    pub call_state: u64,
    /// When a scan of all tasks first found the thread.
    pub found_ns: u64,
    /// The [`crate::syscall::Call`] that is in progress or was just interrupted.
    pub call: u32,
    /// The kernel's internal restart code for the interrupted syscall, such as `ERESTARTSYS`.
    pub interruption: u32,
    /// Why the thread is traced: a value from [`role`].
    pub role: u32,
    /// The id of the thread that last woke this one during its current syscall, or zero.
    pub waker: u32,
    pub process: enricher::Process,
    /// The thread's time off the CPU during its current syscall.
    pub waits: Waits,
    /// How much of the current syscall's blocked time was uninterruptible sleep.
    pub uninterruptible_ns: u64,
    pub fault: Open,
    pub ledger: Ledger,
    pub enricher: enricher::ThreadState,
    pub sleep: TimedSleep,
    pub cells: CellIndex,
    /// The value of `waits` when the current page fault began.
    pub waits_before_fault: Waits,
    /// The futex call that a signal interrupted and `restart_syscall` may resume, or zero.
    pub interrupted_wait: u64,
    pub reclaim: Open,
    pub compaction: Open,
    /// The time of the current memory compaction's latest tracepoint. No tracepoint marks its end.
    pub compaction_seen_ns: u64,
    /// The thread's time in each category, as far as it has been reported to the profiler.
    pub reported: Totals,
    pub sampling: Sampling,
    /// The duration of the thread's last timed syscall before the capture's start. The profiler reads its
    /// own, to learn how much of the probes' time lies between their two clock readings.
    pub early_call_ns: u64,
}

/// An operation that has begun and not yet ended.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Open {
    /// When the operation began, or zero if none is in progress.
    pub since_ns: u64,
    pub subject: u64,
}

/// A probe's request to time a thread's next sleep, and that sleep's progress.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct TimedSleep {
    /// The kind of operation that the sleep will be recorded as. [`StreamId::OFF`] means that nothing
    /// is requested.
    pub stream: StreamId,
    /// The task state in which the thread must block for the sleep to be timed, or else
    /// [`Self::UNCONFIRMED`].
    pub state: u32,
    pub subject: u64,
    /// When the thread blocked, or zero if it has not yet.
    pub since_ns: u64,
    /// When the thread was woken, or zero if no wake-up has been seen.
    pub woken_ns: u64,
}

impl TimedSleep {
    /// The `state` of a request that no sleep satisfies until its collector confirms it.
    pub const UNCONFIRMED: u32 = u32::MAX;
}
