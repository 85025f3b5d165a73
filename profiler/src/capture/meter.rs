//! Estimates the probes' overhead on the whole machine, from the counts and timings that they keep of
//! themselves. Every profile reports the estimate, and a capture with a budget uses it to keep within that.

use std::mem::offset_of;

use profiler_common::meter::{Class, Meter, STRIDE};

use super::cpus::Cpus;

/// The cost of one timer interrupt in a virtual machine, in nanoseconds. No probe can measure it.
const TICK_NS: u64 = 5000;

/// The factor by which the probes' measured time is multiplied to cover costs that no probe can time: they
/// push a program's code and data out of the caches, and attaching them interrupts every CPU. Measured by
/// pgbench's throughput, those effects cost as much again as the probes themselves.
const WITH_SIDE_EFFECTS: u64 = 2;

pub struct Meters {
    cpus: Cpus,
    /// The time that the kernel takes to reach a tracepoint's program and to come back.
    dispatch_ns: u64,
}

impl Meters {
    pub fn new(cpus: Cpus) -> Self {
        Self { cpus, dispatch_ns: 0 }
    }

    /// How often the probes of one class, such as the syscall probes, have run so far, and an estimate
    /// of the time spent inside them.
    fn read(&self, class: Class) -> [u64; 2] {
        let total = |member| self.cpus.meter_total(class, member);
        [total(offset_of!(Meter, runs)), total(offset_of!(Meter, timed_ns)) * STRIDE]
    }

    /// Runs `measure`, which returns the time that the probes add to one syscall, and returns its
    /// result. The part of that time which the probes did not measure themselves is the cost of the
    /// kernel's calling two tracepoint programs.
    pub fn calibrate(&mut self, measure: impl FnOnce() -> u64) -> u64 {
        let (before, added_ns, after) =
            (self.read(Class::Syscall), measure(), self.read(Class::Syscall));
        let inside_ns = (after[1] - before[1]) / (after[0] - before[0]).max(1);
        self.dispatch_ns = (added_ns / 2).saturating_sub(inside_ns).max(added_ns / 6);
        log::debug!("a syscall's probes add {added_ns} ns; each takes {inside_ns} ns inside");
        added_ns
    }

    /// Logs how often each class of probes has run, and for how long.
    pub fn log(&self) {
        for class in Class::ALL.into_iter().filter(|_| log::log_enabled!(log::Level::Debug)) {
            if let [runs @ (1..), inside_ns] = self.read(class) {
                log::debug!("{class:?} probes ran {runs} times, for {} ns each", inside_ns / runs);
            }
        }
    }

    /// The estimated total CPU time of one class of probes since they were loaded.
    pub fn class_ns(&self, class: Class) -> u64 {
        let [runs, inside_ns] = self.read(class);
        let outside_ns = match class {
            Class::Tick => TICK_NS,
            // A perf event goes through twice as much code as a tracepoint.
            Class::Fault => 2 * self.dispatch_ns,
            Class::Syscall | Class::Scheduler | Class::Interrupt | Class::Device | Class::Lock => {
                self.dispatch_ns
            }
        };
        WITH_SIDE_EFFECTS * (inside_ns + runs * outside_ns)
    }

    /// The probes' estimated total CPU time since they were loaded.
    pub fn total_ns(&self) -> u64 {
        Class::ALL.into_iter().map(|class| self.class_ns(class)).sum()
    }
}
