//! The clock that the probes use, and the profiler's own CPU time.

use std::fs;

use nix::time::{ClockId, clock_gettime};

/// The CPU time that all of this process's threads have used so far.
pub fn own_cpu_ns() -> u64 {
    read_clock_ns(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

/// The CPU time that the current thread has used.
pub fn thread_cpu_ns() -> u64 {
    read_clock_ns(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

/// The clock that the probes read: monotonic, without the offset of any time namespace.
pub struct Clock {
    offset_ns: i64,
}

impl Clock {
    pub fn new() -> Self {
        let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let offset_ns = offsets.lines().find_map(|line| {
            let mut numbers =
                line.strip_prefix("monotonic")?.split_whitespace().map(str::parse::<i64>);
            Some(numbers.next()?.ok()?.saturating_mul(1_000_000_000) + numbers.next()?.ok()?)
        });
        Self { offset_ns: offset_ns.unwrap_or(0) }
    }

    pub fn now_ns(&self) -> u64 {
        (read_clock_ns(ClockId::CLOCK_MONOTONIC) as i64 - self.offset_ns) as u64
    }
}

/// Reads a clock. The result is zero only for a clock that Linux does not have.
fn read_clock_ns(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}
