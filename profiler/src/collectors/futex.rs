//! The collector of futex waits, which sums the waiting syscalls by futex and finds who wakes them.

use profiler_common::{futex::Futex, layout::Field::*};

use crate::{
    capture::{Collector, Hook, Preset, RowId, Rows, Stream, Subject, facilities},
    model::{Label, collector, families},
};

pub const ALL: &[&Collector] = &[&COLLECTOR];

pub const COLLECTOR: Collector = Collector {
    presets: &[Preset::Ledger, Preset::Stacks],
    facilities: &[&facilities::OFF_CPU_TIME, &facilities::SYSCALL_EVENTS],
    hooks: &[Hook::typed("waking", "sched_waking", &["task_struct"])],
    fields: &[Argument0, Argument1, Argument3, CompatArgument0, CompatArgument1, CompatArgument3],
    streams: &[Stream {
        global: "FUTEX_STREAM",
        family: &families::FUTEXES,
        rows: Rows::Computed(row),
    }],
    ..Collector::new(collector::FUTEX)
};

/// The only syscalls that must be timed in order to collect futex waits.
pub const SYSCALLS: [&str; 5] =
    ["futex", "futex_time64", "futex_wait", "futex_waitv", "restart_syscall"];

fn row(subject: Subject) -> RowId {
    let label = match Futex(subject.value) {
        Futex::SEVERAL => "[futex_waitv]".into(),
        futex => Label::Address { address: futex.address(), is_shared: futex.is_shared() },
    };
    RowId::new(&families::FUTEXES, label)
}
