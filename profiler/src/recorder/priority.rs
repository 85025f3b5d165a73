//! Gives the profiler a high scheduling priority while it starts.
//!
//! Loading the probes takes a fraction of a second of CPU time, but a thread that shares its CPU with a
//! hundred others needs a hundred times as long, and a saturated machine is when tracing is wanted most.
//!
//! A nice value ranks a thread only within its scheduling group. Where the kernel makes a group of each
//! session (`kernel.sched_autogroup_enabled`), every PostgreSQL backend is a group of its own, and no nice
//! value wins time from it. On a crowded machine the profiler therefore also takes the lowest real-time
//! priority, which ranks above all such groups.
//!
//! A priority belongs to one thread, and new threads and processes inherit it. So each thread that is
//! created during the start-up and outlives it must call [`lower`], and so must the main thread before it
//! starts the user's command.

use std::sync::LazyLock;

use nix::libc::{self, PRIO_PROCESS, SCHED_OTHER, SCHED_RR, c_int};
use procfs::{Current, LoadAverage};

use crate::machine;

const HIGHEST_NICE: c_int = -20;
/// The most runnable threads for each CPU with which the start-up is quick without a real-time priority.
const MAX_RUNNABLE_PER_CPU: usize = 4;

/// The nice value with which the profiler was started. It is `None` if the user has chosen a low priority
/// or another scheduling policy, as with `nice` or `chrt`, which is then left alone.
static INHERITED_NICE: LazyLock<Option<c_int>> = LazyLock::new(|| {
    // SAFETY: the calls take only integers. They cannot fail for the calling thread, whose id is 0.
    let (nice, policy) =
        unsafe { (libc::getpriority(PRIO_PROCESS, 0), libc::sched_getscheduler(0)) };
    (nice <= 0 && policy == SCHED_OTHER).then_some(nice)
});

/// Raises the calling thread's priority until it calls [`lower`]. Without `CAP_SYS_NICE` the kernel refuses,
/// and the start-up merely takes longer.
pub fn raise() {
    if INHERITED_NICE.is_some() {
        let runnable = LoadAverage::current().map_or(0, |load| load.cur as usize);
        let is_crowded = runnable > MAX_RUNNABLE_PER_CPU * machine::host().cpus;
        set(if is_crowded { SCHED_RR } else { SCHED_OTHER }, HIGHEST_NICE);
    }
}

/// Returns the calling thread to the priority with which the profiler was started. The kernel never refuses that.
pub fn lower() {
    if let Some(nice) = *INHERITED_NICE {
        set(SCHED_OTHER, nice);
    }
}

fn set(policy: c_int, nice: c_int) {
    let parameters = libc::sched_param { sched_priority: (policy == SCHED_RR).into() };
    // The nice value comes first, so that a thread that leaves the real-time policy already has its own.
    // SAFETY: the calls take integers, and a pointer to a struct that outlives them.
    unsafe {
        libc::setpriority(PRIO_PROCESS, 0, nice);
        libc::sched_setscheduler(0, policy, &raw const parameters);
    }
}
