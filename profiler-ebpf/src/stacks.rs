//! Samples the stacks of the traced threads, by time and never by event.
//!
//! Hooks: a perf event on each CPU, besides those of the ledger, which call in here.
//! Yields: the records of [`profiler_common::stack`].

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    bindings::BPF_RB_NO_WAKEUP,
    btf_maps::RingBuf,
    helpers::{bpf_get_stack, bpf_get_task_stack, bpf_ringbuf_reserve, bpf_ringbuf_submit},
    macros::{btf_map, perf_event},
    programs::PerfEventContext,
};
use profiler_common::{
    layout::Field,
    ledger::{Line, Split, place},
    postgres::{Member, role},
    stack::{self, *},
    table::{Identity, Loss},
    thread::Thread,
};

use crate::{
    atomic,
    config::config,
    control::{self, now_ns},
    global::global,
    interrupts,
    kernel::Task,
    ledger,
    meter::metered,
    postgres, targets, threads, user_memory,
};

/// The loader sets the real size.
#[btf_map]
static STACKS: RingBuf<Weight, PAGE> = RingBuf::new();

/// The index of the instruction pointer in `struct bpf_perf_event_data`.
const CONTEXT_IP: usize = 16;
/// A stack whose end is not known gets this many pages.
const GUESSED_PAGES: u64 = 8;
/// An address further than this above the stack pointer is not the end of that stack.
const LARGEST_STACK: u64 = 8 << 20;

/// Room for a record and `extra` bytes after it, with its head filled in. It concerns the current
/// thread, unless another is given.
#[inline(always)]
pub fn reserve<T>(kind: u32, other: Option<Task>, extra: usize) -> Option<&'static mut T> {
    let (ring, size) = ((&raw const STACKS).cast_mut().cast(), size_of::<T>() + extra);
    let is_sample = matches!(kind, record::WEIGHT | record::USER | record::USER_AHEAD);
    atomic::add(&mut control::get()?.ring_pressure, if is_sample { size as u64 } else { URGENT });
    // SAFETY: every record is plain integers, and starts with a head.
    let Some(head) = (unsafe { bpf_ringbuf_reserve(ring, size as u64, 0).cast::<Head>().as_mut() })
    else {
        control::lose(Loss::Stacks);
        return None;
    };
    head.kind = kind;
    match other {
        Some(task) => introduce(task, head),
        None => introduce_current(head),
    }
    // SAFETY: as above.
    Some(unsafe { &mut *(&raw mut *head).cast() })
}

global! {
    fn introduce_current(head: &mut Head;) {
        if config!(stack_lines) != 0 {
            introduce(Task::current(), head);
        }
    }
}

#[inline(always)]
fn introduce(task: Task, head: &mut Head) {
    head.pid = task.visible_pid();
    head.tid = task.visible_tid();
    head.global_tid = task.global_tid();
    head.serial = 0;
    head.image = [0; 2];
    if let Some(memory) = task.memory() {
        head.image = [memory.read(Field::MmCodeStart), memory.read(Field::MmStackStart)];
    }
}

/// The reader polls: a wake-up would cost the traced thread an interrupt.
#[inline(always)]
pub fn submit<T>(record: &'static mut T) {
    // SAFETY: the verifier checks that it came from `reserve`.
    unsafe { bpf_ringbuf_submit((&raw mut *record).cast(), BPF_RB_NO_WAKEUP.into()) }
}

#[inline(always)]
fn is_wanted(line: u32) -> bool {
    config!(stack_lines) >> line & 1 != 0
}

#[inline(always)]
fn draw(class: usize, span_ns: u64, now_ns: u64) -> u64 {
    control::get().map_or(0, |control| {
        stack::draw(span_ns, atomic::load(&control.stack_periods_ns[class]), now_ns)
    })
}

#[inline(always)]
fn is_open() -> bool {
    control::get().is_some_and(|control| control::is_open(control))
}

