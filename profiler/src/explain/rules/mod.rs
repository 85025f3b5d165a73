//! The diagnosis rules that apply to any traced application, one per file.

pub mod compaction_stalls;
pub mod cpu_frequency;
mod cpu_throttled;
mod entry_cost;
pub mod fault_storm;
mod lock_contention;
pub mod reclaim_stalls;
mod runqueue_delay;
pub mod slow_sync;
mod softirq_imbalance;
mod steal_time;

use super::rule::Rule;

pub const ALL: &[Rule] = &[
    compaction_stalls::RULE,
    cpu_frequency::RULE,
    cpu_throttled::RULE,
    entry_cost::RULE,
    fault_storm::RULE,
    lock_contention::RULE,
    reclaim_stalls::RULE,
    runqueue_delay::RULE,
    slow_sync::RULE,
    softirq_imbalance::RULE,
    steal_time::RULE,
];
