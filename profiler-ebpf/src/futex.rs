//! Sums the syscalls that wait on a futex, by futex.
//!
//! Hooks: `sched_waking`. The syscall probes also call this module, and the scheduler's probes supply
//! the off-CPU times.
//! Yields: the timings of futex waits.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use profiler_common::{
    futex::Futex,
    layout::Field,
    scan::{OpenOperation, Snapshot, slot},
    syscall::Call,
    thread::{Thread, call_state},
};

use crate::{
    config::stream,
    kernel::{Object, Task},
    meter::metered,
    table::{self, Sample},
    threads,
};

stream!(
    /// Time waiting on futexes. The key (subject) is a [`Futex`].
    FUTEX_STREAM
);

#[inline(always)]
fn is_on() -> bool {
    FUTEX_STREAM.get().is_on()
}

/// The syscall that `restart_syscall` resumes, or else the given call itself.
#[inline(always)]
fn original(thread: &Thread, call: Call) -> Call {
    if call.is_restart() { Call(thread.interrupted_wait as u32) } else { call }
}

/// The futex that a syscall waits on, if any. The arguments can be read even at the syscall's exit,
/// because a syscall leaves its argument registers as they were.
#[inline(always)]
fn awaited(thread: &Thread, call: Call, registers: Object) -> Option<Futex> {
    if !is_on() {
        return None;
    }
    let call = Some(original(thread, call)).filter(|&call| Futex::can_be_awaited_by(call))?;
    let native = [
        registers.read(Field::Argument0),
        registers.read(Field::Argument1),
        registers.read(Field::Argument3),
    ];
    let compat = [
        registers.read::<u64>(Field::CompatArgument0) as u32 as u64,
        registers.read(Field::CompatArgument1),
        registers.read(Field::CompatArgument3),
    ];
    Futex::awaited_by(call, if call.is_compat() { compat } else { native })
}

/// Reports the futex that a thread's current syscall waits on, if any, when the task iterator visits it.
#[inline(always)]
pub fn add_to_snapshot(
    task: Task,
    thread: &Thread,
    call: Call,
    since_ns: u64,
    snapshot: &mut Snapshot,
) {
    if let Some(futex) = task.registers().and_then(|registers| awaited(thread, call, registers)) {
        snapshot.open[slot::FUTEX] = OpenOperation::new(FUTEX_STREAM.get(), futex.0, since_ns);
    }
}

/// Whether a syscall may wait on a futex. One comparison rules out most.
#[inline(always)]
fn may_await(call: Call) -> bool {
    /// One bit for each remainder of a call's number by 64.
    const CANDIDATES: u64 = {
        let (mut bits, mut call) = (0, Call(0));
        while call.0 < Call::COUNT as u32 {
            bits |= ((Futex::can_be_awaited_by(call) || call.is_restart()) as u64) << (call.0 % 64);
            call.0 += 1;
        }
        bits
    };
    CANDIDATES >> (call.0 % 64) & 1 != 0
}

/// Does the same as [`record_wait`] on a copy of the sample, which most syscalls need not make.
#[inline(always)]
pub fn on_syscall_exit(thread: &mut Thread, registers: Object, sample: &Sample) {
    if may_await(Call(sample.subject as u32)) {
        record_wait(thread, registers, &mut { *sample });
    }
}

/// Records a finished syscall a second time, keyed by its futex, if it was a futex wait.
#[inline(always)]
pub fn record_wait(thread: &mut Thread, registers: Object, sample: &mut Sample) {
    let call = Call(sample.subject as u32);
    if let Some(futex) = awaited(thread, call, registers) {
        let is_interrupted = thread.call_state == call_state::INTERRUPTED;
        thread.interrupted_wait = if is_interrupted { original(thread, call).0.into() } else { 0 };
        // A failed wait was ended by a timer or a signal, so the thread that happened to run the wake-up
        // is not its real waker.
        sample.waker = if sample.tag.errno() == 0 && !is_interrupted { thread.waker } else { 0 };
        (sample.tag, sample.subject) = (sample.tag.with_stream(FUTEX_STREAM.get()), futex.0);
        table::record_rare(&mut thread.cells, sample);
    }
}

/// Notes which thread wakes a futex waiter. Unlike `sched_wakeup`, `sched_waking` always runs in the waker.
#[btf_tracepoint(function = "sched_waking")]
fn waking(context: BtfTracePointContext) -> Option<()> {
    metered!(Scheduler, note_waker(&context))
}

#[inline(always)]
fn note_waker(context: &BtfTracePointContext) -> Option<()> {
    let thread = threads::get(Task::argument(context, 0)?)?;
    let call = Call(thread.call);
    if may_await(call) && Futex::can_be_awaited_by(original(thread, call)) {
        thread.waker = Task::current().visible_tid();
    }
    None
}
