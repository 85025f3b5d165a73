//! The names of the kernel's counters whose increase a profile holds.

/// The number of CPU quota periods of the target's cgroup, or of the ancestor that was throttled most.
pub const PERIODS: &str = "cgroup.periods";
/// The number of those quota periods in which the quota ran out.
pub const THROTTLED_PERIODS: &str = "cgroup.throttled_periods";
/// The time for which the quota stopped that cgroup, summed over CPUs.
pub const THROTTLED_NS: &str = "cgroup.throttled_ns";
/// The prefix of the whole machine's counters, which `watch` reads between its windows too.
pub const MACHINE: &str = "machine.";
