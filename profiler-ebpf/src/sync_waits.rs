//! Times the uninterruptible sleeps inside the traced threads' syncs and writes, and notes where in the kernel each
//! began. The profiler tells from that whether the thread waited for the device, the journal or dirty throttling.
//!
//! The scheduler's probes call this module. It needs no probe on syscalls, because a thread's saved registers
//! show which one it is in.
//! Yields: the timings of those sleeps, as [`profiler_common::disk`] describes them.

use aya_ebpf::{EbpfContext, programs::BtfTracePointContext};
use profiler_common::{
    control::Loss,
    disk,
    layout::Field,
    syscall::Call,
    tag::{Outcome, Tag},
    wide::Pending,
};

use crate::{
    arch,
    config::{constant, stream},
    control::{self, now_ns},
    global::global,
    kernel::{Task, is_uninterruptible},
    kernel_stacks, members,
    pending::Slot,
    wide,
};

stream!(
    /// Time asleep inside a sync or a write.
    SYNC_WAIT_STREAM
);
constant!(
    /// The offset in bits of `task_struct.in_iowait`, the flag of a thread that waits for I/O.
    SYNC_WAIT_IOWAIT_BIT: u32
);

/// How many frames are kept: those of the probe and the scheduler, and enough more to reach the file system.
const FRAMES: usize = 16;
/// The word of a sleep's state that holds its thread's count of context switches.
const SWITCHES: usize = 0;

/// Starts timing the sleep of a thread that blocks. Also ends that of the thread that comes next, in case the
/// probes missed its wake-up.
#[inline(always)]
pub fn on_switch(context: &BtfTracePointContext, previous: Task, next: Task) {
    if !SYNC_WAIT_STREAM.get().is_on() {
        return;
    }
    // The state that the tracepoint passes is the one that the thread blocked in. Its current state is zero if a
    // signal kept it awake.
    if context.arg::<u8>(0) == 0 && is_uninterruptible(context.arg(3)) && previous.state() != 0 {
        let mut is_wanted = 0;
        is_in_sync_or_write(&mut is_wanted);
        if is_wanted != 0 {
            begin_sync_wait(kernel_stacks::current::<FRAMES>(context.as_ptr()));
        }
    }
    on_wakeup(next);
}

#[inline(always)]
fn current_call(task: Task) -> Option<Call> {
    let registers = task.registers()?;
    let number = registers.read(Field::SyscallNumber);
    (arch::entered_by_syscall(number)
        && !task.stays_in_kernel()
        && arch::is_syscall_unfinished(registers))
    .then(|| Call::new(number, arch::is_in_compat_call(task)))
}

global! {
    fn is_in_sync_or_write(is_wanted: &mut u64;) {
        let task = Task::current();
        *is_wanted = (SYNC_WAIT_STREAM.get().is_on()
            && current_call(task).is_some_and(disk::is_sync_or_write)
            && members::is_traced(task))
        .into();
    }
}

global! {
    fn begin_sync_wait(; stack: u64) {
        let (stream, task) = (SYNC_WAIT_STREAM.get(), Task::current());
        let Some(call) = stream.is_on().then(|| current_call(task)).flatten() else { return };
        let Some((mut slot, is_new)) = Slot::claim(stream, task.global_tid().into()) else { return };
        if !is_new {
            control::lose_if_open(Loss::Unpaired);
        }
        let Pending { state, operation, .. } = slot.pending;
        state[SWITCHES] = task.switches();
        operation.tag = Tag::new(stream, Outcome::Finished, 0);
        operation.subject = [call.0.into(), stack, task.0.read_flag(SYNC_WAIT_IOWAIT_BIT.get()).into()];
        wide::charge_to_current(operation);
        slot.start(now_ns());
    }
}

#[inline(always)]
pub fn on_wakeup(task: Task) {
    if SYNC_WAIT_STREAM.get().is_on()
        && Slot::find(SYNC_WAIT_STREAM.get(), task.global_tid().into()).is_some()
    {
        end_sync_wait(task.global_tid(), task.switches());
    }
}

global! {
    fn end_sync_wait(; tid: u32, switches: u64) {
        let Some(mut slot) = Slot::find(SYNC_WAIT_STREAM.get(), tid.into()) else { return };
        if slot.pending.state[SWITCHES] != switches {
            // The thread has run since, so the end of its sleep was missed.
            control::lose_if_open(Loss::Unpaired);
        } else if slot.is_left_to_profiler() {
            return;
        } else if let Some(mut measurement) = slot.measure(now_ns(), 0) {
            wide::record(&mut slot.pending.operation, &mut measurement);
        }
        slot.release();
    }
}
