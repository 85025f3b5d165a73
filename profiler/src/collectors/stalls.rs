//! The collectors of the stalls in which a thread must reclaim or compact memory before it can allocate.
//!
//! Each kind of stall has a collector of its own, so that a kernel without one hook loses only that kind.

use profiler_common::subject::stall;

use crate::{
    capture::{Collector, Constant, Hook, Preset, RowId, Rows, Stream, Subject},
    model::{Family, LabelType, collector, families},
};

pub const ALL: &[&Collector] =
    &[&STALLS, &DIRECT_RECLAIM, &NODE_RECLAIM, &COMPACTION, &COMPACTION_SPAN];

const PRESETS: &[Preset] = &[Preset::Ledger, Preset::Stacks, Preset::Faults];

/// The arguments of the `mm_compaction_end` tracepoint before Linux 5.18, and in RHEL 9.
const SIX_ARGUMENTS: &[&str] = &["", "", "", "", "", ""];
/// The arguments of the `mm_compaction_end` tracepoint from Linux 5.18.
const FIVE_ARGUMENTS: &[&str] = &["compact_control", "", "", "", ""];

/// Node reclaim has a family of its own, so that `diff` leaves it out if only one recording measured it.
const NODE_RECLAIM_FAMILY: Family = Family {
    name: collector::NODE_RECLAIM,
    collector: collector::NODE_RECLAIM,
    label_type: LabelType::OneOf(&[collector::NODE_RECLAIM]),
    ..families::STALLS
};

/// Holds the rows of direct reclaim and direct compaction, whose hooks are in its two parts.
const STALLS: Collector = Collector {
    presets: PRESETS,
    streams: &[Stream {
        global: "STALL_STREAM",
        family: &families::STALLS,
        rows: Rows::Computed(row),
    }],
    enable: |config| config.stalls = 1,
    ..Collector::new(collector::STALLS)
};

/// Times the reclaim that a thread does when the machine or its cgroup is short of memory.
const DIRECT_RECLAIM: Collector = Collector {
    provides: Some("the stalls to reclaim memory"),
    is_part: true,
    presets: PRESETS,
    hooks: &[
        Hook::raw("reclaim_ended", "mm_vmscan_direct_reclaim_end"),
        Hook::raw("reclaim_ended", "mm_vmscan_memcg_reclaim_end").optional(),
        Hook::raw("global_reclaim_began", "mm_vmscan_direct_reclaim_begin"),
        Hook::raw("cgroup_reclaim_began", "mm_vmscan_memcg_reclaim_begin").optional(),
    ],
    ..Collector::new(collector::DIRECT_RECLAIM)
};

/// Times the reclaim that a thread does under `vm.zone_reclaim_mode` rather than use another NUMA node.
const NODE_RECLAIM: Collector = Collector {
    provides: Some("the stalls that vm.zone_reclaim_mode causes"),
    is_refinement: true,
    presets: PRESETS,
    hooks: &[
        Hook::raw("reclaim_ended", "mm_vmscan_node_reclaim_end"),
        Hook::raw("node_reclaim_began", "mm_vmscan_node_reclaim_begin"),
    ],
    streams: &[Stream {
        global: "NODE_RECLAIM_STREAM",
        family: &NODE_RECLAIM_FAMILY,
        rows: Rows::Computed(|_| RowId::new(&NODE_RECLAIM_FAMILY, collector::NODE_RECLAIM)),
    }],
    ..Collector::new(collector::NODE_RECLAIM)
};

/// Times direct compaction, through tracepoints alone.
const COMPACTION: Collector = Collector {
    provides: Some("the stalls to compact memory"),
    is_part: true,
    // A kernel that is built without compaction has none of these tracepoints, which is no failure.
    is_refinement: true,
    presets: PRESETS,
    hooks: &[
        Hook::raw("stalled_thread_exiting", "sched_process_exit"),
        Hook::typed("zone_compacted_of_5_arguments", "mm_compaction_end", FIVE_ARGUMENTS)
            .alternative(),
        Hook::typed("zone_compacted_of_6_arguments", "mm_compaction_end", SIX_ARGUMENTS)
            .alternative(),
        Hook::raw("zone_deferred", "mm_compaction_deferred").optional(),
        Hook::typed("compaction_began", "mm_compaction_try_to_compact_pages", &["", "", ""]),
    ],
    constants: &[
        Constant::Enumerator { enumeration: "compact_result", name: "COMPACT_SKIPPED" },
        Constant::Enumerator { enumeration: "compact_result", name: "COMPACT_DEFERRED" },
        Constant::Enumerator { enumeration: "compact_result", name: "COMPACT_SUCCESS" },
    ],
    ..Collector::new(collector::COMPACTION)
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
