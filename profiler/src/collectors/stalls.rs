//! The collectors of the stalls in which a thread must reclaim or compact memory before it can allocate.

use profiler_common::subject::stall;

use crate::{
    capture::{Collector, Constant, Hook, Preset, RowId, Rows, Stream, Subject},
    model::{collector, families},
};

pub const ALL: &[&Collector] = &[&STALLS, &COMPACTION_SPAN];

/// Times direct reclaim and direct compaction, through tracepoints alone.
const STALLS: Collector = Collector {
    presets: &[Preset::Ledger, Preset::Stacks, Preset::Faults],
    hooks: &[
        Hook::raw("stalled_thread_exiting", "sched_process_exit"),
        Hook::raw("reclaim_ended", "mm_vmscan_direct_reclaim_end"),
        Hook::raw("reclaim_ended", "mm_vmscan_memcg_reclaim_end").optional(),
        Hook::raw("global_reclaim_began", "mm_vmscan_direct_reclaim_begin"),
        Hook::raw("cgroup_reclaim_began", "mm_vmscan_memcg_reclaim_begin").optional(),
        Hook::typed("zone_compacted", "mm_compaction_end", &["compact_control", "", "", "", ""])
            .optional(),
        Hook::raw("zone_deferred", "mm_compaction_deferred").optional(),
        Hook::typed("compaction_began", "mm_compaction_try_to_compact_pages", &["", "", ""])
            .optional(),
    ],
    constants: &[
        Constant::Enumerator { enumeration: "compact_result", name: "COMPACT_SKIPPED" },
        Constant::Enumerator { enumeration: "compact_result", name: "COMPACT_DEFERRED" },
        Constant::Enumerator { enumeration: "compact_result", name: "COMPACT_SUCCESS" },
    ],
    streams: &[Stream {
        global: "STALL_STREAM",
        family: &families::STALLS,
        rows: Rows::Computed(row),
    }],
    enable: |config| config.stalls = 1,
    ..Collector::new(collector::STALLS)
};

/// Adds a kretprobe for the end of each memory compaction, which no tracepoint marks.
const COMPACTION_SPAN: Collector = Collector {
    provides: Some("the exact end of each compaction"),
    is_refinement: true,
    presets: &[Preset::Ledger, Preset::Faults],
    hooks: &[Hook::function("compaction_ended", "try_to_compact_pages")],
    enable: |config| config.sees_compaction_end = 1,
    ..Collector::new(collector::COMPACTION_SPAN)
};

fn row(subject: Subject) -> RowId {
    let (bits, named) = (subject.value as u32, |name| RowId::new(&families::STALLS, name));
    let outcome = match bits & !stall::ORDER_MASK {
        stall::GLOBAL_RECLAIM => return named("reclaim").with_part("global"),
        stall::CGROUP_RECLAIM => return named("reclaim").with_part("cgroup"),
        stall::SUCCEEDED => "succeeded",
        stall::DEFERRED => "deferred",
        _ => "failed",
    };
    named("compaction").with_part(format!("order {} {outcome}", bits & stall::ORDER_MASK))
}
