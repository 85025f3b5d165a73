//! Follows traced threads onto and off the CPUs, to account for their time by category (the ledger) and
//! to time sleeps.
//!
//! Hooks: `sched_switch`, `sched_wakeup`, `sched_process_exit`. The first two run under the lock of
//! the thread's run queue, so they never race each other.
//! Yields: the ledger's off-CPU and interrupt categories, and the off-CPU time of each syscall and fault.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use profiler_common::{
    control::Control,
    cpu::Cpu,
    ledger::{Line, run_state},
    thread::Thread,
};

use crate::{
    atomic,
    config::config,
    control::{self, now_ns},
    enricher,
    kernel::{TASK_DEAD, Task, is_uninterruptible},
    ledger, lines, locks,
    meter::metered,
    sleeps, stacks, sync_waits, threads,
};

/// Whether these probes keep anything in the threads' state. They can also be attached for `sync_waits` or `locks` alone.
#[inline(always)]
fn follows_threads() -> bool {
    config!(scheduler) != 0 || config!(times_sleeps) != 0
}

#[btf_tracepoint(function = "sched_switch")]
fn switched(context: BtfTracePointContext) -> Option<()> {
    metered!(Scheduler, |cpu| switch(&context, cpu))
}

#[inline(always)]
fn switch(context: &BtfTracePointContext, cpu: &Cpu) -> Option<()> {
    let (previous, next) = (Task::argument(context, 1)?, Task::argument(context, 2)?);
    sync_waits::on_switch(context, previous, next);
    locks::on_switch(previous, next);
    if !follows_threads() {
        return None;
    }
    let (leaving, arriving) = (threads::get(previous), threads::get(next));
    if leaving.is_none() && arriving.is_none() {
        return None;
    }
    let (now_ns, control) = (now_ns(), control::get());
    if let Some(thread) = leaving {
        let is_preempted = context.arg::<u8>(0) != 0;
        if config!(scheduler) != 0 {
            settle_leaving(control, cpu, previous, thread, is_preempted, now_ns);
        }
        sleeps::on_switch_out(previous, thread, is_preempted, now_ns);
    }
    let thread = arriving?;
    if config!(scheduler) != 0 {
        ledger::on_switch_in(control, cpu, next, thread, now_ns);
    }
    sleeps::on_switch_in(next, thread, now_ns);
    None
}

/// Updates the time totals of a thread that leaves its CPU, and notes whether the thread has blocked.
#[inline(always)]
fn settle_leaving(
    control: &Control,
    cpu: &Cpu,
    task: Task,
    thread: &mut Thread,
    is_preempted: bool,
    now_ns: u64,
) {
    let line = lines::current(task, thread);
    ledger::settle_inline(control, cpu, thread, line, now_ns);
    if thread.ledger.run_state != run_state::ON_CPU {
        return;
    }
    // A thread can be preempted just after it has set a sleeping state, and is then still runnable.
    let state = if is_preempted { 0 } else { task.state() };
    thread.ledger.woken_ns = 0;
    thread.ledger.schedstat = task.schedstat();
    thread.ledger.is_uninterruptible = is_uninterruptible(state).into();
    let run_state = match state {
        0 => run_state::RUNNABLE,
        TASK_DEAD => run_state::UNTRACED,
        _ => run_state::BLOCKED,
    };
    atomic::store(&mut thread.ledger.run_state, run_state);
    if state == TASK_DEAD {
        ledger::flush_to_table(thread);
        enricher::on_last_switch(thread);
    } else if line == Line::User {
        stacks::on_user_preemption(control, thread, now_ns);
    }
}

/// Notes when a thread is woken. This probe can run in an interrupt, and for a thread that has not left
/// its CPU yet.
#[btf_tracepoint(function = "sched_wakeup")]
fn woken(context: BtfTracePointContext) -> Option<()> {
    metered!(Scheduler, wake(&context))
}

#[inline(always)]
fn wake(context: &BtfTracePointContext) -> Option<()> {
    let task = Task::argument(context, 0)?;
    sync_waits::on_wakeup(task);
    let thread = follows_threads().then(|| threads::get(task))??;
    if config!(scheduler) != 0
        && matches!(thread.ledger.run_state, run_state::BLOCKED | run_state::UNKNOWN)
    {
        thread.ledger.woken_ns = now_ns();
    }
    sleeps::on_wakeup(thread);
    None
}

/// Reports an exiting thread's time totals, at the last moment at which the thread is sure to have its ids.
#[btf_tracepoint(function = "sched_process_exit")]
fn exiting(_: BtfTracePointContext) -> Option<()> {
    let task = Task::current();
    let thread = threads::get(task)?;
    ledger::settle(thread, lines::current(task, thread), now_ns());
    if thread.ledger.run_state == run_state::ON_CPU {
        ledger::flush_to_table(thread);
    }
    None
}
