//! The counters with which the probes measure their own overhead.
//!
//! Every profile reports the result, and a capture with a budget uses it to keep within that.

use bytemuck::{Pod, Zeroable};

/// One probe run in this many is timed. The number is prime so that it does not fall into step with
/// a workload's own cycle.
pub const STRIDE: u64 = 61;
/// The cap on one timed probe run. A run that took longer must have lost its CPU partway.
pub const LONGEST_RUN_NS: u64 = 50_000;

/// A group of probes that the kernel calls in the same way. Probes of one class seldom interrupt each
/// other, so they can share one set of overhead counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Syscall,
    Fault,
    Scheduler,
    Interrupt,
    Tick,
    /// The probes of block requests and of sockets.
    Device,
    Lock,
}

impl Class {
    pub const ALL: [Self; 7] = [
        Self::Syscall,
        Self::Fault,
        Self::Scheduler,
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
    /// The value of `runs` at which the next probe run will be timed.
    pub next: u64,
    /// When the current probe run began, or zero if it is not being timed.
    pub since_ns: u64,
    /// The total duration of the probe runs that were timed.
    pub timed_ns: u64,
}
