//! Sums the syscalls that wait on a futex, by futex.
//!
//! Hooks: `sched_waking`, besides those of syscalls and the scheduler. Yields: rows of [`Kind::Futex`].

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use profiler_common::{
    futex::Futex,
    layout::Field,
    syscall::Call,
    table::{Control, Kind},
    thread::{Thread, call_state},
};

use crate::{
    config::config,
    kernel::{Object, Task},
    table::{self, Sample},
    threads,
};

/// A syscall leaves its argument registers as they were.
#[inline(always)]
pub fn awaited(call: Call, registers: Object) -> Option<Futex> {
    if config!(futex_rows) == 0 || !Futex::concerns(call) {
        return None;
    }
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
pub fn record(control: &Control, thread: &mut Thread, registers: Object, call: Sample) {
    if let Some(futex) = awaited(Call(call.subject as u32), registers) {
        // A timer or a signal ends a wait that fails, in whichever thread it happens to land.
        let is_woken = call.tag.errno() == 0 && thread.call_state != call_state::INTERRUPTED;
        let waker = if is_woken { thread.waker } else { 0 };
        let sample =
            Sample { tag: call.tag.with_kind(Kind::Futex), subject: futex.0, waker, ..call };
        table::record_rare(control, &mut thread.owner, &sample);
    }
}

/// Unlike `sched_wakeup`, this always runs in the waker.
#[btf_tracepoint(function = "sched_waking")]
fn waking(context: BtfTracePointContext) -> Option<()> {
    let thread = threads::get(Task::argument(&context, 0)?)?;
    if Futex::concerns(Call(thread.call)) {
        thread.waker = Task::current().visible_tid();
    }
    None
}
