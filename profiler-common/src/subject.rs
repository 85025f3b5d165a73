//! The encodings of an operation's *subject*: the 64-bit key that says what was timed, such as which
//! interrupt. These are the subjects that pack several facts.

/// The key (subject) under which a page fault is recorded: its kind, combined with [`fault::MAJOR`] for
/// a major fault.
pub mod fault {
    pub const PLAIN: u32 = 0;
    pub const HUGE_PAGE: u32 = 1;
    pub const COPY_ON_WRITE: u32 = 2;
    pub const FILE: u32 = 3;
    pub const SWAP: u32 = 4;
    pub const MAJOR: u32 = 1 << 8;
}

/// The key (subject) under which a memory stall is recorded: the scope of a reclaim, or a compaction's
/// outcome with its allocation order in the low byte.
pub mod stall {
    pub const ORDER_MASK: u32 = 0xff;
    pub const DEFERRED: u32 = 1 << 8;
    pub const FAILED: u32 = 2 << 8;
    pub const SUCCEEDED: u32 = 3 << 8;
    pub const OUTCOME_MASK: u32 = 3 << 8;
    pub const GLOBAL_RECLAIM: u32 = 1 << 10;
    pub const CGROUP_RECLAIM: u32 = 2 << 10;
    pub const NODE_RECLAIM: u32 = 3 << 10;
}

/// The key (subject) under which an interrupt is recorded: a softirq's vector or a device's IRQ number,
/// combined with flags.
pub mod irq {
    pub const NUMBER_MASK: u64 = u32::MAX as u64;
    /// Marks a softirq that ran in its CPU's `ksoftirqd` thread rather than on top of other work.
    pub const IN_KSOFTIRQD: u64 = 1 << 32;
    /// Marks a hardirq whose number is one of the processor's own vectors.
    pub const SYSTEM_VECTOR: u64 = 1 << 32;
    /// Marks a hardirq in a stack sample, where nothing else tells it from a softirq.
    pub const HARD: u64 = 1 << 33;
}
