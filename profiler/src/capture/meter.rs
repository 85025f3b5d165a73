//! Estimates the probes' overhead on the whole machine, from the counts and timings that they keep of
//! themselves. Every profile reports the estimate, and a capture with a budget uses it to keep within that.

use std::mem::offset_of;

use profiler_common::meter::{COOLING_NS, Class, Meter, STRIDE};

use super::cpus::Cpus;

/// The cost of one timer interrupt in a virtual machine, in nanoseconds. No probe can measure it.
const TICK_NS: u64 = 5000;

/// The factor by which the time of a stack sample is multiplied, because the interrupt and the copy of the stack
/// push the program's code and data out of the caches.
const TICK_WITH_SIDE_EFFECTS: u64 = 2;

/// What a probe run on cold caches costs beyond the time that it can measure, as a percentage of a whole run on
/// warm caches. The kernel's way to the probe is cold too, and the program then has to fetch again what both
/// have evicted. The figure is measured by pgbench's throughput. A tight loop of syscalls has no such cost.
const COLD_RUN_PERCENT: u64 = 100;

/// What two probes usually add to a syscall, and the time inside each, in nanoseconds. A capture that has no probe
/// on syscalls cannot measure these.
const USUAL_SYSCALL_NS: [u64; 2] = [160, 40];

pub struct Meters {
    cpus: Cpus,
    /// The time that the kernel takes to reach a tracepoint's program and to come back.
    dispatch_ns: u64,
    /// The time that one probe adds to a syscall on warm caches.
    warm_run_ns: u64,
}

impl Meters {
    pub fn new(cpus: Cpus) -> Self {
        Self { cpus, dispatch_ns: 0, warm_run_ns: 0 }
    }

    /// How often the probes of one class, such as the syscall probes, have run so far, and an estimate
    /// of the time spent inside them.
    fn read(&self, class: Class) -> [u64; 2] {
        let total = |member| self.cpus.meter_total(class, member);
        [total(offset_of!(Meter, runs)), total(offset_of!(Meter, timed_ns)) * STRIDE]
    }

    /// Runs `measure`, which returns the time that the probes add to one syscall. The part of that time which the
    /// probes did not measure themselves is the cost of the kernel's calling two tracepoint programs.
    pub fn calibrate(&mut self, measure: impl FnOnce() -> u64) {
        let (before, added_ns, after) =
            (self.read(Class::Syscall), measure(), self.read(Class::Syscall));
        let [added_ns, inside_ns] = match (after[1] - before[1]).checked_div(after[0] - before[0]) {
            Some(inside_ns) => [added_ns, inside_ns],
            None => USUAL_SYSCALL_NS,
        };
        self.warm_run_ns = added_ns / 2;
        self.dispatch_ns = self.warm_run_ns.saturating_sub(inside_ns).max(added_ns / 6);
        log::debug!("a syscall's probes add {added_ns} ns; each takes {inside_ns} ns inside");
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
            Class::Tick => return TICK_WITH_SIDE_EFFECTS * (inside_ns + runs * TICK_NS),
            // A perf event goes through twice as much code as a tracepoint.
            Class::Fault => 2 * self.dispatch_ns,
            Class::Syscall | Class::Scheduler | Class::Interrupt | Class::Device | Class::Lock => {
                self.dispatch_ns
            }
        };
        let cold_runs = self.cpus.meter_total(class, offset_of!(Meter, cooling_ns)) / COOLING_NS;
        inside_ns + runs * outside_ns + cold_runs * (self.warm_run_ns * COLD_RUN_PERCENT / 100)
    }

    /// The probes' estimated total CPU time since they were loaded.
    pub fn total_ns(&self) -> u64 {
        Class::ALL.into_iter().map(|class| self.class_ns(class)).sum()
    }
}
