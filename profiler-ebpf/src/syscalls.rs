//! Times every syscall of the traced threads.
//!
//! Hooks: `sys_enter`, `sys_exit`, `signal_deliver`, `sched_process_exit`.
//! Yields: rows of [`Kind::Syscall`].

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use profiler_common::{
    layout::Field,
    ledger::Line,
    syscall::{self, Call},
    table::{Control, Kind, Loss, Outcome, Tag, Waits},
    thread::{Open, Sighting, Thread, call_state::*, role},
};

use crate::{
    atomic,
    config::config,
    control::{self, now_ns},
    faults, futex,
    kernel::{Object, Task},
    ledger, mappings,
    meter::metered,
    postgres, stacks,
    table::{self, Sample},
    targets, threads,
};

/// `SIG_DFL` is 0 and `SIG_IGN` is 1.
const FIRST_HANDLER_ADDRESS: u64 = 2;

#[btf_tracepoint(function = "sys_enter")]
fn syscall_entered(context: BtfTracePointContext) -> Option<()> {
    metered!(Syscall, enter(&context))
}

#[inline(always)]
fn enter(context: &BtfTracePointContext) -> Option<()> {
    let task = Task::current();
    let thread = targets::state(task)?;
    if thread.call_state != IDLE {
        settle_last_call(thread);
    }
    let call = Call::new(context.arg(1), task.is_in_compat_call());
    let is_traced =
        targets::is_traced(task, thread) || (thread.role == role::LAUNCHED && call.is_exec());
    if is_traced {
        postgres::attend(thread);
    }
    let is_timed = is_traced && is_selected(call);
    if config!(scheduler) != 0 {
        thread.waits = Waits::NONE;
        (thread.waker, thread.held_ns) = (0, 0);
    }
    let now_ns = if is_timed || (is_traced && config!(ledger) != 0) { now_ns() } else { 0 };
    if config!(ledger) != 0 {
        // No fault lasts across a syscall's edge; one that failed has had no end.
        thread.fault.since_ns = 0;
        ledger::cross(thread, is_traced, Line::User, now_ns);
    }
    atomic::store(&mut thread.call, call.0);
    atomic::store(&mut thread.call_state, if is_timed { now_ns } else { IGNORED });
    None
}

#[btf_tracepoint(function = "sys_exit")]
fn syscall_left(context: BtfTracePointContext) -> Option<()> {
    metered!(Syscall, leave(&context))
}

#[inline(always)]
fn leave(context: &BtfTracePointContext) -> Option<()> {
    let thread = threads::get(Task::current())?;
    let since_ns = atomic::load(&thread.call_state);
    if since_ns == IGNORED && config!(ledger) == 0 {
        thread.call_state = IDLE;
        return None;
    }
    let now_ns = now_ns();
    if config!(ledger) != 0 {
        thread.fault.since_ns = 0;
        ledger::settle(thread, if since_ns == IDLE { Line::User } else { Line::Syscall }, now_ns);
        stacks::returning(thread);
        mappings::syscall_left(thread, Object::argument(context, 0)?, context.arg(1));
        if since_ns == IGNORED {
            thread.call_state = IDLE;
            return None;
        }
    }
    let control = control::get()?;
    let registers = Object::argument(context, 0)?;
    let call = Call(thread.call);
    let errno = syscall::errno(context.arg(1), call.is_compat());
    // Every state that is not a time is also less than the start.
    let is_inside =
        since_ns >= atomic::load(&control.start_ns) && now_ns <= atomic::load(&control.end_ns);
    if is_inside
        && call.has_number(registers.read(Field::RegsSyscall))
        && !syscall::is_interruption(errno)
    {
        thread.call_state = IDLE;
        let sample = sample(thread, tag(Outcome::Finished, errno), call, now_ns - since_ns);
        if config!(syscall_rows) != 0 {
            table::record(control, &mut thread.owner, sample);
        }
        if config!(server_count) != 0 {
            postgres::record(thread, &mut { sample });
        }
        if config!(futex_rows) != 0 {
            futex::record(thread, registers, &mut { sample });
        }
    } else {
        leave_irregularly(control, thread, registers, context.arg(1), now_ns);
    }
    None
}

