//! Times the page faults of the traced threads.
//!
//! Hooks: the software perf events for a fault's start, and for its end as minor or major. A retry
//! raises neither again, and a fault that fails has no end. Kprobes, if any, add the fault's kind.
//! Yields: rows of [`Kind::Fault`].

use aya_ebpf::{
    macros::{kprobe, perf_event},
    programs::{PerfEventContext, ProbeContext},
};
use profiler_common::{
    layout::Field,
    ledger::Line,
    subject::fault,
    table::{Kind, Loss, Waits},
    thread::{Open, Sighting, Thread, role},
};

use crate::{
    atomic,
    config::config,
    control::{self, now_ns},
    kernel::Task,
    ledger,
    meter::metered,
    postgres, stacks, stalls, table, targets, threads,
};

const TASK_INTERRUPTIBLE: u32 = 1;
const TASK_UNINTERRUPTIBLE: u32 = 2;

#[perf_event]
fn fault_began(_: PerfEventContext) -> Option<()> {
    metered!(Fault, begin())
}

#[inline(always)]
fn begin() -> Option<()> {
    let task = Task::current();
    let thread = targets::state(task)?;
    if !targets::is_traced(task, thread) {
        return None;
    }
    if config!(ledger) == 0 {
        // Otherwise syscalls see to it, and there are fewer of them.
        postgres::attend(thread);
    }
    let now_ns = now_ns();
    if config!(ledger) != 0 {
        thread.fault.since_ns = 0;
        match ledger::line_of(task, thread) {
            Line::User => ledger::cross(thread, true, Line::User, now_ns),
            line => ledger::settle(thread, line, now_ns),
        }
    }
    if config!(scheduler) != 0 {
        thread.waits_before_fault = thread.waits;
    }
    thread.fault = Open { since_ns: now_ns, subject: fault::PLAIN.into() };
    None
}

#[perf_event]
fn minor_fault_ended(_: PerfEventContext) -> Option<()> {
    metered!(Fault, end(0))
}

#[perf_event]
fn major_fault_ended(_: PerfEventContext) -> Option<()> {
    metered!(Fault, end(fault::MAJOR))
}

#[inline(always)]
fn end(major: u32) -> Option<()> {
    let task = Task::current();
    let thread = threads::get(task)?;
    if thread.fault.since_ns == 0 {
        // The kernel skips a perf event's program without counting it.
        if thread.role == role::MEMBER {
            control::lose_if_open(Loss::Unpaired);
        }
        return None;
    }
    let now_ns = now_ns();
    if config!(ledger) != 0 {
        ledger::settle(thread, Line::Fault, now_ns);
    }
    let Open { since_ns, subject } = thread.fault;
    thread.fault.since_ns = 0;
    let waits = if config!(scheduler) != 0 {
        thread.waits.since(thread.waits_before_fault)
    } else {
        Waits::NONE
    };
    let open = Open { since_ns, subject: subject | u64::from(major) };
    table::record_span(&mut thread.owner, Kind::Fault, open, now_ns, waits);
    stalls::finish_compaction(thread);
    stacks::returning(thread);
    None
}

/// Declares a kprobe that gives the open fault a kind, unless it has one already.
macro_rules! marker {
    ($program:ident, $kind:expr) => {
        #[kprobe]
        fn $program(_: ProbeContext) -> Option<()> {
            let fault = &mut threads::get(Task::current())?.fault;
            if fault.subject == fault::PLAIN.into() {
                fault.subject = $kind.into();
            }
            None
        }
    };
}

marker!(fault_is_huge, fault::HUGE_PAGE);
marker!(fault_is_copy, fault::COPY_ON_WRITE);
marker!(fault_is_file, fault::FILE);
marker!(fault_is_swap, fault::SWAP);

/// Whether it sleeps in the kernel, having come in by no syscall. A stop is no sleep.
#[inline(always)]
fn sleeps_in_exception(task: Task) -> bool {
    task.state() & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE) != 0
        && !task.stays_in_kernel()
        && task.registers().is_some_and(|registers| registers.read::<i64>(Field::RegsSyscall) < 0)
}

/// Opens the fault that a thread was in before any probe met it.
#[inline(always)]
pub fn find(task: Task, thread: &mut Thread) {
    if config!(faults) != 0 && sleeps_in_exception(task) {
        atomic::replace(&mut thread.fault.since_ns, 0, thread.found_ns);
    }
}

/// Reports the fault that another thread sleeps in. Any other that looks open may have failed, and
/// only the ledger closes those at the end of their syscall.
#[inline(always)]
pub fn sight(task: Task, thread: &mut Thread, claim: bool, sighting: &mut Sighting) {
    let sleeps_in_call = config!(ledger) != 0 && task.state() & TASK_UNINTERRUPTIBLE != 0;
    if config!(faults) != 0 && (sleeps_in_call || sleeps_in_exception(task)) {
        let subject = thread.fault.subject | u64::from(fault::MAJOR);
        sighting.open[Kind::Fault as usize] =
            Open { since_ns: atomic::take_if(claim, &mut thread.fault.since_ns), subject };
    }
}
