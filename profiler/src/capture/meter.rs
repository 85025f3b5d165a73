//! What the probes have cost every process on the machine, by their own count and timing.

use anyhow::Result;
use aya::maps::{MapData, PerCpuArray};
use profiler_common::meter::{Class, Meter, STRIDE};

use super::probes::{Plain, Probes};

/// A timer interrupt, which no probe can time. This is its price in a virtual machine.
const TICK_NS: u64 = 5000;

/// The probes also push a program's own code and data out of the caches, and attaching them interrupts every
/// CPU. No probe can time that. By pgbench's throughput, it costs as much again as the probes do.
const WITH_SIDE_EFFECTS: u64 = 2;

pub struct Meters {
    map: PerCpuArray<MapData, Plain<Meter>>,
    /// What the kernel takes to reach a tracepoint's program and to come back.
    dispatch_ns: u64,
}

impl Meters {
    pub fn new(probes: &mut Probes) -> Result<Self> {
        Ok(Self { map: probes.take_map("METERS")?.try_into()?, dispatch_ns: 0 })
    }

    /// The runs so far, and an estimate of the time inside them.
    fn read(&self, class: Class) -> [u64; 2] {
        let cpus = self.map.get(&(class as u32), 0);
        let meters = cpus.iter().flat_map(|cpus| cpus.iter());
        meters.fold([0; 2], |[runs, ns], Plain(meter)| {
            [runs + meter.runs, ns + meter.timed_ns * STRIDE]
        })
    }

    /// Runs a measurement of what the probes add to a syscall. What they did not see of that
    /// themselves is the price of two dispatches.
    pub fn calibrate(&mut self, measure: impl FnOnce() -> u64) -> u64 {
        let (before, added_ns, after) =
            (self.read(Class::Syscall), measure(), self.read(Class::Syscall));
        let inside_ns = (after[1] - before[1]) / (after[0] - before[0]).max(1);
        self.dispatch_ns = (added_ns / 2).saturating_sub(inside_ns).max(added_ns / 6);
        log::debug!("a syscall's probes add {added_ns} ns; each takes {inside_ns} ns inside");
        added_ns
    }

    /// Since the probes were loaded.
    pub fn total_ns(&self) -> u64 {
        let cost_ns = |class| {
            let [runs, inside_ns] = self.read(class);
            let outside_ns = match class {
                Class::Tick => TICK_NS,
                // A perf event goes through twice as much code as a tracepoint.
                Class::Fault => 2 * self.dispatch_ns,
                _ => self.dispatch_ns,
            };
            inside_ns + runs * outside_ns
        };
        WITH_SIDE_EFFECTS * Class::ALL.into_iter().map(cost_ns).sum::<u64>()
    }
}
