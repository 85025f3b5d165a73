//! What watching has cost so far.

use std::{ops::Sub, time::Instant};

use super::metrics::{
    Registry,
    families::{OVERHEAD, OVERHEAD_SHARE},
    labels, seconds,
};

/// How long the published share takes to forget, in seconds.
const MEMORY: f64 = 300.0;

/// A running total of CPU time, or a part of one.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub probes_ns: u64,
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

/// Hands the total out in parts, each of which is given once.
pub struct Account {
    total: Cost,
    read_at: Instant,
    /// What the open recording has cost.
    pub unrecorded_ns: u64,
    /// The cost and the time of late, in seconds.
    recent: [f64; 2],
}

impl Account {
    pub fn new(total: Cost) -> Self {
        Self { total, read_at: Instant::now(), unrecorded_ns: 0, recent: [0.0; 2] }
    }

    /// What has not been taken yet.
    pub fn peek(&self, total: Cost) -> Cost {
        total - self.total
    }

    /// The seconds since the last time, and their cost.
    pub fn take(&mut self, total: Cost, cpus: usize, registry: &mut Registry) -> (f64, Cost) {
        let (elapsed, cost) = (self.read_at.elapsed().as_secs_f64(), self.peek(total));
        (self.total, self.read_at) = (total, Instant::now());
        self.unrecorded_ns += cost.total_ns();
        let kept = (-elapsed / MEMORY).exp();
        self.recent =
            [self.recent[0] * kept + seconds(cost.total_ns()), self.recent[1] * kept + elapsed];
        registry.add(OVERHEAD, labels(&[("part", "probes")]), seconds(cost.probes_ns));
        registry.add(OVERHEAD, labels(&[("part", "process")]), seconds(cost.own_ns));
        registry.set(
            OVERHEAD_SHARE,
            Vec::new(),
            self.recent[0] / self.recent[1].max(1.0) / cpus.max(1) as f64,
        );
        (elapsed, cost)
    }

    /// New probes count from zero.
    pub fn rebase(&mut self, probes_ns: u64) {
        self.total.probes_ns = probes_ns;
    }
}
