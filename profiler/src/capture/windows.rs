//! A capture that is opened again and again. Its programs stay loaded, and between windows only those
//! that sample stacks and follow forks are attached.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::Result;
use profiler_common::table::errand;

use super::{Capture, calibration};
use crate::model::Sampling;

/// Brief, because it is done every minute.
const CALIBRATION: Duration = Duration::from_millis(4);

impl Capture {
    pub fn pause(&mut self) {
        self.table.set_attached(false);
        self.probes.pause();
    }

    /// Attaches the collectors, on a clean slate. It can then be opened.
    pub fn resume(&mut self) -> Result<()> {
        self.table.rewind();
        self.cpus.all().iter().for_each(|word| word.store(0, Relaxed));
        self.census(errand::FORGET)?;
        self.probes.attach().inspect_err(|_| self.probes.pause())?;
        self.table.set_attached(true);
        self.census(errand::LOOK).map(drop).inspect_err(|_| self.pause())
    }

    /// It also revives the ticks of a CPU that has been offline for a moment.
    pub fn set_frequency(&mut self, frequency_hz: u32) {
        let tick_ns = Sampling::period_ns(frequency_hz);
        self.probes.set_tick(tick_ns);
        self.table.set_tick(tick_ns);
        // A CPU that is left out is tried again with each window.
        let _ = self.probes.cover_cpus();
    }

    /// Measures the price of kernel entry again. Call it only while paused.
    pub fn recalibrate(&mut self) {
        let (entry_ns, median_ns) = calibration::null_call_ns(CALIBRATION);
        (self.prices.entry_ns, self.prices.entry_spread_ns) = (entry_ns, median_ns - entry_ns);
    }

    /// What the probes have cost all processes so far, traced or not.
    pub fn probes_ns(&self) -> u64 {
        self.meters.total_ns()
    }
}