/// A main thread's stack ends where the kernel began it, and libc puts any other's just below the
/// thread's own storage.
#[inline(never)]
fn read_registers(task: Task, out: &mut Registers) {
    *out = Registers { ip: 0, sp: 0, bp: 0, pages: 0 };
    let (Some(registers), Some(memory)) = (task.registers(), task.memory()) else { return };
    let sp: u64 = registers.read(Field::RegsSp);
    let base = sp & !(PAGE as u64 - 1);
    let ends = [memory.read::<u64>(Field::MmStackStart), task.0.read(Field::TaskFsBase)];
    let size = ends[0].wrapping_sub(base).min(ends[1].wrapping_sub(base));
    let pages = if size < LARGEST_STACK { size / PAGE as u64 + 1 } else { GUESSED_PAGES };
    *out = Registers {
        ip: registers.read(Field::RegsIp),
        sp,
        bp: registers.read(Field::RegsBp),
        pages: pages.min(MAX_PAGES as u64),
    };
}

global! {
    /// Sends the current thread's user stack. One page that is not in memory would blank a whole read.
    fn send_user(thread: &mut Thread; kind: u32) {
        if config!(stack_lines) == 0 {
            return;
        }
        thread.sampling.is_owed = 0;
        let (task, serial) = (Task::current(), atomic::add(&mut thread.sampling.serial, 1));
        let mut registers = Registers { ip: 0, sp: 0, bp: 0, pages: 0 };
        read_registers(task, &mut registers);
        registers.pages = registers.pages.min(config!(stack_pages).into());
        // The verifier needs a size that is a constant on each path, and the compiler must not see why.
        let mut room = 2;
        while atomic::load(&room) < registers.pages.min(MAX_PAGES as u64) as usize {
            room *= 2;
            if room >= MAX_PAGES {
                break;
            }
        }
        let room = atomic::load(&room);
        let Some(stack) = reserve::<UserStack>(kind, None, room * PAGE) else { return };
        (stack.head.serial, stack.registers, stack.present) = (serial, registers, 0);
        postgres::read_status(thread, &mut stack.status, u32::MAX);
        let bytes = (&raw mut *stack).wrapping_add(1).cast::<[u8; PAGE]>();
        for page in 0..room {
            if page as u64 >= atomic::load(&stack.registers.pages) {
                break;
            }
            let from = (atomic::load(&stack.registers.sp) & !(PAGE as u64 - 1)) + (page * PAGE) as u64;
            // SAFETY: the record has room for the page.
            let copied = unsafe { user_memory::copy_page(bytes.add(page), from) };
            let present = atomic::load(&stack.present) | copied << page;
            atomic::store(&mut stack.present, present);
        }
        submit(stack);
    }
}

/// A weight with no frames, for the current thread or for another.
#[inline(always)]
fn weigh(other: Option<Task>, thread: &Thread, line: u32, ns: u64) -> Option<&'static mut Weight> {
    let weight = reserve::<Weight>(record::WEIGHT, other, 0)?;
    match other {
        Some(task) => task.identify(&mut weight.identity),
        None => identify_current(&mut weight.identity),
    }
    let task = other.unwrap_or_else(Task::current);
    weight.identity.member = thread.member;
    weight.head.serial = atomic::load(&thread.sampling.serial);
    weight.user = if task.stays_in_kernel() { user_half::NONE } else { user_half::SENT };
    (weight.line, weight.ns, weight.runqueue_ns, weight.subject, weight.depth) =
        (line, ns, 0, 0, 0);
    Some(weight)
}

global! {
    fn identify_current(identity: &mut Identity;) {
        if config!(stack_lines) != 0 {
            Task::current().identify(identity);
        }
    }
}

#[inline(always)]
fn add_frames(weight: &mut Weight, walk: impl FnOnce(*mut c_void, u32) -> i64) {
    let bytes = walk(weight.frames.as_mut_ptr().cast(), size_of_val(&weight.frames) as u32);
    weight.depth = bytes.max(0) as u64 / 8;
}

#[perf_event]
fn ticked(context: PerfEventContext) -> Option<()> {
    // The tick of an idle CPU takes nothing from anyone.
    if Task::current().global_tid() == 0 { None } else { metered!(Tick, tick(&context)) }
}

