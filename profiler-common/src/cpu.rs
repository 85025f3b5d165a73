//! The state that the interrupt probes keep for each CPU.

use bytemuck::{Pod, Zeroable};

use crate::table::CellIndex;

/// One CPU's state for one level of interrupts: hardirqs or softirqs.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Interrupt {
    /// When the interrupt in progress began, or zero if there is none.
    pub since_ns: u64,
    /// Which interrupt is in progress, encoded as in [`crate::subject::irq`].
    pub subject: u64,
    /// The total time of this CPU's hardirqs, or of its softirqs, so far. Nested hardirqs are excluded.
    pub total_ns: u64,
    /// For a softirq, the CPU's total hardirq time when the softirq began. For a hardirq, whether
    /// another handler of the same shared IRQ line is still to run.
    pub mark: u64,
    /// Hardirqs and softirqs have separate cells (histogram entries), because a hardirq can interrupt a
    /// softirq's probe.
    pub cells: CellIndex,
}

/// One element of the `CPUS` map.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Cpu {
    pub hard: Interrupt,
    pub soft: Interrupt,
    /// Padding of more than a cache line, so that neighbouring CPUs never share one even though the
    /// array need not start on a line boundary.
    pub padding: [u64; 12],
}
