//! The collector of the stalls in which the kernel pauses a writer until dirty pages are written back.

use crate::{
    capture::{Collector, Constant, Hook, Preset, RowId, Rows, Stream, facilities},
    model::{Family, LabelType, families},
};

pub const ALL: &[&Collector] = &[&COLLECTOR];

/// The name of the collector, of its family and of the family's only row.
pub const NAME: &str = "dirty_throttling";

const FAMILY: Family = Family {
    name: NAME,
    collector: NAME,
    label_type: LabelType::OneOf(&[NAME]),
    ..families::STALLS
};

/// The arguments of the `balance_dirty_pages` tracepoint before Linux 6.15.
const TWELVE_ARGUMENTS: &[&str] = &["bdi_writeback", "", "", "", "", "", "", "", "", "", "", ""];
/// The arguments of the `balance_dirty_pages` tracepoint from Linux 6.15.
const EIGHT_ARGUMENTS: &[&str] =
    &["bdi_writeback", "dirty_throttle_control", "", "", "", "", "", ""];

const COLLECTOR: Collector = Collector {
    // A pause is also part of the time of its syscall or fault, so this collector only adds detail.
    is_refinement: true,
    presets: &[Preset::Ledger, Preset::Stacks, Preset::Faults],
    facilities: &[&facilities::SLEEP_TIMER],
    hooks: &[
        Hook::raw("dirty_pause_timer_started", "timer_start"),
        Hook::typed("dirty_pause_of_8_arguments", "balance_dirty_pages", EIGHT_ARGUMENTS)
            .alternative(),
        Hook::typed("dirty_pause_of_12_arguments", "balance_dirty_pages", TWELVE_ARGUMENTS)
            .alternative(),
    ],
    constants: &[
        Constant::Flag { global: "TASK_IN_IOWAIT", path: "task_struct.in_iowait" },
        Constant::Offset { global: "TASK_STACK", path: "task_struct.stack", size: 8 },
    ],
    streams: &[Stream {
        global: "DIRTY_THROTTLING_STREAM",
        family: &FAMILY,
        rows: Rows::Computed(|_| RowId::new(&FAMILY, NAME)),
    }],
    ..Collector::new(NAME)
};
