//! What the probes keep for each CPU.

use bytemuck::{Pod, Zeroable};

use crate::table::Owner;

/// One interrupt in progress.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Interrupt {
    /// Zero while there is none.
    pub since_ns: u64,
    pub subject: u64,
    /// The time of all those so far, without that of any that interrupted them in turn.
    pub total_ns: u64,
    /// For a softirq: the total of hardirqs when it began. For a hardirq: whether another handler
    /// of the same line is still to run.
    pub mark: u64,
    /// Each level has its own, because a hardirq can land inside a softirq's probe.
    pub owner: Owner,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Cpu {
    pub hard: Interrupt,
    pub soft: Interrupt,
    /// An array's first element need not start a line, so a whole line lies between neighbours.
    pub padding: [u64; 12],
}
