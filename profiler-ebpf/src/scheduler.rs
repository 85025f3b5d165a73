//! Follows traced threads onto and off the CPUs.
//!
//! Hooks: `sched_switch`, `sched_wakeup`, `sched_process_exit`. The first two run under the lock of
//! the thread's run queue, so they never race each other.
//! Yields: the ledger's off-CPU and interrupt lines, and the waits of each call.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use profiler_common::ledger::{Line, place};

use crate::{atomic, control::now_ns, kernel::Task, ledger, meter::metered, stacks, threads};

const TASK_UNINTERRUPTIBLE: u32 = 2;
const TASK_DEAD: u32 = 0x80;
/// An idle kernel thread sleeps uninterruptibly too, with this flag.
const TASK_NOLOAD: u32 = 0x400;

#[btf_tracepoint(function = "sched_switch")]
fn switched(context: BtfTracePointContext) -> Option<()> {
    metered!(Scheduler, switch(&context))
}

#[inline(always)]
fn switch(context: &BtfTracePointContext) -> Option<()> {
    let (previous, next) = (Task::argument(context, 1)?, Task::argument(context, 2)?);
    let (leaving, arriving) = (threads::get(previous), threads::get(next));
    if leaving.is_none() && arriving.is_none() {
        return None;
    }
    let now_ns = now_ns();
    if let Some(thread) = leaving {
        let line = ledger::line_of(previous, thread);
        ledger::settle(thread, line, now_ns);
        if thread.ledger.place == place::ON_CPU {
            // A thread can be preempted just after it has set out to sleep.
            let state = if context.arg::<u8>(0) != 0 { 0 } else { previous.state() };
            thread.ledger.woken_ns = 0;
            thread.ledger.is_held =
                (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD) == TASK_UNINTERRUPTIBLE).into();
            let place = match state {
                0 => place::RUNNABLE,
                TASK_DEAD => place::OUTSIDE,
                _ => place::BLOCKED,
            };
            atomic::store(&mut thread.ledger.place, place);
            if state == TASK_DEAD {
                ledger::hand_over(thread);
            } else if line == Line::User {
                stacks::preempted(thread, now_ns);
            }
        }
    }
    ledger::arrive(next, arriving?, now_ns);
    None
}

/// This can run in an interrupt, and for a thread that has not left its CPU yet.
#[btf_tracepoint(function = "sched_wakeup")]
fn woken(context: BtfTracePointContext) -> Option<()> {
    metered!(Scheduler, wake(&context))
}

#[inline(always)]
fn wake(context: &BtfTracePointContext) -> Option<()> {
    let ledger = &mut threads::get(Task::argument(context, 0)?)?.ledger;
    if ledger.place == place::BLOCKED || ledger.place == place::UNKNOWN {
        ledger.woken_ns = now_ns();
    }
    None
}

/// The last moment at which a thread is sure to have its ids.
#[btf_tracepoint(function = "sched_process_exit")]
fn exiting(_: BtfTracePointContext) -> Option<()> {
    let task = Task::current();
    let thread = threads::get(task)?;
    ledger::settle(thread, ledger::line_of(task, thread), now_ns());
    if thread.ledger.place == place::ON_CPU {
        ledger::hand_over(thread);
    }
    None
}
