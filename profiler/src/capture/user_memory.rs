//! Whether the probes may read a traced process's memory.
//!
//! The answer goes into the probes' constants, and every such read depends on it. A collector that
//! needs the reads also lists [`check`], so that the report says why the collector is missing.

use aya::util::KernelVersion;

use super::{
    Obstacle,
    obstacle::{check_lockdown, kernel_version},
};

pub fn check() -> Result<(), Obstacle> {
    check_lockdown()?;
    check_version(kernel_version()?)
}

/// From 5.19, with `CONFIG_HARDENED_USERCOPY`, a probe's copy from user memory into a map or onto an
/// interrupt's stack took a lock that the interrupted code could hold. Commit d319f344561d ended that.
fn check_version(version: KernelVersion) -> Result<(), Obstacle> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_memory_is_not_read_on_the_kernels_that_it_can_hang() {
        let is_safe =
            |(major, minor, patch)| check_version(KernelVersion::new(major, minor, patch)).is_ok();
        assert!([(5, 15, 0), (6, 1, 36), (6, 3, 10), (7, 0, 0)].into_iter().all(is_safe));
        assert!(![(5, 19, 0), (6, 1, 35), (6, 2, 16), (6, 3, 9)].into_iter().any(is_safe));
    }
}
