//! What the probes measure of themselves, when they run in windows.

use bytemuck::{Pod, Zeroable};

/// One run in this many is timed. It is prime, so that it keeps no step with a workload.
pub const STRIDE: u64 = 31;
/// A run that took longer has lost its CPU on the way.
pub const LONGEST_RUN_NS: u64 = 50_000;

/// Probes that the kernel reaches in the same way. Those of one class seldom interrupt each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Syscall,
    Fault,
    Scheduler,
    Interrupt,
    Tick,
}

impl Class {
    pub const ALL: [Self; 5] =
        [Self::Syscall, Self::Fault, Self::Scheduler, Self::Interrupt, Self::Tick];
}

/// That of one [`Class`] on one CPU. It counts the runs for untraced threads too.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Meter {
    pub runs: u64,
    /// The number of the next run to be timed.
    pub next: u64,
    /// Zero unless this run is timed.
    pub since_ns: u64,
    /// The time of the timed ones.
    pub timed_ns: u64,
}
