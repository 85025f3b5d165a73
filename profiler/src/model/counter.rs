//! The names of the kernel's counters whose increase a profile holds.

/// The number of CPU quota periods of the target's cgroup, or of the ancestor that was throttled most.
pub const PERIODS: &str = "cgroup.periods";
/// The number of the cgroup's CPU quota periods in which the quota ran out.
pub const THROTTLED_PERIODS: &str = "cgroup.throttled_periods";
/// The time for which the cgroup was throttled by its CPU quota, summed over CPUs.
pub const THROTTLED_NS: &str = "cgroup.throttled_ns";
/// The number of recordings that `profiler watch` has thinned out because of their age.
pub const THINNED: &str = "watch.thinned";
/// Above zero if any of the profile was read from a summary of the history.
pub const SUMMARISED: &str = "watch.summarised";
/// The name prefix of the machine-wide counters, which `profiler watch` also reads between tracing windows.
pub const MACHINE: &str = "machine.";
/// The name prefix of the counts of interrupts that the probes cannot time. The rest of each name is the
/// description in `/proc/interrupts`.
pub const UNTIMED_INTERRUPTS: &str = "untimed_interrupts.";
