//! The state that the probes keep for each CPU: its interrupts, and their own overhead on it.

use bytemuck::{Pod, Zeroable};

use crate::{
    control::Control,
    meter::{Class, Meter},
    table::CellIndex,
};

/// One CPU's state for one level of interrupts: hardirqs or softirqs.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Interrupt {
    /// When the interrupt in progress began, or zero if there is none.
    pub since_ns: u64,
    /// Which interrupt is in progress, encoded as in [`crate::subject::irq`].
    pub subject: u64,
    /// For a softirq, the CPU's total hardirq time when the softirq began. For a hardirq, whether
    /// another handler of the same shared IRQ line is still to run.
    pub mark: u64,
    /// Hardirqs and softirqs have separate cells (histogram entries), because a hardirq can interrupt a
    /// softirq's probe.
    pub cells: CellIndex,
}

/// The byte offset of the first [`Cpu`] from the control block.
pub const FIRST_OFFSET: usize = size_of::<Control>().next_multiple_of(128);

/// One CPU's state. All that a syscall needs is in its first cache line.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Cpu {
    /// The total time of this CPU's hardirqs so far.
    pub hard_ns: u64,
    /// The total time of this CPU's softirqs so far. Nested hardirqs are excluded.
    pub soft_ns: u64,
    pub meters: [Meter; Class::ALL.len()],
    pub hard: Interrupt,
    pub soft: Interrupt,
    /// Padding to a whole number of pairs of cache lines, so that neighbouring CPUs never share one.
    pub padding: [u64; 1],
}

const _: () = assert!(size_of::<Cpu>().is_multiple_of(128));
