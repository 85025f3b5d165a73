//! The ring buffer that carries the records of [`profiler_common::stack`] to the profiler, in order.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE},
    btf_maps::RingBuf,
    helpers::{bpf_ringbuf_query, bpf_ringbuf_reserve, bpf_ringbuf_submit},
    macros::btf_map,
};
use profiler_common::{
    control::Loss,
    layout::Field,
    stack::{Head, PAGE, URGENT, Weight, record},
};

use crate::{atomic, config::config, control, global::global, kernel::Task};

/// The ring buffer of stack samples and mappings. The loader sets its real size.
#[btf_map]
static STACKS: RingBuf<Weight, PAGE> = RingBuf::new();

/// Reserves room for a record and `extra` bytes after it, and fills in its header. The header describes
/// the current thread, unless `other` is given. Fails once the ring buffer is seven eighths full.
#[inline(always)]
pub fn reserve<T>(kind: u32, other: Option<Task>, extra: usize) -> Option<&'static mut T> {
    if is_nearly_full() {
        control::lose(Loss::Stacks);
        return None;
    }
    reserve_to_the_limit(kind, other, extra)
}

/// Whether only the last eighth of the ring buffer is free, which is kept for [`reserve_to_the_limit`].
#[inline(always)]
fn is_nearly_full() -> bool {
    // SAFETY: `STACKS` is a ring buffer, and the BPF helper only reads its counters.
    let query = |what| unsafe { bpf_ringbuf_query((&raw const STACKS).cast_mut().cast(), what) };
    query(BPF_RB_AVAIL_DATA.into()) > query(BPF_RB_RING_SIZE.into()) / 8 * 7
}

/// Like [`reserve`], but may fill the ring buffer. This is for the samples of a scan of all tasks: each may be
/// the only one of a sleeping thread, whereas a lost sample of a running thread is one of many.
#[inline(always)]
pub fn reserve_to_the_limit<T>(
    kind: u32,
    other: Option<Task>,
    extra: usize,
) -> Option<&'static mut T> {
    let (ring, size) = ((&raw const STACKS).cast_mut().cast(), size_of::<T>() + extra);
    let is_sample =
        matches!(kind, record::WEIGHT | record::USER | record::USER_AHEAD | record::USER_RESUMED);
    atomic::add(&mut control::get().ring_pressure, if is_sample { size as u64 } else { URGENT });
    // SAFETY: every record in the ring buffer starts with a `Head`, which holds only integers, so
    // any bytes are a valid value.
    let Some(head) = (unsafe { bpf_ringbuf_reserve(ring, size as u64, 0).cast::<Head>().as_mut() })
    else {
        control::lose(Loss::Stacks);
        return None;
    };
    head.kind = kind;
    match other {
        Some(task) => fill_head(task, head),
        None => fill_head_for_current(head),
    }
    // SAFETY: the space reserved in the ring buffer is large enough for a `T`, which holds only
    // integers.
    Some(unsafe { &mut *(&raw mut *head).cast() })
}

global! {
    fn fill_head_for_current(head: &mut Head;) {
        if config!(stack_lines) != 0 {
            fill_head(Task::current(), head);
        }
    }
}

#[inline(always)]
fn fill_head(task: Task, head: &mut Head) {
    head.pid = task.visible_pid();
    head.tid = task.visible_tid();
    head.global_tid = task.global_tid();
    head.serial = 0;
    head.image = [0; 2];
    if let Some(memory) = task.memory() {
        head.image = [memory.read(Field::MmCodeStart), memory.read(Field::MmStackStart)];
    }
}

/// Publishes a reserved record without waking the profiler, which polls instead. A wake-up would cost the
/// traced thread an interrupt.
#[inline(always)]
pub fn submit<T>(record: &'static mut T) {
    submit_and_interrupt_if(record, false);
}

/// Publishes a reserved record, and optionally has this CPU interrupt itself as soon as it enables interrupts.
/// The kernel wakes a ring buffer's readers from such an interrupt, which it calls IRQ work.
#[inline(always)]
pub fn submit_and_interrupt_if<T>(record: &'static mut T, interrupts: bool) {
    let flags = if interrupts { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    // SAFETY: the kernel's verifier refuses to load the program unless `record` was reserved in the
    // ring buffer.
    unsafe { bpf_ringbuf_submit((&raw mut *record).cast(), flags.into()) }
}
