//! The counters with which the probes measure their own overhead.
//!
//! Every profile reports the result, and a capture with a budget uses it to keep within that.

use bytemuck::{Pod, Zeroable};

/// One probe run in this many is timed.
pub const STRIDE: u64 = 64;
/// The cap on one timed probe run. A run that took longer must have lost its CPU partway.
pub const LONGEST_RUN_NS: u64 = 50_000;
/// The longest time from one probe run to the next, in nanoseconds, that is taken to leave the caches warm.
pub const WARM_GAP_NS: u64 = 250;
/// How much longer than that a program is taken to need, in nanoseconds, to evict a probe from the CPU's
/// first-level caches and its branch predictor.
pub const COOLING_NS: u64 = 2000;

/// A group of probes that the kernel calls in the same way. Probes of one class seldom interrupt each
/// other, so they can share one set of overhead counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Syscall,
    Scheduler,
    Fault,
    Interrupt,
    Tick,
    /// The probes of block requests and of sockets.
    Device,
    Lock,
}

impl Class {
    pub const ALL: [Self; 7] = [
        Self::Syscall,
        Self::Scheduler,
        Self::Fault,
        Self::Interrupt,
        Self::Tick,
        Self::Device,
        Self::Lock,
    ];
}

/// The overhead counters of one [`Class`] of probes on one CPU. Runs for untraced threads count too.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Meter {
    pub runs: u64,
    /// When the current probe run began, or zero if it is not being timed.
    pub since_ns: u64,
    /// The total duration of the probe runs that were timed.
    pub timed_ns: u64,
    /// When the last probe run that was timed ended.
    pub ended_ns: u64,
    /// The sum of [`cooling_ns`] over all the gaps between timed runs.
    pub cooling_ns: u64,
}

/// Whether the probe run with this number is timed. Multiples of the golden ratio spread the timed runs
/// evenly, and never fall into step with a workload's own cycle.
#[inline(always)]
pub const fn is_timed(run: u64) -> bool {
    (run as u32).wrapping_mul(0x9e37_79b9) < ((1 << 32) / STRIDE) as u32
}

/// How long the caches cooled in all between the probe runs from one timed run to the next, which came `span_ns`
/// later. Divided by [`COOLING_NS`], that is the number of those runs that count as cold.
#[inline(always)]
pub fn cooling_ns(span_ns: u64) -> u64 {
    span_ns.saturating_sub(STRIDE * WARM_GAP_NS).min(STRIDE * COOLING_NS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_run_is_cold_in_a_tight_loop_and_every_run_is_after_a_long_pause() {
        let cold_runs = |gap_ns| cooling_ns(STRIDE * gap_ns) / COOLING_NS;
        assert_eq!([100, 1250, 5000, 1 << 40].map(cold_runs), [0, STRIDE / 2, STRIDE, STRIDE]);
    }

    #[test]
    fn each_step_of_a_short_cycle_is_timed_equally_often() {
        const TIMED: u64 = 1000;
        for cycle in 1..=32 {
            for step in 0..cycle {
                let runs = (0..TIMED * STRIDE).map(|round| round * cycle + step);
                let timed = runs.filter(|&run| is_timed(run)).count() as u64;
                assert!(timed.abs_diff(TIMED) <= TIMED / 20, "step {step} of {cycle}: {timed}");
            }
        }
    }
}
