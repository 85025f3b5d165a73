//! How the probes describe block requests, and the sleeps inside syncs and writes.
//!
//! A request's subject is the two words of its device's name, then the id of the cgroup that a kernel thread
//! submitted it for, or zero. A sleep's subject is its syscall, the id of its kernel stack, and whether the
//! kernel counts it as a wait for I/O.

use crate::{arch::native, syscall::Call};

/// The kinds of request, which are the parts of their tags.
pub mod operation {
    pub const READ: u32 = 0;
    pub const WRITE: u32 = 1;
    pub const FLUSH: u32 = 2;
    pub const DISCARD: u32 = 3;
}

/// The indices of a request's amounts.
pub mod amount {
    pub const BYTES: usize = 0;
    pub const DEVICE_NS: usize = 1;
    pub const QUEUED_NS: usize = 2;
    pub const REQUEUES: usize = 3;
}

/// The index of a sleep's amount that holds its thread's wait for a CPU after the wake-up.
pub const RUNQUEUE_AFTER_NS: usize = 0;
/// Stands in a request's subject, in place of a cgroup, if the request is older than the probes.
pub const UNKNOWN_SUBMITTER: u64 = u64::MAX;

/// The kind of a request with these `cmd_flags`, as `/proc/diskstats` divides them, or `None` for a command
/// that is passed through to the driver.
#[inline(always)]
pub const fn operation_of(flags: u32) -> Option<u32> {
    match flags & 0xff {
        32.. => None,
        code @ (operation::FLUSH | operation::DISCARD) => Some(code),
        // The kernel gives odd numbers to all operations that change the device's contents.
        code => Some(code & 1),
    }
}

/// The errno for a `blk_status_t`. Most failures reach a program as `EIO`.
#[inline(always)]
pub const fn errno(status: u8) -> u32 {
    match status {
        0 => 0,
        1 => 95,
        2 => 110,
        3 => 28,
        _ => 5,
    }
}

/// Whether a syscall writes to a file or makes writes durable.
#[inline(always)]
pub const fn is_sync_or_write(call: Call) -> bool {
    use native::*;
    matches!(call.0, FSYNC | FDATASYNC | SYNC | SYNCFS | MSYNC | SYNC_FILE_RANGE)
        || matches!(call.0, WRITE | WRITEV | PWRITE64 | PWRITEV | PWRITEV2)
}
