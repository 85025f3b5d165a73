//! Counts the profiler's CPU overhead against the budget that `watch --budget` sets.
//!
//! Each `charge_*` method ends the [`Meter`]'s current span, and tells the [`Budget`] whether the
//! span was a gap in tracing, a tracing window or one-off work. The budget predicts future overhead
//! from the first two only.

use std::{mem, time::Duration};

use super::{
    budget::Budget,
    meter::{Cost, Meter},
    metrics::seconds,
    published::Published,
};
use crate::{capture, recorder::windows::Windows};

pub struct Overhead<'a> {
    pub budget: Budget,
    meter: Meter,
    published: &'a Published,
    has_warned: bool,
}

fn running_total(windows: &Windows) -> Cost {
    Cost { probes_ns: windows.probes_ns(), own_ns: capture::own_cpu_ns() }
}

impl<'a> Overhead<'a> {
    /// Starts measuring the profiler's CPU overhead. What it used before this call never counts
    /// against the budget.
    pub fn new(budget: Budget, windows: &Windows, published: &'a Published) -> Self {
        Self { budget, meter: Meter::new(running_total(windows)), published, has_warned: false }
    }

    /// The profiler's CPU overhead that has not yet been counted against the budget.
    pub fn uncharged_ns(&self, windows: &Windows) -> u64 {
        self.meter.peek(running_total(windows)).total_ns()
    }

    /// Whether the capture that an incident triggered is still within its part of the overhead budget.
    pub fn is_full_capture_affordable(&self, windows: &Windows, cooldown: Duration) -> bool {
        seconds(self.uncharged_ns(windows)) < self.budget.for_full_capture(cooldown)
    }

    /// Counts the CPU overhead of a gap between tracing windows against the budget.
    pub fn charge_gap(&mut self, windows: &Windows) {
        let (elapsed, cost) = self.take(windows);
        self.budget.note_gap(elapsed, seconds(cost.total_ns()));
    }

    /// Counts the CPU overhead of an ordinary tracing window, which lasted `length_ns`, against the budget.
    pub fn charge_window(&mut self, windows: &Windows, length_ns: u64) {
        let (_, cost) = self.take(windows);
        self.budget.note_window(seconds(length_ns), seconds(cost.probes_ns), seconds(cost.own_ns));
    }

    /// Counts CPU overhead against the budget without using it to predict future overhead. This is
    /// for an incident's capture, a failed tracing window or a reload of the probes.
    pub fn charge_one_off(&mut self, windows: &Windows) {
        let (elapsed, cost) = self.take(windows);
        self.budget.charge(elapsed, seconds(cost.total_ns()));
    }

    /// Takes the profiler's CPU overhead that has been counted since the last recording ended.
    pub fn take_unrecorded_ns(&mut self) -> u64 {
        mem::take(&mut self.meter.unrecorded_ns)
    }

    /// Continues measuring CPU overhead with newly loaded probes.
    pub fn switch_probes(&mut self, windows: &Windows) {
        self.meter.rebase(windows.probes_ns());
    }

    /// Logs a warning, at most once, if the overhead between tracing windows leaves no budget for tracing.
    pub fn warn_if_exhausted(&mut self) {
        if self.budget.is_exhausted() && !mem::replace(&mut self.has_warned, true) {
            log::warn!(
                "sampling, reading counters and serving HTTP use up the whole budget, so windows will be rare; raise --budget or lower -F"
            );
        }
    }

    fn take(&mut self, windows: &Windows) -> (f64, Cost) {
        let registry = &mut self.published.state().metrics.registry;
        self.meter.take(running_total(windows), windows.context().host.cpus, registry)
    }
}
