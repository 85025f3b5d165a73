//! Tells whether a thread is traced without taking any lock.
//!
//! A thread's own state says so too, but looking that up can take the lock of its task storage. So the probes
//! that follow forks, and the task scan, also keep one bit for each thread id.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use profiler_common::wide::{MEMBERS_PER_PAGE, Members};

use crate::{
    atomic,
    config::config,
    control::{SharedArray, entry},
    kernel::Task,
    targets,
};

#[btf_map]
static MEMBERS: SharedArray<Members> = Array::new();

/// The word that holds a task's bit, and that bit.
#[inline(always)]
fn place(task: Task) -> Option<(&'static mut u64, u64)> {
    let tid = task.global_tid();
    let page = entry(&MEMBERS, tid / MEMBERS_PER_PAGE)?;
    Some((&mut page[(tid % MEMBERS_PER_PAGE / 64) as usize], 1 << (tid % 64)))
}

/// Notes whether a task belongs to a traced process tree.
#[inline(always)]
pub fn mark(task: Task, is_member: bool) {
    if config!(wide_capacity) != 0
        && let Some((word, bit)) = place(task)
        && (atomic::load(word) & bit != 0) != is_member
    {
        atomic::set_bits(word, bit, is_member);
    }
}

/// Whether a task is traced. The idle tasks never are.
#[inline(always)]
pub fn is_traced(task: Task) -> bool {
    place(task).is_some_and(|(word, bit)| atomic::load(word) & bit != 0)
        || (targets::matches(task) && task.global_tid() != 0)
}
