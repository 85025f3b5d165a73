//! The task scan, which visits every thread whether it runs or not.
//!
//! A scan adopts the target threads that existed before the probes were attached, reports each thread's
//! time by category and operations in progress, or clears its state between tracing windows.
//!
//! Hook: the task iterator. Yields: a [`Snapshot`] per traced thread.

use core::mem::offset_of;

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use aya_log_ebpf::debug;
use profiler_common::{
    layout::Field,
    scan::{Snapshot, flag, mode},
    thread::{Thread, role},
};

use crate::{
    atomic,
    config::config,
    control, enricher, faults,
    iterator::Context,
    kernel::{Task, has},
    ledger, lifecycle, members, sleeps, stalls, sync_waits, syscalls, targets, threads,
};

/// Space for the report on one thread (its snapshot), which is too large for the BPF stack. One is
/// enough, because only one pass of the task iterator runs at a time.
#[btf_map]
static SCRATCH: control::SharedArray<Snapshot> = Array::new();

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn scan_task(context: &Context) -> i32 {
    if config!(names_addresses) != 0
        && let address @ 1.. = atomic::load(&control::get().unnamed)
    {
        context.write_name(address);
        return 0;
    }
    let Some(snapshot) = control::entry(&SCRATCH, 0) else { return 0 };
    // SAFETY: a `Snapshot` holds only integers and is aligned to 8 bytes, so it can be written as
    // an array of `u64`.
    for word in unsafe { &mut *(&raw mut *snapshot).cast::<[u64; size_of::<Snapshot>() / 8]>() } {
        atomic::store(word, 0);
    }
    if context.task().and_then(|task| visit(task, snapshot)).is_some() {
        context.write(snapshot, size_of::<Snapshot>());
    }
    0
}

/// Fills in the snapshot of one task. Returns `None` if there is nothing to report about the task.
#[inline(always)]
fn visit(task: Task, snapshot: &mut Snapshot) -> Option<()> {
    let (known, control) = (threads::get(task), control::get());
    if atomic::load(&control.scan_mode) == mode::RESET {
        reset(known?);
        return None;
    }
    if task.is_exiting() && known.is_none() {
        return None;
    }
    let is_adopted = known.as_ref().is_none_or(|thread| thread.role == role::NONE)
        && targets::belongs_to_traced_tree(task);
    let matches = targets::matches(task);
    let thread = match known {
        None if is_adopted || matches => threads::get_or_create(task)?,
        thread => thread?,
    };
    if is_adopted {
        thread.role = role::IN_TREE;
        snapshot.flags |= flag::ADOPTED;
        debug!((), "following running thread {}", task.global_tid());
    }
    if thread.role == role::IN_TREE {
        members::mark(task, true);
    }
    if thread.role != role::IN_TREE && !matches && thread.call_state == 0 {
        return None;
    }
    if !task.is_exiting() {
        snapshot.flags |= u64::from(thread.role == role::IN_TREE) * flag::IN_TREE;
        snapshot.flags |= u64::from(matches) * flag::MATCHES;
        if config!(wide_capacity) != 0 {
            let may_await = !has(Field::TaskReturnHooks) || task.has_hooked_return();
            snapshot.flags |= u64::from(may_await) * flag::MAY_AWAIT_RETURN;
        }
    }
    ledger::on_discovery(task, thread);
    syscalls::on_discovery(task, thread);
    sync_waits::on_discovery(task);
    lifecycle::share_process(task, thread);
    enricher::identify_process(task, &mut thread.process);
    snapshot.identity.process = thread.process;
    if atomic::load(&control.scan_mode) == mode::REPORT {
        let has_ended = atomic::load(&control.end_ns) != u64::MAX;
        if config!(scheduler) != 0 {
            ledger::add_to_snapshot(task, thread, &mut snapshot.identity.time);
        }
        enricher::add_to_snapshot(task, thread, snapshot);
        sleeps::add_to_snapshot(thread, has_ended, snapshot);
        faults::add_to_snapshot(task, thread, has_ended, snapshot);
        stalls::add_to_snapshot(thread, has_ended, snapshot);
        syscalls::add_to_snapshot(task, thread, has_ended, snapshot);
    }
    task.identify(snapshot.identity.who());
    Some(())
}

/// Clears a thread's state, except for the fields needed by the probes that stay attached between
/// tracing windows.
#[inline(never)]
fn reset(thread: &mut Thread) {
    const KEPT: [usize; 3] = [
        offset_of!(Thread, role),
        offset_of!(Thread, process),
        offset_of!(Thread, sampling.serial),
    ];
    const _: () = assert!(size_of::<profiler_common::enricher::Process>() == 8);
    // SAFETY: a `Thread` holds only integers and is aligned to 8 bytes, so it can be written as an
    // array of `u64`.
    let words = unsafe { &mut *(&raw mut *thread).cast::<[u64; size_of::<Thread>() / 8]>() };
    for (index, word) in words.iter_mut().enumerate() {
        if index != KEPT[0] / 8 && index != KEPT[1] / 8 && index != KEPT[2] / 8 {
            atomic::store(word, 0);
        }
    }
    enricher::on_window_start(&mut thread.process);
}
