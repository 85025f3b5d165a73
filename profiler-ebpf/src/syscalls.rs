//! Times every syscall of the traced threads.
//!
//! Hooks: `sys_enter`, `sys_exit`, `signal_deliver`, `sched_process_exit`.
//! Yields: rows of [`Kind::Syscall`].

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use profiler_common::{
    layout::Field,
    syscall::{self, Call},
    table::{Control, Kind, Loss, Outcome, Tag},
    thread::{Sighting, Thread, call_state::*, role},
};

use crate::{
    atomic,
    config::config,
    control::{self, now_ns},
    kernel::{Object, Task},
    table, targets, threads,
};

/// `SIG_DFL` is 0 and `SIG_IGN` is 1.
const FIRST_HANDLER_ADDRESS: u64 = 2;

#[btf_tracepoint(function = "sys_enter")]
fn syscall_entered(context: BtfTracePointContext) -> Option<()> {
    let task = Task::current();
    let thread = targets::state(task)?;
    if thread.call_state != IDLE {
        settle_last_call(thread);
    }
    let call = Call::new(context.arg(1), task.is_in_compat_call());
    let is_traced =
        targets::is_traced(task, thread) || (thread.role == role::LAUNCHED && call.is_exec());
    if is_traced && is_selected(call) {
        atomic::store(&mut thread.call, call.0);
        atomic::store(&mut thread.call_state, now_ns());
    } else {
        thread.call_state = IGNORED;
    }
    None
}

#[btf_tracepoint(function = "sys_exit")]
fn syscall_left(context: BtfTracePointContext) -> Option<()> {
    let thread = threads::get(Task::current())?;
    let since_ns = atomic::load(&thread.call_state);
    if since_ns == IGNORED {
        thread.call_state = IDLE;
        return None;
    }
    let now_ns = now_ns();
    let control = control::get()?;
    let number = Object::argument(&context, 0)?.read(Field::RegsSyscall);
    let call = Call(thread.call);
    let errno = syscall::errno(context.arg(1), call.is_compat());
    // Every state that is not a time is also less than the start.
    let is_inside =
        since_ns >= atomic::load(&control.start_ns) && now_ns <= atomic::load(&control.end_ns);
    if is_inside && call.has_number(number) && !syscall::is_interruption(errno) {
        thread.call_state = IDLE;
        table::record(
            control,
            thread,
            tag(Outcome::Finished, errno),
            call.0.into(),
            now_ns - since_ns,
        );
    } else {
        leave_irregularly(control, thread, number, context.arg(1), now_ns);
    }
    None
}

/// A signal's handler decides whether the call that it interrupted fails or restarts.
#[btf_tracepoint(function = "signal_deliver")]
fn signal_taken(context: BtfTracePointContext) -> Option<()> {
    let thread = threads::get(Task::current())?;
    let action = Object::argument(&context, 2)?;
    if thread.call_state == INTERRUPTED
        && action.read::<u64>(Field::ActionHandler) >= FIRST_HANDLER_ADDRESS
    {
        thread.call_state = IDLE;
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
        let number = task.registers()?.read(Field::RegsSyscall);
        leave_irregularly(control::get()?, thread, number, 0, now_ns());
    }
    None
}

#[inline(always)]
const fn tag(outcome: Outcome, errno: u32) -> Tag {
    Tag::new(Kind::Syscall, outcome, errno)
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
    if let Some(control) = control::get().filter(|control| control::is_open(control)) {
        table::record_rare(control, thread, tag, thread.call.into(), 0);
    }
}

#[inline(never)]
fn settle_last_call(thread: &mut Thread) {
    if thread.call_state == INTERRUPTED {
        // No handler ran, so the kernel has restarted it.
        note(thread, tag(Outcome::Restarted, 0));
    } else if thread.call_state > FOUND_INSIDE
        && control::get().is_some_and(|control| control::is_open(control))
    {
        control::lose(Loss::Unpaired);
    }
}

/// Any exit but the plain return of a call that lies inside the capture.
#[inline(never)]
fn leave_irregularly(
    control: &Control,
    thread: &mut Thread,
    number: u64,
    result: u64,
    now_ns: u64,
) {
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
        table::record_rare(control, thread, tag(outcome, errno), call.0.into(), elapsed_ns);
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

/// Reports another thread's open call. With `claim`, the thread itself will not report it too.
#[inline(always)]
pub fn sight(task: Task, thread: &mut Thread, claim: bool, sighting: &mut Sighting) {
    if atomic::load(&thread.call_state) == UNSEEN {
        thread.found_ns = now_ns();
        let state = if call_in_registers(task).is_some() { FOUND_INSIDE } else { FOUND_OUTSIDE };
        atomic::replace(&mut thread.call_state, UNSEEN, state);
    }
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
        sighting.call = call.0;
        sighting.call_since_ns = since_ns;
    }
}
