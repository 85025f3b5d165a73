//! Gives the profiler the highest ordinary scheduling priority while it starts.
//!
//! Loading the probes takes a fraction of a second of CPU time, but a thread that shares its CPU with a
//! hundred others needs a hundred times as long, and a saturated machine is when tracing is wanted most.
//!
//! On Linux a nice value belongs to one thread, and new threads and processes inherit it. So a thread that
//! is created during the start-up and outlives it must call [`lower`], and the user's command must be
//! started only after [`Raised`] has been dropped.

use std::sync::LazyLock;

use nix::libc::{PRIO_PROCESS, getpriority, setpriority};

const HIGHEST: i32 = -20;

/// The nice value with which the profiler was started.
static INHERITED: LazyLock<i32> = LazyLock::new(nice);

fn nice() -> i32 {
    // SAFETY: the call takes only integers. It cannot fail for the calling thread, whose id is 0.
    unsafe { getpriority(PRIO_PROCESS, 0) }
}

/// Sets the calling thread's nice value. Without `CAP_SYS_NICE` the kernel refuses a higher priority, and the
/// start-up merely takes longer. It never refuses a lower one.
fn set_nice(nice: i32) {
    // SAFETY: the call takes only integers.
    unsafe { setpriority(PRIO_PROCESS, 0, nice) };
}

/// The calling thread's raised priority, which ends when this is dropped.
#[must_use]
pub struct Raised {
    previous: i32,
}

/// Raises the calling thread's priority, unless the user has asked for a low one, as with `nice`.
pub fn raise() -> Raised {
    let previous = nice();
    if *INHERITED <= 0 {
        set_nice(HIGHEST);
    }
    Raised { previous }
}

impl Drop for Raised {
    fn drop(&mut self) {
        set_nice(self.previous);
    }
}

/// Returns a thread that has inherited the raised priority to the one with which the profiler was started.
pub(super) fn lower() {
    set_nice(*INHERITED);
}
