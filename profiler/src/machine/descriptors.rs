//! This process's limit on open files, and how much of it is in use.
//!
//! The probes take one or two file descriptors for each hook and four for each CPU, which can be more than
//! the usual soft limit. The profiler therefore runs with the hard limit.

use std::{
    fs,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

/// The soft and hard limits with which the profiler was started.
static INHERITED: LazyLock<(u64, u64)> =
    LazyLock::new(|| getrlimit(RLIMIT_NOFILE).unwrap_or((1024, 1024)));

static FOR_BINARIES: AtomicU64 = AtomicU64::new(u64::MAX);

/// The soft and hard limits from before [`raise_limit`], which a command that the profiler starts must get.
pub fn inherited_limits() -> (u64, u64) {
    *INHERITED
}

/// Raises the soft limit to the hard one. The hard limit is the administrator's, and is left alone.
pub fn raise_limit() {
    let (_, hard) = inherited_limits();
    let _ = setrlimit(RLIMIT_NOFILE, hard, hard);
}

pub fn limit() -> u64 {
    getrlimit(RLIMIT_NOFILE).unwrap_or(*INHERITED).0
}

/// How many descriptors are open. If none is left to list them with, that is all that the limit allows.
pub fn open_count() -> u64 {
    match fs::read_dir("/proc/self/fd") {
        // The list includes the descriptor through which it is read.
        Ok(list) => (list.count() as u64).saturating_sub(1),
        Err(error) if error.raw_os_error() == Some(nix::libc::EMFILE) => limit(),
        Err(_) => 0,
    }
}

/// How many descriptors the binaries that are opened to unwind and name stacks may take.
pub fn for_binaries() -> u64 {
    FOR_BINARIES.load(Relaxed).min(limit())
}

/// Sets [`for_binaries`] to what a capture leaves over.
pub fn leave_for_binaries(count: u64) {
    FOR_BINARIES.store(count, Relaxed);
}
