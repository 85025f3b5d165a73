//! What a cell's subject holds, for the kinds that pack several facts into it.

/// Page faults: one of these, plus [`fault::MAJOR`].
pub mod fault {
    pub const PLAIN: u32 = 0;
    pub const HUGE_PAGE: u32 = 1;
    pub const COPY_ON_WRITE: u32 = 2;
    pub const FILE: u32 = 3;
    pub const SWAP: u32 = 4;
    pub const MAJOR: u32 = 1 << 8;
}

/// Stalls. A compaction has its order in the low byte, and one outcome.
pub mod stall {
    pub const ORDER_MASK: u32 = 0xff;
    pub const DEFERRED: u32 = 1 << 8;
    pub const FAILED: u32 = 2 << 8;
    pub const SUCCEEDED: u32 = 3 << 8;
    pub const OUTCOME_MASK: u32 = 3 << 8;
    pub const GLOBAL_RECLAIM: u32 = 1 << 10;
    pub const CGROUP_RECLAIM: u32 = 2 << 10;
}

/// Interrupts: a softirq's vector or a device's IRQ, plus these.
pub mod irq {
    pub const NUMBER_MASK: u64 = u32::MAX as u64;
    /// A softirq that ran in its CPU's thread, not on the way out of other work.
    pub const IN_KSOFTIRQD: u64 = 1 << 32;
    /// A hardirq whose number is one of the processor's own vectors.
    pub const SYSTEM_VECTOR: u64 = 1 << 32;
    /// In a sample, where no kind tells a hardirq from a softirq.
    pub const HARD: u64 = 1 << 33;
}