/// A signal's handler decides whether the call that it interrupted fails or restarts.
#[btf_tracepoint(function = "signal_deliver")]
fn signal_taken(context: BtfTracePointContext) -> Option<()> {
    let thread = threads::get(Task::current())?;
    if config!(ledger) != 0 && thread.fault.since_ns != 0 {
        // The signal is the end of a fault that failed.
        ledger::settle(thread, Line::Fault, now_ns());
        thread.fault.since_ns = 0;
    }
    let action = Object::argument(&context, 2)?;
    if thread.call_state == INTERRUPTED
        && action.read::<u64>(Field::ActionHandler) >= FIRST_HANDLER_ADDRESS
    {
        (thread.call_state, thread.interrupted_wait) = (IDLE, 0);
        let restarts =
            syscall::restarts_after_handler(thread.interruption, action.read(Field::ActionFlags));
        note(
            thread,
            if restarts {
                tag(Outcome::Restarted, 0)
            } else {
                tag(Outcome::FailedLate, syscall::EINTR)
            },
        );
    }
    None
}

/// `exit` and `exit_group` never return: they end here.
#[btf_tracepoint(function = "sched_process_exit")]
fn call_died(_: BtfTracePointContext) -> Option<()> {
    let task = Task::current();
    let thread = threads::get(task)?;
    if thread.call_state >= FOUND_INSIDE {
        let now_ns = now_ns();
        if config!(ledger) != 0 {
            ledger::settle(thread, Line::Syscall, now_ns);
        }
        leave_irregularly(control::get()?, thread, task.registers()?, 0, now_ns);
    }
    None
}

#[inline(always)]
const fn tag(outcome: Outcome, errno: u32) -> Tag {
    Tag::new(Kind::Syscall, outcome, errno)
}

#[inline(always)]
fn sample(thread: &Thread, tag: Tag, call: Call, elapsed_ns: u64) -> Sample {
    let sample = Sample::new(tag, call.0.into(), elapsed_ns);
    if config!(scheduler) == 0 {
        return sample;
    }
    Sample {
        tag: tag.held_if(thread.held_ns > thread.waits.blocked_ns / 2),
        waits: thread.waits,
        ..sample
    }
}

#[inline(always)]
fn is_selected(call: Call) -> bool {
    // The load hides the call's range from the compiler, which would drop the bound as needless.
    config!(filter_calls) == 0
        || config!(selected_calls[atomic::load(&call.0) as usize % Call::COUNT]) != 0
}

/// Adds an untimed fact about the thread's last call.
#[inline(always)]
fn note(thread: &mut Thread, tag: Tag) {
    if config!(syscall_rows) != 0 && control::get().is_some_and(|control| control::is_open(control))
    {
        table::record_rare(&mut thread.owner, &mut Sample::new(tag, thread.call.into(), 0));
    }
}

#[inline(never)]
fn settle_last_call(thread: &mut Thread) {
    if thread.call_state == INTERRUPTED {
        // No handler ran, so the kernel has restarted it.
        note(thread, tag(Outcome::Restarted, 0));
    } else if thread.call_state > FOUND_INSIDE {
        control::lose_if_open(Loss::Unpaired);
    }
}

