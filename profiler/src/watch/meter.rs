//! Measures the profiler's overhead, and publishes it as metrics.
//!
//! The probes and the kernel each keep a running total of CPU time. The meter divides those totals
//! into consecutive spans, so that every nanosecond is charged to exactly one tracing window or one
//! gap between windows.

use std::{ops::Sub, time::Instant};

use super::metrics::{
    Registry,
    definitions::{OVERHEAD, OVERHEAD_SHARE},
    labels, seconds,
};

/// The time constant of the moving average that is published as `overhead_ratio`, in seconds.
const AVERAGING_SECONDS: f64 = 300.0;

/// CPU time that profiling has used: a running total, or the increase in one.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// The time that the probes have added to all processes on the machine.
    pub probes_ns: u64,
    /// The CPU time of the profiler's own process.
    pub own_ns: u64,
}

impl Cost {
    pub fn total_ns(self) -> u64 {
        self.probes_ns + self.own_ns
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            probes_ns: self.probes_ns.saturating_sub(earlier.probes_ns),
            own_ns: self.own_ns.saturating_sub(earlier.own_ns),
        }
    }
}

pub struct Meter {
    /// The profiler's total CPU overhead at the start of the span of time that is being measured.
    total: Cost,
    read_at: Instant,
    /// The CPU overhead that has been measured but that no recording includes yet.
    pub unrecorded_ns: u64,
    /// Exponentially decaying sums of overhead and of elapsed time. Their ratio is the moving
    /// average.
    recent_cost_seconds: f64,
    recent_seconds: f64,
}

impl Meter {
    pub fn new(total: Cost) -> Self {
        Self {
            total,
            read_at: Instant::now(),
            unrecorded_ns: 0,
            recent_cost_seconds: 0.0,
            recent_seconds: 0.0,
        }
    }

    /// The CPU overhead since the last [`Self::take`], given the running total of overhead.
    pub fn peek(&self, total: Cost) -> Cost {
        total - self.total
    }

    /// Ends the span of time that is being measured, and returns its length in seconds and the
    /// profiler's CPU overhead in it.
    pub fn take(&mut self, total: Cost, cpus: usize, registry: &mut Registry) -> (f64, Cost) {
        let (elapsed, cost) = (self.read_at.elapsed().as_secs_f64(), self.peek(total));
        (self.total, self.read_at) = (total, Instant::now());
        self.unrecorded_ns += cost.total_ns();
        let decay = (-elapsed / AVERAGING_SECONDS).exp();
        self.recent_cost_seconds = self.recent_cost_seconds * decay + seconds(cost.total_ns());
        self.recent_seconds = self.recent_seconds * decay + elapsed;
        registry.add(OVERHEAD, labels(&[("part", "probes")]), seconds(cost.probes_ns));
        registry.add(OVERHEAD, labels(&[("part", "process")]), seconds(cost.own_ns));
        let share = self.recent_cost_seconds / self.recent_seconds.max(1.0) / cpus.max(1) as f64;
        registry.set(OVERHEAD_SHARE, Vec::new(), share);
        (elapsed, cost)
    }

    /// Switches to the running total of CPU time from newly loaded probes, which count from zero.
    pub fn rebase(&mut self, probes_ns: u64) {
        self.total.probes_ns = probes_ns;
    }
}
