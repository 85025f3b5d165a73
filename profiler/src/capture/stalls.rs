//! The collectors of compaction and reclaim stalls.

use profiler_common::subject::stall;

use super::{
    Label,
    collector::{
        Collector, Hook,
        Point::{Function, Raw, Typed},
    },
};
use crate::model::{collector, families};

pub const COLLECTOR: Collector = Collector {
    name: collector::STALLS,
    is_refinement: false,
    checks: &[],
    hooks: &[&[
        Hook::new("staller_exiting", Raw("sched_process_exit")),
        Hook::new("reclaim_ended", Raw("mm_vmscan_direct_reclaim_end")),
        Hook::optional("reclaim_ended", Raw("mm_vmscan_memcg_reclaim_end")),
        Hook::new("global_reclaim_began", Raw("mm_vmscan_direct_reclaim_begin")),
        Hook::optional("cgroup_reclaim_began", Raw("mm_vmscan_memcg_reclaim_begin")),
        Hook::optional(
            "zone_compacted",
            Typed("mm_compaction_end", &["compact_control", "", "", "", ""]),
        ),
        Hook::optional("zone_deferred", Raw("mm_compaction_deferred")),
        Hook::optional(
            "compaction_began",
            Typed("mm_compaction_try_to_compact_pages", &["", "", ""]),
        ),
    ]],
    fields: &[],
    enable: |config| config.stalls = 1,
};

pub const SPAN: Collector = Collector {
    name: collector::COMPACTION_SPAN,
    is_refinement: true,
    checks: &[],
    hooks: &[&[Hook::new("compaction_ended", Function(&["try_to_compact_pages"]))]],
    fields: &[],
    enable: |config| config.sees_compaction_end = 1,
};

pub(super) fn label(subject: u64) -> Label {
    let subject = subject as u32;
    let outcome = match subject & !stall::ORDER_MASK {
        stall::GLOBAL_RECLAIM => {
            return Label::new(&families::STALLS, "reclaim").with_part("global");
        }
        stall::CGROUP_RECLAIM => {
            return Label::new(&families::STALLS, "reclaim").with_part("cgroup");
        }
        stall::SUCCEEDED => "succeeded",
        stall::DEFERRED => "deferred",
        _ => "failed",
    };
    Label::new(&families::STALLS, "compaction")
        .with_part(format!("order {} {outcome}", subject & stall::ORDER_MASK))
}