/// Any exit but the plain return of a call that lies inside the capture.
#[inline(never)]
fn leave_irregularly(
    control: &Control,
    thread: &mut Thread,
    registers: Object,
    result: u64,
    now_ns: u64,
) {
    // Until entries are seen too, the next call may begin unseen, and only the census could find it.
    if atomic::load(&thread.call_state) == UNSEEN && atomic::load(&control.is_attached) == 0 {
        return;
    }
    let number = registers.read(Field::RegsSyscall);
    // Once the capture has ended, the census may claim the same call.
    let state = atomic::swap(&mut thread.call_state, IDLE);
    let (start_ns, end_ns) = (atomic::load(&control.start_ns), atomic::load(&control.end_ns));
    if now_ns < start_ns {
        return;
    }
    let task = Task::current();
    let call = if state > FOUND_INSIDE {
        Call(thread.call)
    } else {
        Call::new(number, task.is_in_compat_call())
    };
    let mut errno = syscall::errno(result, call.is_compat());
    let since_ns = if state == FOUND_INSIDE { thread.found_ns } else { state };

    let (outcome, elapsed_ns) = if state < FOUND_INSIDE {
        if now_ns > end_ns || !targets::is_traced(task, thread) {
            return;
        }
        // Seccomp runs before `sys_enter`, so a call that it denies has only an exit.
        if !task.has_seccomp() || (state != IDLE && errno == 0) {
            if state == IDLE {
                control::lose(Loss::Unpaired);
            }
            return;
        }
        (Outcome::Finished, 0)
    } else if since_ns > end_ns {
        return;
    } else if !call.has_number(number) && !call.is_exec() && !call.is_sigreturn() {
        return control::lose(Loss::Unpaired);
    } else if state < start_ns || now_ns > end_ns {
        errno = 0;
        (Outcome::Unfinished, now_ns.min(end_ns).saturating_sub(since_ns.max(start_ns)))
    } else {
        if call.is_sigreturn() {
            errno = 0;
        } else if syscall::is_interruption(errno) {
            thread.call_state = INTERRUPTED;
            thread.interruption = core::mem::take(&mut errno);
        }
        (Outcome::Finished, now_ns - since_ns)
    };
    if is_selected(call) {
        let mut sample = sample(thread, tag(outcome, errno), call, elapsed_ns);
        if state < FOUND_INSIDE {
            sample.waits = Waits::NONE;
        }
        if config!(syscall_rows) != 0 {
            table::record_rare(&mut thread.owner, &mut sample);
        }
        postgres::record(thread, &mut sample);
        futex::record(thread, registers, &mut sample);
    }
}

/// The call that a task's saved registers show it to be in.
///
/// Entry code presets the result to `-ENOSYS`, and an interrupt or a fault sets the number to -1.
#[inline(always)]
fn call_in_registers(task: Task) -> Option<Call> {
    let registers = task.registers()?;
    let number: u64 = registers.read(Field::RegsSyscall);
    let is_pending = syscall::errno(registers.read(Field::RegsResult), false) == syscall::ENOSYS;
    (is_pending && number as i64 >= 0 && !task.is_kernel_thread())
        .then(|| Call::new(number, task.is_in_compat_call()))
}

/// Notes whether a thread that no probe has met is in a call.
#[inline(always)]
pub fn find(task: Task, thread: &mut Thread) {
    if atomic::load(&thread.call_state) == UNSEEN {
        thread.found_ns = now_ns();
        let state = if call_in_registers(task).is_some() { FOUND_INSIDE } else { FOUND_OUTSIDE };
        if atomic::replace(&mut thread.call_state, UNSEEN, state) {
            faults::find(task, thread);
        }
    }
}

/// Reports another thread's open call. With `claim`, the thread itself will not report it too.
#[inline(always)]
pub fn sight(task: Task, thread: &mut Thread, claim: bool, sighting: &mut Sighting) {
    let state = atomic::load(&thread.call_state);
    let (call, since_ns) = match state {
        ..FOUND_INSIDE => return,
        FOUND_INSIDE => {
            match task.registers().map(|registers| registers.read::<i64>(Field::RegsSyscall)) {
                Some(number @ 0..) => {
                    (Call::new(number as u64, task.is_in_compat_call()), thread.found_ns)
                }
                _ => return,
            }
        }
        _ => (Call(atomic::load(&thread.call)), state),
    };
    // The call just read belongs to the state only if that has not changed since.
    let state_after = if claim {
        atomic::swap(&mut thread.call_state, IGNORED)
    } else {
        atomic::load(&thread.call_state)
    };
    if state_after == state && is_selected(call) {
        if config!(syscall_rows) != 0 {
            sighting.open[Kind::Syscall as usize] = Open { since_ns, subject: call.0.into() };
        }
        if let Some(futex) =
            task.registers().and_then(|registers| futex::awaited(thread, call, registers))
        {
            sighting.open[Kind::Futex as usize] = Open { since_ns, subject: futex.0 };
        }
    }
}
