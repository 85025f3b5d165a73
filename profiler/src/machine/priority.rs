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
//! created during the start-up and outlives it must call [`lower`] or [`keep_raised`]. The main thread
//! calls [`lower`] before it starts the user's command.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI32, Ordering::Relaxed},
    },
    thread,
};

use nix::{
    libc::{self, PRIO_PROCESS, RLIM_INFINITY, SCHED_OTHER, SCHED_RR, c_int},
    sys::resource::{Resource::RLIMIT_RTTIME, getrlimit},
};
use procfs::{Current, LoadAverage};

const HIGHEST_NICE: c_int = -20;
const LOWEST_NICE: c_int = 19;
/// The most runnable threads for each CPU with which the start-up is quick without a real-time priority.
const MAX_RUNNABLE_PER_CPU: usize = 4;

/// The nice value that the last call of [`raise`] replaced. A positive value means that the call changed nothing.
static USUAL_NICE: AtomicI32 = AtomicI32::new(1);

/// Raises the calling thread's priority until it calls [`lower`]. A low priority or another scheduling policy
/// that the user has chosen, as with `nice`, `renice` or `chrt`, is left alone. Without `CAP_SYS_NICE` the
/// kernel refuses, and the start-up merely takes longer.
pub fn raise() {
    // SAFETY: the calls take only integers. They cannot fail for the calling thread, whose id is 0.
    let (nice, policy) =
        unsafe { (libc::getpriority(PRIO_PROCESS, 0), libc::sched_getscheduler(0)) };
    let nice = if policy == SCHED_OTHER { nice } else { 1 };
    USUAL_NICE.store(nice, Relaxed);
    if nice <= 0 {
        set(0, if needs_real_time() { SCHED_RR } else { SCHED_OTHER }, HIGHEST_NICE);
    }
}

/// Returns the calling thread to the priority from before [`raise`]. The kernel never refuses that.
pub fn lower() {
    if let nice @ ..=0 = USUAL_NICE.load(Relaxed) {
        set(0, SCHED_OTHER, nice);
    }
}

/// Gives the calling thread, and those that it starts, the lowest priority.
pub fn lower_fully() {
    set(0, SCHED_OTHER, LOWEST_NICE);
}

/// Gives one of the profiler's threads, or with a `tid` of zero the calling one, the priority of the start-up
/// for good. That is only for a thread that does little work and must do it on time.
pub fn keep_raised(tid: u32, wants_real_time: bool) {
    if USUAL_NICE.load(Relaxed) <= 0 {
        // The check comes first so that its one slow run is made at the start, and not under load.
        let is_real_time = is_real_time_safe() && wants_real_time;
        set(tid, if is_real_time { SCHED_RR } else { SCHED_OTHER }, HIGHEST_NICE);
    }
}

/// Whether the machine is crowded and a real-time priority is safe.
fn needs_real_time() -> bool {
    let runnable = LoadAverage::current().map_or(0, |load| load.cur as usize);
    runnable > MAX_RUNNABLE_PER_CPU * super::host().cpus && is_real_time_safe()
}

/// A real-time priority would stop everything else on a single CPU, and the kernel kills a real-time process
/// that exceeds a finite `RLIMIT_RTTIME`.
fn is_real_time_safe() -> bool {
    // The CPUs are counted only once, because that reads the files of cgroups, which can wait for a lock.
    static HAS_SEVERAL_CPUS: LazyLock<bool> =
        LazyLock::new(|| thread::available_parallelism().is_ok_and(|cpus| cpus.get() > 1));
    *HAS_SEVERAL_CPUS && getrlimit(RLIMIT_RTTIME).is_ok_and(|(soft, _)| soft == RLIM_INFINITY)
}

fn set(tid: u32, policy: c_int, nice: c_int) {
    let parameters = libc::sched_param { sched_priority: (policy == SCHED_RR).into() };
    // The nice value comes first, so that a thread that leaves the real-time policy already has its own.
    // SAFETY: the calls take integers, and a pointer to a struct that outlives them.
    unsafe {
        libc::setpriority(PRIO_PROCESS, tid, nice);
        libc::sched_setscheduler(tid as libc::pid_t, policy, &raw const parameters);
    }
}