#[inline(always)]
fn tick(context: &PerfEventContext) -> Option<()> {
    let task = Task::current();
    // No memory may be allocated here.
    let thread = threads::peek(task).filter(|thread| targets::is_traced(task, thread))?;
    // SAFETY: the context starts with the interrupted registers.
    let is_in_kernel = unsafe { context.as_ptr().cast::<i64>().add(CONTEXT_IP).read() } < 0;
    // Between windows, nothing keeps the state of a thread or a CPU up to date.
    let is_open = is_open();
    let (is_in_hardirq, softirq) = if is_open { interrupts::in_progress() } else { (false, None) };
    let line = match softirq {
        Some(_) => Line::Irq,
        None if is_open => ledger::line_of(task, thread),
        None if is_in_kernel => Line::KernelOther,
        None => Line::User,
    };
    // Hardirqs are sampled as they end.
    if (is_in_hardirq && config!(samples_in_nmi) != 0) || !(is_in_kernel || line == Line::User) {
        return None;
    }
    let ns = draw(ON_CPU, atomic::load(&control::get()?.tick_ns), now_ns());
    // Only the frames can tell kernel entry, which must not count twice, from work on the way out.
    let wanted_as = if is_in_kernel && line == Line::User { Line::KernelOther } else { line };
    if ns == 0 || !is_wanted(wanted_as as u32) || !(is_open || config!(windows) != 0) {
        return None;
    }
    postgres::attend(thread);
    let weight = weigh(None, thread, line as u32, ns)?;
    // It has lived between two windows, and its role went with its memory.
    if task.is_exiting() && thread.member.role == role::STARTING {
        weight.identity.member.server = Member::STRANGER;
    }
    if is_in_kernel {
        // SAFETY: the size is that of the buffer.
        add_frames(weight, |to, size| unsafe { bpf_get_stack(context.as_ptr(), to, size, 0) });
    }
    if let Some(subject) = softirq {
        (weight.subject, weight.user) = (subject, user_half::NONE);
    } else if is_in_kernel && !is_open {
        weight.subject = UNPLACED;
    }
    let has_user_half = weight.user == user_half::SENT;
    submit(weight);
    if has_user_half {
        send_user(thread, record::USER);
    }
    None
}

/// No timer can interrupt a hardirq.
#[inline(always)]
pub fn hardirq_ended(subject: u64, elapsed_ns: u64, now_ns: u64) {
    if is_wanted(Line::Irq as u32)
        && let ns @ 1.. = draw(ON_CPU, elapsed_ns, now_ns)
    {
        send_hardirq(subject, ns);
    }
}

#[inline(never)]
fn send_hardirq(subject: u64, ns: u64) {
    let task = Task::current();
    if let Some(thread) = threads::peek(task).filter(|thread| thread.ledger.place != place::OUTSIDE)
        && let Some(weight) = weigh(None, thread, Line::Irq as u32, ns)
    {
        (weight.subject, weight.user) = (subject, user_half::NONE);
        submit(weight);
    }
}

/// Nor can one see kernel entry, so crossings are sampled at their price.
#[inline(always)]
pub fn crossed(thread: &mut Thread, now_ns: u64) {
    if is_wanted(ENTRY)
        && let ns @ 1.. = draw(ON_CPU, config!(entry_ns).into(), now_ns)
    {
        send_crossing(thread, ns);
    }
}

#[inline(never)]
fn send_crossing(thread: &mut Thread, ns: u64) {
    if let Some(weight) = weigh(None, thread, ENTRY, ns) {
        submit(weight);
        send_user(thread, record::USER);
    }
}

/// The current thread ends a syscall or a fault, in which it may have waited.
#[inline(always)]
pub fn returning(thread: &mut Thread) {
    if is_wanted(Line::Blocked as u32) && thread.sampling.is_owed != 0 {
        send_user(thread, record::USER);
    }
}

/// The current thread loses its CPU in user mode, and will not call in here when it has it back. So
/// the stack goes ahead, with a better chance where waits have been long.
#[inline(always)]
pub fn preempted(thread: &mut Thread, now_ns: u64) {
    if !is_wanted(Line::RunQueue as u32) {
        return;
    }
    let sampling = &mut thread.sampling;
    let span_ns = (now_ns - sampling.left_ns).max(sampling.usual_wait_ns).min(MAX_PERIOD_NS);
    sampling.left_ns = now_ns;
    if let ns @ 1.. = draw(OFF_CPU, span_ns, now_ns)
        && is_open()
    {
        sampling.odds = (ns << 8) / span_ns.max(1);
        send_user(thread, record::USER_AHEAD);
    }
}

