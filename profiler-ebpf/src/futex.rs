//! Sums the syscalls that wait on a futex, by futex.
//!
//! Hooks: `sched_waking`, besides those of syscalls and the scheduler. Yields: rows of [`Kind::Futex`].

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use profiler_common::{
    futex::Futex,
    layout::Field,
    syscall::Call,
    table::Kind,
    thread::{Thread, call_state},
};

use crate::{
    config::config,
    kernel::{Object, Task},
    meter::metered,
    table::{self, Sample},
    threads,
};

/// The call itself, or the one that it goes on with.
#[inline(always)]
fn original(thread: &Thread, call: Call) -> Call {
    if call.is_restart() { Call(thread.interrupted_wait as u32) } else { call }
}

/// A syscall leaves its argument registers as they were.
#[inline(always)]
pub fn awaited(thread: &Thread, call: Call, registers: Object) -> Option<Futex> {
    if config!(futex_rows) == 0 {
        return None;
    }
    let call = Some(original(thread, call)).filter(|&call| Futex::concerns(call))?;
    let (di, si, r10) = (
        registers.read(Field::RegsDi),
        registers.read(Field::RegsSi),
        registers.read(Field::RegsR10),
    );
    let (bx, cx): (u64, u64) = (registers.read(Field::RegsBx), registers.read(Field::RegsCx));
    Futex::awaited_by(
        call,
        if call.is_compat() { [bx as u32 as u64, cx, si] } else { [di, si, r10] },
    )
}

/// Records a syscall's sample again, under its futex, if it was a wait.
#[inline(always)]
pub fn record(thread: &mut Thread, registers: Object, sample: &mut Sample) {
    let call = Call(sample.subject as u32);
    if let Some(futex) = awaited(thread, call, registers) {
        let is_interrupted = thread.call_state == call_state::INTERRUPTED;
        thread.interrupted_wait = if is_interrupted { original(thread, call).0.into() } else { 0 };
        // A timer or a signal ends a wait that fails, in whichever thread it happens to land.
        sample.waker = if sample.tag.errno() == 0 && !is_interrupted { thread.waker } else { 0 };
        (sample.tag, sample.subject) = (sample.tag.with_kind(Kind::Futex), futex.0);
        table::record_rare(&mut thread.owner, sample);
    }
}

/// Unlike `sched_wakeup`, this always runs in the waker.
#[btf_tracepoint(function = "sched_waking")]
fn waking(context: BtfTracePointContext) -> Option<()> {
    metered!(Scheduler, note_waker(&context))
}

#[inline(always)]
fn note_waker(context: &BtfTracePointContext) -> Option<()> {
    let thread = threads::get(Task::argument(context, 0)?)?;
    if Futex::concerns(original(thread, Call(thread.call))) {
        thread.waker = Task::current().visible_tid();
    }
    None
}
