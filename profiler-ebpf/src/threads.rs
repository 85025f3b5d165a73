//! Per-thread state in task storage, which survives a change of thread id and dies with its task.

use core::ptr;

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_LOCAL_STORAGE_GET_F_CREATE, bpf_map_type},
    helpers::{bpf_task_storage_delete, bpf_task_storage_get},
    macros::btf_map,
};
use profiler_common::{control::Loss, thread::Thread};

use crate::{control, kernel::Task};

/// The definition of a task storage map, for which aya has no wrapper.
/// The loader reads the members' types, never their values.
#[repr(C)]
struct TaskStorage {
    r#type: *const [i32; bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE as usize],
    key: *const i32,
    value: *const Thread,
    max_entries: *const [i32; 0],
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
}

// SAFETY: the members only describe the map to the loader, and no code dereferences them.
unsafe impl Sync for TaskStorage {}

impl TaskStorage {
    const fn new() -> Self {
        Self {
            r#type: ptr::null(),
            key: ptr::null(),
            value: ptr::null(),
            max_entries: ptr::null(),
            map_flags: ptr::null(),
        }
    }
}

#[btf_map]
static THREADS: TaskStorage = TaskStorage::new();
/// A task storage map that stays empty, so that [`count_if_busy`] can delete from it harmlessly.
#[btf_map]
static NO_THREADS: TaskStorage = TaskStorage::new();

const EBUSY: i64 = 16;

#[inline(always)]
fn storage(task: Task, flags: u64) -> Option<&'static mut Thread> {
    let map = (&raw const THREADS).cast_mut().cast();
    // SAFETY: the kernel frees task storage only after an RCU grace period, so the value outlives
    // this run of the program.
    unsafe {
        bpf_task_storage_get(map, task.0.as_ptr().cast(), ptr::null_mut(), flags)
            .cast::<Thread>()
            .as_mut()
    }
}

/// Looks up the probes' stored state for a thread, and reports a lost event if the kernel refuses the lookup.
#[inline(always)]
pub fn get(task: Task) -> Option<&'static mut Thread> {
    // Most untraced tasks have no storage at all, and one load shows that more cheaply than a helper call.
    if !task.may_have_storage() {
        return None;
    }
    let thread = storage(task, 0);
    if thread.is_none() {
        count_if_busy(task);
    }
    thread
}

/// Looks up the probes' stored state for a thread, without reporting a lost event if the kernel refuses
/// the lookup. This suits an interrupt, where a failed lookup loses nothing that is counted.
#[inline(always)]
pub fn peek(task: Task) -> Option<&'static mut Thread> {
    storage(task, 0)
}

/// Linux 6.1 fails a task storage lookup while an interrupted or preempted task holds this CPU's
/// storage lock. Only a deletion tells that apart from a task that has no state.
#[inline(never)]
fn count_if_busy(task: Task) {
    let map = (&raw const NO_THREADS).cast_mut().cast();
    // SAFETY: the kernel's verifier refuses to load the program unless the pointers are to a map
    // and a task.
    if unsafe { bpf_task_storage_delete(map, task.0.as_ptr().cast()) } == -EBUSY {
        control::lose(Loss::ThreadState);
    }
}

/// Looks up the probes' stored state for a thread, or allocates it. Allocation is only safe in task
/// context, never in an interrupt.
#[inline(always)]
pub fn get_or_create(task: Task) -> Option<&'static mut Thread> {
    // Creating a task's state fails if another CPU has just created it, and a lookup then finds it.
    let thread = storage(task, BPF_LOCAL_STORAGE_GET_F_CREATE.into()).or_else(|| peek(task));
    if thread.is_none() {
        control::lose(Loss::NewThread);
    }
    thread
}
