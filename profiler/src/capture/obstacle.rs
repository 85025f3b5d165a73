//! Why probes cannot run, and what would let them.

use std::{error::Error, fmt, fs, io};

use aya::{
    programs::ProgramType,
    sys::{BpfHelper, is_helper_supported},
    util::KernelVersion,
};
use rustix::thread::{CapabilitySet, capabilities};

#[derive(Clone, Debug)]
pub struct Obstacle {
    pub reason: String,
    pub cure: String,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}; {}", self.reason, self.cure)
    }
}

impl Error for Obstacle {}

impl Obstacle {
    pub fn new(reason: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { reason: reason.into(), cure: cure.into() }
    }

    /// The kernel lacks something that the probes rely on, or has it in a form that they do not know.
    pub fn unknown_kernel(reason: String) -> Self {
        Self::new(reason, "use Linux 6.1 or later with CONFIG_FTRACE_SYSCALLS, or a newer profiler")
    }

    fn lockdown() -> Self {
        Self::new(
            "kernel lockdown is in confidentiality mode, which keeps probes from reading kernel memory",
            "boot with lockdown=integrity",
        )
    }

    /// Explains a failure of the `bpf` syscall.
    pub fn refusal(action: &str, error: &(dyn Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |&error| error.source());
        log::debug!("{}", causes().map(ToString::to_string).collect::<Vec<_>>().join(": "));
        let Some(cause) = causes().find_map(|error| error.downcast_ref::<io::Error>()) else {
            let summary = error.to_string();
            return Self::new(
                format!("cannot {action}: {}", summary.lines().next().unwrap_or_default()),
                DETAILS,
            );
        };
        let reason = format!("the kernel refused to {action}: {cause}");
        match cause.raw_os_error().map(nix::errno::Errno::from_raw) {
            Some(nix::Error::ENOSYS) => {
                Self::new("this kernel has no bpf syscall", "use one with CONFIG_BPF_SYSCALL")
            }
            Some(nix::Error::ENOMEM | nix::Error::E2BIG) => {
                Self::new(reason, "raise the cgroup's memory limit, or lower --map-entries")
            }
            Some(nix::Error::EACCES)
                if action.contains("perf event") && action.starts_with("attach") =>
            {
                Self::new(reason, "run as root, or lower kernel.perf_event_paranoid to 2")
            }
            Some(nix::Error::EMFILE) => {
                Self::new(reason, "raise the limit of open files (ulimit -n)")
            }
            _ if is_locked_down() => Self::lockdown(),
            Some(nix::Error::EPERM) => Self::new(
                reason,
                "allow the bpf syscall in the seccomp profile or security policy in force",
            ),
            _ => Self::new(reason, DETAILS),
        }
    }
}

const DETAILS: &str = "run with -v for details; Linux 6.1 or later is known to work";

/// Confidentiality mode withdraws one helper of a pair. A container rarely has the file that names the mode.
fn is_locked_down() -> bool {
    let has = |helper| is_helper_supported(ProgramType::TracePoint, helper).ok();
    has(BpfHelper::BPF_FUNC_probe_read_kernel) == Some(false)
        && has(BpfHelper::BPF_FUNC_probe_read_user) == Some(true)
}

/// For a collector that copies memory inside the programs of others, which would be refused with it.
/// Under lockdown, aya turns even a copy of user memory into the helper that is withdrawn.
pub fn check_lockdown() -> Result<(), Obstacle> {
    if is_locked_down() { Err(Obstacle::lockdown()) } else { Ok(()) }
}

pub fn kernel_version() -> Result<KernelVersion, Obstacle> {
    KernelVersion::current().map_err(|error| {
        Obstacle::new(
            format!("the kernel's version is unknown: {error}"),
            "use a kernel with a plain version number",
        )
    })
}

pub fn check_real_time() -> Result<(), Obstacle> {
    if crate::machine::is_real_time() { check_sleeping_locks(kernel_version()?) } else { Ok(()) }
}

/// Probes run where nothing may sleep, and a real-time kernel's locks do. Allocating a thread's state
/// takes one before 6.4, which can kill the traced process, and writing to a ring may take one before 6.12.
fn check_sleeping_locks(version: KernelVersion) -> Result<(), Obstacle> {
    if version < KernelVersion::new(6, 12, 0) {
        return Err(Obstacle::new(
            "on a real-time kernel before 6.12, probes can kill a process or hang the machine",
            "use Linux 6.12 or later, or a kernel without PREEMPT_RT",
        ));
    }
    Ok(())
}

pub fn check_privileges() -> Result<(), Obstacle> {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let lacks = |needed| !held.intersects(needed | CapabilitySet::SYS_ADMIN);
    let missing = match (lacks(CapabilitySet::BPF), lacks(CapabilitySet::PERFMON)) {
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
    fn real_time_kernels_are_refused_only_before_6_12() {
        let is_safe = |(major, minor, patch)| {
            check_sleeping_locks(KernelVersion::new(major, minor, patch)).is_ok()
        };
        assert!([(6, 12, 0), (6, 13, 1), (7, 0, 0)].into_iter().all(is_safe));
        assert!(![(5, 14, 0), (6, 1, 150), (6, 11, 11)].into_iter().any(is_safe));
    }
}
