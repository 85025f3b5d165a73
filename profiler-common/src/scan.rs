//! What a task scan reports.
//!
//! A *task scan* is one pass of a BPF task iterator over every thread, whether it runs or not. It
//! finds the threads that cause no events, and the operations that are still in progress.

use bytemuck::{Pod, Zeroable};

use crate::{enricher, table::Identity, tag::StreamId};

/// The purpose of a scan of all tasks: the values of [`crate::control::Control::scan_mode`].
pub mod mode {
    /// Only find the traced threads.
    pub const DISCOVER: u64 = 0;
    /// Find the traced threads, and report their time by category and their operations in progress.
    pub const REPORT: u64 = 1;
    /// Clear the state that an earlier tracing window left in each thread. The probes that collect
    /// events must be detached.
    pub const RESET: u64 = 2;
}

/// What a scan of all tasks reports about one traced thread.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Snapshot {
    pub identity: Identity,
    /// The thread's operations in progress, indexed by [`slot`].
    pub open: [OpenOperation; slot::COUNT],
    pub enricher: enricher::Snapshot,
    /// A combination of the bits in [`flag`].
    pub flags: u64,
}

/// An operation, such as a syscall or a page fault, that a scan of all tasks found in progress.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct OpenOperation {
    /// When the operation began, or when its thread was first found in it. Zero for an unused slot.
    pub since_ns: u64,
    /// When the operation ended, if it is taken to be over but was never recorded. Otherwise zero.
    pub ended_ns: u64,
    pub subject: u64,
    pub stream: StreamId,
    pub padding: u32,
}

impl OpenOperation {
    #[inline(always)]
    pub const fn new(stream: StreamId, subject: u64, since_ns: u64) -> Self {
        Self { since_ns, ended_ns: 0, subject, stream, padding: 0 }
    }
}

/// The indices of [`Snapshot::open`]: one for each kind of operation that a thread can be in at the
/// same time as the others. Each entry also names the stream (the set of measurements) that it is
/// recorded in, which its index does not determine.
pub mod slot {
    pub const SYSCALL: usize = 0;
    pub const FUTEX: usize = 1;
    pub const FAULT: usize = 2;
    pub const STALL: usize = 3;
    /// A sleep that a probe asked the context-switch probes to time.
    pub const SLEEP: usize = 4;
    pub const COUNT: usize = 5;
}

/// The bits of [`Snapshot::flags`].
pub mod flag {
    /// The thread belongs to a process tree that was named by PID or started as the command.
    pub const IN_TREE: u64 = 1;
    /// The thread matches a target name or cgroup, or the whole machine is traced.
    pub const MATCHES: u64 = 2;
    /// This scan of all tasks added the thread to a traced process tree, so its own children may still
    /// be undiscovered.
    pub const ADOPTED: u64 = 4;
    /// The thread is alive, and a kretprobe may be waiting for one of its calls to return.
    pub const MAY_AWAIT_RETURN: u64 = 8;
}
