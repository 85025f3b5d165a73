//! The collector that times every syscall of the traced threads.

use profiler_common::syscall::Call;

pub use crate::capture::syscall_names::all as names;
use crate::{
    capture::{Collector, Preset, RowId, Rows, Stream, Subject, facilities, syscall_names},
    model::{collector, families},
};

pub const ALL: &[&Collector] = &[&COLLECTOR];

pub const COLLECTOR: Collector = Collector {
    presets: &[Preset::Ledger, Preset::Stacks],
    facilities: &[&facilities::SYSCALL_EVENTS],
    streams: &[Stream {
        global: "SYSCALL_STREAM",
        family: &families::SYSCALLS,
        rows: Rows::Computed(row),
    }],
    ..Collector::new(collector::SYSCALLS)
};

fn row(subject: Subject) -> RowId {
    let call = Call(subject.value as u32);
    let family = if call.is_compat() { &families::COMPAT_SYSCALLS } else { &families::SYSCALLS };
    RowId::new(family, syscall_names::of(call))
}
