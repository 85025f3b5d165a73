//! Checks of whether this machine and these privileges allow the probes to run safely.
//!
//! Every capture makes some of these checks. A collector (a set of probes) lists any others that it
//! depends on, so that a report can say why the collector is missing.

use std::{fs, sync::LazyLock};

use aya::util::KernelVersion;

use super::obstacle::{Obstacle, is_locked_down};
use crate::machine;

// The kernel's numbers for the capabilities that tracing needs.
const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;
const CAP_BPF: u32 = 39;

/// Checks that probes may read a traced process's memory. The loader also passes the answer to the probes,
/// where every such read depends on it. The answer is computed once, because that loads test programs.
pub fn user_memory() -> Result<(), Obstacle> {
    static VERDICT: LazyLock<Result<(), Obstacle>> = LazyLock::new(|| {
        lockdown()?;
        check_user_copy(kernel_version()?)
    });
    VERDICT.clone()
}

/// Refuses the kernels on which a probe's read of user memory can deadlock. From Linux 5.19, with
/// `CONFIG_HARDENED_USERCOPY`, a copy from user memory into a map or onto an interrupt's stack took a lock
/// that the interrupted code could already hold. Kernel commit d319f344561d fixed that.
fn check_user_copy(version: KernelVersion) -> Result<(), Obstacle> {
    let can_hang = [
        KernelVersion::new(5, 19, 0)..KernelVersion::new(6, 1, 36),
        KernelVersion::new(6, 2, 0)..KernelVersion::new(6, 3, 10),
    ];
    if can_hang.iter().any(|versions| versions.contains(&version)) {
        return Err(Obstacle::new(
            "reading a process's memory from a probe can hang this kernel",
            "use Linux 6.1.36, 6.3.10 or later",
        ));
    }
    Ok(())
}

/// Checks that kernel lockdown allows probes to copy memory.
///
/// A collector needs this check if its copies run inside other collectors' programs, because the kernel would
/// refuse those programs as a whole. Under lockdown, aya turns even a copy of user memory into a call to the
/// withdrawn helper.
pub fn lockdown() -> Result<(), Obstacle> {
    if is_locked_down() { Err(Obstacle::lockdown()) } else { Ok(()) }
}

fn kernel_version() -> Result<KernelVersion, Obstacle> {
    KernelVersion::current().map_err(|error| {
        Obstacle::new(
            format!("the kernel's version is unknown: {error}"),
            "use a kernel with a plain version number",
        )
    })
}

/// Refuses a real-time kernel that the probes could harm.
pub(super) fn real_time() -> Result<(), Obstacle> {
    if machine::is_real_time() { check_sleeping_locks(kernel_version()?) } else { Ok(()) }
}

/// Probes run in contexts that must not sleep, but a real-time kernel's spinlocks can. Before Linux 6.4,
/// allocating a thread's state takes such a lock, which can kill the traced process. Before 6.12, writing
/// to a ring buffer may take one.
fn check_sleeping_locks(version: KernelVersion) -> Result<(), Obstacle> {
    if version < KernelVersion::new(6, 12, 0) {
        return Err(Obstacle::new(
            "on a real-time kernel before 6.12, probes can kill a process or hang the machine",
            "use Linux 6.12 or later, or a kernel without PREEMPT_RT",
        ));
    }
    Ok(())
}

/// Checks that this process has the capabilities to load probes, in the initial user namespace.
pub(super) fn privileges() -> Result<(), Obstacle> {
    // If the capabilities cannot be read, the kernel's own answer to the attempt decides.
    let held = machine::status("self").ok().flatten().map_or(u64::MAX, |status| status.capeff);
    let lacks = |needed: u32| held & (1 << needed | 1 << CAP_SYS_ADMIN) == 0;
    let missing = match (lacks(CAP_BPF), lacks(CAP_PERFMON)) {
        (true, true) => "CAP_BPF and CAP_PERFMON are missing",
        (true, false) => "CAP_BPF is missing",
        (false, true) => "CAP_PERFMON is missing",
        (false, false) if is_in_user_namespace() => {
            return Err(Obstacle::new(
                "capabilities inside a user namespace do not allow tracing",
                "run as the real root, outside the rootless container",
            ));
        }
        (false, false) => return Ok(()),
    };
    let is_root = nix::unistd::geteuid().is_root();
    Err(Obstacle::new(
        missing,
        if is_root {
            "grant both CAP_BPF and CAP_PERFMON to this container or service"
        } else {
            "run with sudo"
        },
    ))
}

fn is_in_user_namespace() -> bool {
    fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_memory_is_not_read_on_the_kernels_that_it_can_hang() {
        let is_safe = |(major, minor, patch)| {
            check_user_copy(KernelVersion::new(major, minor, patch)).is_ok()
        };
        assert!([(5, 15, 0), (6, 1, 36), (6, 3, 10), (7, 0, 0)].into_iter().all(is_safe));
        assert!(![(5, 19, 0), (6, 1, 35), (6, 2, 16), (6, 3, 9)].into_iter().any(is_safe));
    }

    #[test]
    fn real_time_kernels_are_refused_only_before_6_12() {
        let is_safe = |(major, minor, patch)| {
            check_sleeping_locks(KernelVersion::new(major, minor, patch)).is_ok()
        };
        assert!([(6, 12, 0), (6, 13, 1), (7, 0, 0)].into_iter().all(is_safe));
        assert!(![(5, 14, 0), (6, 1, 150), (6, 11, 11)].into_iter().any(is_safe));
    }
}
