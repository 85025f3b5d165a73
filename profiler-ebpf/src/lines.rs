//! Tells from a thread's operations in progress, such as a syscall or a page fault, which category
//! (ledger line) its CPU time belongs to.
//!
//! The ledger and the stack sampler both use this, so that they classify time alike.

use profiler_common::{
    ledger::Line,
    thread::{Thread, call_state},
};

use crate::{config::config, kernel::Task};

/// The category (ledger line) that a running thread's time belongs to at this moment.
#[inline(always)]
pub fn current(task: Task, thread: &Thread) -> Line {
    if task.stays_in_kernel() {
        Line::KernelOther
    } else if thread.fault.since_ns != 0 {
        Line::Fault
    } else if thread.call_state >= call_state::FOUND_INSIDE
        || thread.call_state == call_state::IGNORED
    {
        Line::Syscall
    } else if config!(stalls) != 0 && thread.reclaim.since_ns != 0 {
        Line::KernelOther
    } else {
        Line::User
    }
}
