//! Times the sleeps with which the kernel slows a thread that dirties pages faster than they are written back.
//!
//! Hooks: `balance_dirty_pages`, in either of its two forms, and `timer_start`.
//! Yields: the stream of dirty throttling stalls, which `sleeps` records.
//!
//! The `balance_dirty_pages` tracepoint passes the pause that the kernel has chosen, and does not always
//! lead to a sleep. A pause that is too short to take is passed as zero or less. But a writer that must not
//! block (`BDP_ASYNC`, as with io_uring on XFS or Btrfs) passes a positive pause and then gets `EAGAIN`,
//! and no argument says so. The tracepoint therefore only makes a request, which `timer_start` confirms.
//!
//! The real pause is `io_schedule_timeout` in the state `TASK_KILLABLE`, so the thread starts a timer on its
//! own stack while it is killable and waiting for I/O. The other sleeps that a writer may reach next lack one
//! of those signs: a major fault has no timer, throttling under `memory.high` is no I/O wait, and a wait for
//! io_uring's completions is interruptible.

use aya_ebpf::{
    macros::{btf_tracepoint, raw_tracepoint},
    programs::{BtfTracePointContext, RawTracePointContext},
};

use crate::{
    arch,
    config::{constant, stream},
    kernel::Task,
    meter::metered,
    sleeps,
};

const TASK_KILLABLE: u32 = 0x102;

stream!(
    /// Time asleep in `balance_dirty_pages`. The subject is always zero.
    DIRTY_THROTTLING_STREAM
);
constant!(
    /// The offset in bits of `task_struct.in_iowait`, the flag of a thread that waits for I/O.
    TASK_IN_IOWAIT: u32
);
constant!(
    /// The offset in bytes of `task_struct.stack`, the lowest address of a thread's kernel stack.
    TASK_STACK: u32
);

#[btf_tracepoint(function = "balance_dirty_pages")]
fn dirty_pause_of_12_arguments(context: BtfTracePointContext) -> Option<()> {
    request_timing(context.arg(10))
}

#[btf_tracepoint(function = "balance_dirty_pages")]
fn dirty_pause_of_8_arguments(context: BtfTracePointContext) -> Option<()> {
    request_timing(context.arg(6))
}

#[inline(always)]
fn request_timing(pause_jiffies: i64) -> Option<()> {
    if pause_jiffies > 0 {
        sleeps::time_next_if_confirmed(&DIRTY_THROTTLING_STREAM, 0);
    }
    None
}

/// Confirms a writer's pause when its timer starts. This probe runs for every timer on the machine, and
/// nearly always ends at the first comparison.
#[raw_tracepoint]
fn dirty_pause_timer_started(context: RawTracePointContext) -> Option<()> {
    metered!(Scheduler, confirm_pause(&context))
}

#[inline(always)]
fn confirm_pause(context: &RawTracePointContext) -> Option<()> {
    let task = Task::current();
    if task.state() == TASK_KILLABLE
        && task.0.read_flag(TASK_IN_IOWAIT.get())
        && is_on_stack(task, context.arg(0))
    {
        sleeps::confirm(&DIRTY_THROTTLING_STREAM, TASK_KILLABLE);
    }
    None
}

/// Whether an address is on the task's kernel stack. A timer that an interrupt starts is not.
#[inline(always)]
fn is_on_stack(task: Task, address: usize) -> bool {
    // Newer verifiers treat `stack` as a pointer, which may be compared but not subtracted.
    let stack: usize = task.0.read_at(TASK_STACK.get() as usize);
    stack <= address && address.wrapping_sub(arch::MAX_KERNEL_STACK_BYTES) < stack
}
