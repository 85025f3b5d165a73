//! The names of the collectors that other modules refer to. They appear in recordings and in JSON, so
//! they never change.

pub const SYSCALLS: &str = "syscalls";
pub const SCHEDULER: &str = "scheduler";
/// The collector that divides each thread's time into categories (the ledger).
pub const TIME: &str = "time";
pub const FUTEX: &str = "futex";
pub const FAULTS: &str = "faults";
pub const FAULT_KINDS: &str = "fault_kinds";
pub const STALLS: &str = "stalls";
pub const DIRECT_RECLAIM: &str = "direct_reclaim";
/// The collector of the stalls that `vm.zone_reclaim_mode` causes, and the name of their row.
pub const NODE_RECLAIM: &str = "node_reclaim";
pub const COMPACTION: &str = "compaction";
pub const COMPACTION_SPAN: &str = "compaction_span";
pub const SOFTIRQS: &str = "softirqs";
pub const HARDIRQS: &str = "hardirqs";
pub const STACKS: &str = "stacks";
pub const USER_STACKS: &str = "user_stacks";
/// The thread sampler, which finds what each thread waits on and behind whom.
pub const WAITS: &str = "waits";
pub const MAPPINGS: &str = "mappings";
pub const DISK: &str = "disk";
/// The collector that divides the blocked time of syncs and writes by its cause.
pub const SYNC_WAITS: &str = "sync_waits";
pub const LOCKS: &str = "locks";
pub const NET: &str = "net";
pub const FUNCS: &str = "funcs";
pub const TLB_SHOOTDOWNS: &str = "tlb_shootdowns";