/// The part of a wait that no census has reported.
#[inline(always)]
fn unreported(thread: &Thread, wait: Split, now_ns: u64) -> Split {
    let ns = (wait.first_ns + wait.second_ns)
        .min(now_ns.saturating_sub(atomic::load(&thread.sampling.reported_ns)));
    Split { first_ns: ns.saturating_sub(wait.second_ns), second_ns: wait.second_ns.min(ns) }
}

/// Another thread is about to get the CPU back.
#[inline(always)]
pub fn waited(task: Task, thread: &mut Thread, wait: Split, now_ns: u64) {
    if !is_wanted(Line::Blocked as u32) {
        return;
    }
    let wait = unreported(thread, wait, now_ns);
    let span_ns = wait.first_ns + wait.second_ns;
    let (mut ns, mut user) = (draw(OFF_CPU, span_ns, now_ns), user_half::SENT);
    let odds = thread.sampling.odds;
    if ledger::line_of(task, thread) == Line::User {
        let usual_ns = &mut thread.sampling.usual_wait_ns;
        *usual_ns = span_ns.max(*usual_ns - *usual_ns / 8).min(MAX_PERIOD_NS / 16);
        // A wait of a whole period stands for itself alone, and counts even without its stack.
        match (ns == span_ns, odds) {
            (true, 0) => user = user_half::MISSED,
            (true, _) => {}
            (false, _) => ns = (span_ns * odds) >> 8,
        }
    }
    if ns != 0 {
        send_wait(task, thread, &Wait { split: wait, ns, user, is_behind: odds != 0 });
    }
}

/// A census finds another thread off its CPU.
#[inline(always)]
pub fn sight(task: Task, thread: &mut Thread, wait: Split, now_ns: u64) {
    if !is_wanted(Line::Blocked as u32) {
        return;
    }
    let wait = unreported(thread, wait, now_ns);
    atomic::store(&mut thread.sampling.reported_ns, now_ns);
    let ns = draw(OFF_CPU, wait.first_ns + wait.second_ns, now_ns ^ u64::from(task.global_tid()));
    if ns != 0 || thread.sampling.is_owed != 0 {
        // The reader copies this stack itself, before the thread moves on.
        if let Some(control) = control::get() {
            atomic::add(&mut control.ring_pressure, URGENT);
        }
        send_wait(
            task,
            thread,
            &Wait { split: wait, ns, user: user_half::IN_PLACE, is_behind: false },
        );
    }
}

struct Wait {
    split: Split,
    /// What it stands for.
    ns: u64,
    user: u32,
    /// Whether its user stack has gone ahead.
    is_behind: bool,
}

#[inline(never)]
fn send_wait(task: Task, thread: &mut Thread, wait: &Wait) {
    let Some(weight) = weigh(Some(task), thread, Line::Blocked as u32, wait.ns) else { return };
    let Split { first_ns, second_ns } = wait.split;
    // A wait that stands for more than itself is under a period, so the product fits.
    weight.runqueue_ns = match first_ns + second_ns {
        span_ns if span_ns == wait.ns => second_ns,
        span_ns => (wait.ns * ((second_ns << 16) / span_ns.max(1))) >> 16,
    };
    weight.ns -= weight.runqueue_ns;
    // Linux 6.1 raises a warning if it meets one in a task that is runnable.
    if !task.has_hooked_return() {
        // SAFETY: the size is that of the buffer.
        add_frames(weight, |to, size| unsafe {
            bpf_get_task_stack(task.0.as_ptr().cast(), to, size, 0)
        });
    }
    read_registers(task, &mut weight.registers);
    if weight.user == user_half::SENT {
        weight.user = wait.user;
        weight.head.serial -= u64::from(wait.is_behind);
        thread.sampling.is_owed |= u64::from(wait.user == user_half::SENT && !wait.is_behind);
    }
    submit(weight);
}
