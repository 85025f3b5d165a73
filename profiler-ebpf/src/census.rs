//! Visits every thread, whether it runs or not: adopts the targets that were there before the
//! probes, and reports what each is in the middle of.
//!
//! Hook: the task iterator. Yields: a [`Sighting`] per traced thread.

use core::mem::offset_of;

use aya_ebpf::{btf_maps::Array, helpers::bpf_seq_write, macros::btf_map};
use aya_log_ebpf::debug;
use profiler_common::{
    ledger::Line,
    table::errand,
    thread::{Sighting, Thread, role, sighted},
};

use crate::{
    atomic,
    config::config,
    control, faults,
    kernel::{Object, Task},
    ledger, postgres, stalls, syscalls, targets, threads,
};

/// A sighting would take half of the stack, and only one census runs at a time.
#[btf_map]
static SCRATCH: control::SharedArray<Sighting> = Array::new();

/// `struct bpf_iter__task`, whose layout is part of the kernel's interface to iterators.
#[repr(C)]
struct Context {
    meta: *const Meta,
    task: *mut u8,
}

/// The start of `struct bpf_iter_meta`.
#[repr(C)]
struct Meta {
    seq: *mut u8,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn census(context: &Context) -> i32 {
    let Some(sighting) = control::entry(&SCRATCH, 0) else { return 0 };
    // SAFETY: a sighting is plain words.
    for word in unsafe { &mut *(&raw mut *sighting).cast::<[u64; size_of::<Sighting>() / 8]>() } {
        atomic::store(word, 0);
    }
    if Object::new(context.task).and_then(|task| visit(Task(task), sighting)).is_some() {
        // SAFETY: the kernel passes a valid `meta`, and the length is that of the data.
        unsafe {
            bpf_seq_write(
                (*context.meta).seq.cast(),
                (&raw const *sighting).cast(),
                size_of::<Sighting>() as u32,
            );
        }
    }
    0
}

#[inline(always)]
fn visit(task: Task, sighting: &mut Sighting) -> Option<()> {
    let (known, control) = (threads::get(task), control::get()?);
    if atomic::load(&control.errand) == errand::FORGET {
        forget(known?);
        return None;
    }
    if task.is_exiting() && known.is_none() {
        return None;
    }
    let is_adopted = known.as_ref().is_none_or(|thread| thread.role == role::NONE)
        && targets::is_kin_of_member(task);
    let matches = targets::matches(task);
    let thread = match known {
        None if is_adopted || matches => threads::get_or_create(task)?,
        thread => thread?,
    };
    if is_adopted {
        thread.role = role::MEMBER;
        sighting.flags |= sighted::ADOPTED;
        debug!((), "following running thread {}", task.global_tid());
    }
    if thread.role != role::MEMBER && !matches && thread.call_state == 0 {
        return None;
    }
    if !task.is_exiting() {
        sighting.flags |= u64::from(thread.role == role::MEMBER) * sighted::MEMBER;
        sighting.flags |= u64::from(matches) * sighted::MATCHES;
    }
    syscalls::find(task, thread);
    postgres::recognise(task, &mut thread.member);
    sighting.identity.member = thread.member;
    if atomic::load(&control.errand) == errand::COLLECT {
        let has_ended = atomic::load(&control.end_ns) != u64::MAX;
        if config!(scheduler) != 0 {
            ledger::sight(task, thread, &mut sighting.identity.time);
        }
        sighting.query_user_ns =
            thread.reported[Line::User as usize].saturating_sub(thread.query_user_ns);
        faults::sight(task, thread, has_ended, sighting);
        stalls::sight(thread, has_ended, sighting);
        syscalls::sight(task, thread, has_ended, sighting);
    }
    task.identify(&mut sighting.identity);
    Some(())
}

/// Leaves only what the probes that are still attached go by.
#[inline(never)]
fn forget(thread: &mut Thread) {
    const KEPT: [usize; 3] =
        [offset_of!(Thread, role), offset_of!(Thread, member), offset_of!(Thread, sampling.serial)];
    const _: () = assert!(size_of::<profiler_common::postgres::Member>() == 8);
    // SAFETY: a thread's state is plain words.
    let words = unsafe { &mut *(&raw mut *thread).cast::<[u64; size_of::<Thread>() / 8]>() };
    for (index, word) in words.iter_mut().enumerate() {
        if index != KEPT[0] / 8 && index != KEPT[1] / 8 && index != KEPT[2] / 8 {
            atomic::store(word, 0);
        }
    }
}
