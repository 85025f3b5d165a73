//! Keeps each traced thread's [`Ledger`].
//!
//! Only the thread's own events and its context switches write one. They move `since_ns` before
//! they add to a line, and the census reads in the opposite order, so that it can see too little,
//! which it makes up next time, but never too much.

use profiler_common::{
    ledger::{CROSSINGS, Ledger, Line, Split, TURNS, Totals, place},
    table::{Control, Loss},
    thread::{Thread, call_state},
};

use crate::{
    atomic,
    config::config,
    control::{self, now_ns},
    global::global,
    interrupts,
    kernel::Task,
    stacks, table, targets,
};

/// The line that a thread is on while it has a CPU.
#[inline(always)]
pub fn line_of(task: Task, thread: &Thread) -> Line {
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

/// A new thread waits for its first CPU.
#[inline(always)]
pub fn begin(thread: &mut Thread) {
    if config!(scheduler) != 0 {
        thread.ledger.since_ns = now_ns();
        thread.ledger.place = place::RUNNABLE;
    }
}

/// When the unsettled time began, for a thread that may not have had an event yet.
#[inline(always)]
fn since_ns(thread: &Thread, place: u32, now_ns: u64) -> u64 {
    match (place, thread.found_ns) {
        (place::OUTSIDE, _) | (place::UNKNOWN, 0) => now_ns,
        (place::UNKNOWN, found_ns) => found_ns,
        _ => atomic::load(&thread.ledger.since_ns),
    }
}

/// Moves the ledger's clock on, and returns the time to be charged.
#[inline(always)]
fn advance(control: &Control, ledger: &mut Ledger, now_ns: u64) -> u64 {
    let open_ns =
        ledger.open_ns(atomic::load(&control.start_ns), now_ns.min(atomic::load(&control.end_ns)));
    atomic::store(&mut ledger.since_ns, now_ns);
    open_ns
}

#[inline(always)]
fn charge(totals: &mut Totals, line: Line, ns: u64) {
    let total = &mut totals[line as usize % CROSSINGS];
    atomic::store(total, *total + ns);
}

/// Charges time that a switch or a wake-up has ended unseen. That is a loss even if it comes to light
/// after the end, but not once the probes are being detached, when the ledgers have been read.
#[inline(always)]
fn charge_gap(control: &Control, totals: &mut Totals, ns: u64) {
    charge(totals, Line::Unaccounted, ns);
    if ns != 0 && atomic::load(&control.is_attached) != 0 {
        control::lose(Loss::Transition);
    }
}

/// Charges the current thread's time since its last event to `line`.
#[inline(always)]
pub fn settle(thread: &mut Thread, line: Line, now_ns: u64) {
    let Some(control) = control::get() else { return };
    if thread.ledger.place != place::ON_CPU && !resume(control, thread, now_ns) {
        return;
    }
    let ledger = &mut thread.ledger;
    let open_ns = advance(control, ledger, now_ns);
    let Split { first_ns, second_ns } =
        ledger.on_cpu(open_ns, interrupts::total_ns(interrupts::current_cpu()));
    charge(&mut ledger.totals, line, first_ns);
    if second_ns != 0 {
        ledger.irq_mark_ns += second_ns;
        charge(&mut ledger.totals, Line::Irq, second_ns);
    }
}

/// [`settle`], as the thread enters the kernel from user mode. `now_ns` matters only if it is traced.
#[inline(always)]
pub fn cross(thread: &mut Thread, is_traced: bool, line: Line, now_ns: u64) {
    if !is_traced {
        thread.ledger.place = place::OUTSIDE;
        return;
    }
    settle(thread, line, now_ns);
    if control::get().is_some_and(|control| control::is_open(control)) {
        thread.ledger.totals[CROSSINGS] += 1;
        stacks::crossed(thread, now_ns);
    }
}

/// The current thread has an event, and its ledger does not have it on a CPU. Returns whether it is
/// traced.
#[inline(never)]
fn resume(control: &Control, thread: &mut Thread, now_ns: u64) -> bool {
    if !targets::is_traced(Task::current(), thread) {
        thread.ledger.place = place::OUTSIDE;
        return false;
    }
    let place = thread.ledger.place;
    let since_ns = since_ns(thread, place, now_ns);
    let ledger = &mut thread.ledger;
    atomic::store(&mut ledger.since_ns, since_ns);
    // A CPU's total counts from the capture's start, which suits a thread that has run since then.
    if place != place::UNKNOWN || since_ns > atomic::load(&control.start_ns) {
        ledger.irq_mark_ns = interrupts::total_ns(interrupts::current_cpu());
    }
    if place == place::RUNNABLE || place == place::BLOCKED {
        let open_ns = advance(control, ledger, now_ns);
        charge_gap(control, &mut ledger.totals, open_ns);
    }
    atomic::store(&mut ledger.place, place::ON_CPU);
    true
}

/// Charges a thread's time off the CPU, as it gets one.
#[inline(always)]
pub fn arrive(task: Task, thread: &mut Thread, now_ns: u64) {
    let Some(control) = control::get() else { return };
    let place = thread.ledger.place;
    if place == place::UNKNOWN || place == place::OUTSIDE {
        thread.ledger.since_ns = since_ns(thread, place, now_ns);
    }
    let is_traced = targets::is_traced(task, thread);
    let ledger = &mut thread.ledger;
    let open_ns = advance(control, ledger, now_ns);
    match ledger.off_cpu(open_ns, now_ns.min(atomic::load(&control.end_ns))) {
        _ if !is_traced || open_ns == 0 => {}
        Some(wait @ Split { first_ns, second_ns }) => {
            charge(&mut ledger.totals, Line::Blocked, first_ns);
            charge(&mut ledger.totals, Line::RunQueue, second_ns);
            ledger.totals[TURNS] += 1;
            thread.held_ns += first_ns * u64::from(ledger.is_held);
            thread.waits.blocked_ns += first_ns;
            thread.waits.runqueue_ns += second_ns;
            stacks::waited(task, thread, wait, now_ns.min(atomic::load(&control.end_ns)));
        }
        None => charge_gap(control, &mut ledger.totals, open_ns),
    }
    thread.sampling.odds = 0;
    let ledger = &mut thread.ledger;
    ledger.irq_mark_ns = interrupts::total_ns(interrupts::current_cpu());
    atomic::store(&mut ledger.place, if is_traced { place::ON_CPU } else { place::OUTSIDE });
}

global! {
    /// Replaces a total by its gain since the last report. The census and a dying thread may race
    /// here, and each nanosecond still goes to only one of them.
    fn take_gain(reported: &mut u64, total: &mut u64;) {
        let before = atomic::load(reported);
        let is_ours = *total > before && atomic::replace(reported, before, *total);
        *total = if is_ours { *total - before } else { 0 };
    }
}

#[inline(always)]
fn take_gains(reported: &mut Totals, totals: &mut Totals) {
    reported.iter_mut().zip(totals).for_each(|(reported, total)| take_gain(reported, total));
}

/// Hands the current thread's ledger over through the table, since no census may see it again.
#[inline(never)]
pub fn hand_over(thread: &mut Thread) {
    let Some(control) = control::get() else { return };
    // While the probes are being detached they miss events, and the census has had it all.
    if atomic::load(&control.start_ns) == u64::MAX || atomic::load(&control.is_attached) == 0 {
        return;
    }
    let Some(identity) = table::identity(control, thread) else {
        return control::lose(Loss::ThreadTime);
    };
    let mut gains = [0; _];
    for (gain, total) in gains.iter_mut().zip(&thread.ledger.totals) {
        *gain = atomic::load(total);
    }
    take_gains(&mut thread.reported, &mut gains);
    for (sum, gain) in identity.time.iter_mut().zip(&gains) {
        *sum += gain;
    }
}

/// Reports another thread's ledger, as if it were settled now.
#[inline(never)]
pub fn sight(task: Task, thread: &mut Thread, totals: &mut Totals) {
    let Some(control) = control::get() else { return };
    for (copy, total) in totals.iter_mut().zip(&thread.ledger.totals) {
        *copy = atomic::load(total);
    }
    let (start_ns, now_ns) =
        (atomic::load(&control.start_ns), now_ns().min(atomic::load(&control.end_ns)));
    let place = atomic::load(&thread.ledger.place);
    let line = line_of(task, thread);
    let since_ns = since_ns(thread, place, now_ns);
    let is_dead = task.is_exiting() && place == place::UNKNOWN;
    let open_ns = now_ns.saturating_sub(since_ns.max(start_ns));
    let ledger = &thread.ledger;
    if is_dead || !targets::is_traced(task, thread) {
    } else if place == place::ON_CPU || (place == place::UNKNOWN && task.is_on_cpu()) {
        let has_mark = place == place::ON_CPU || since_ns <= start_ns;
        let irq_total_ns = task.cpu().filter(|_| has_mark).map_or(0, interrupts::total_ns);
        let Split { first_ns, second_ns } = ledger.on_cpu(open_ns, irq_total_ns);
        charge(totals, line, first_ns);
        charge(totals, Line::Irq, second_ns);
    } else {
        let is_asleep = place == place::UNKNOWN && ledger.woken_ns == 0 && task.state() != 0;
        let asleep = Split { first_ns: open_ns, second_ns: 0 };
        let split = ledger.off_cpu(open_ns, now_ns).filter(|_| !is_asleep).unwrap_or(asleep);
        charge(totals, Line::Blocked, split.first_ns);
        charge(totals, Line::RunQueue, split.second_ns);
        stacks::sight(task, thread, split, now_ns);
    }
    take_gains(&mut thread.reported, totals);
}
