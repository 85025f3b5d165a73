//! The collectors of context switches, and of the accounting of thread time (the ledger) that is built
//! on them.

use crate::{
    capture::{Collector, Preset, facilities},
    model::collector,
};

pub const ALL: &[&Collector] = &[&COLLECTOR, &LEDGER];

/// Divides the time of operations that other probes measure, such as syscalls, into on the CPU,
/// blocked, runnable and interrupted.
pub const COLLECTOR: Collector = Collector {
    presets: &[Preset::Ledger, Preset::Stacks],
    facilities: &[&facilities::OFF_CPU_TIME],
    ..Collector::new(collector::SCHEDULER)
};

/// Keeps the ledger, which divides all of each thread's time into categories.
const LEDGER: Collector = Collector {
    presets: &[Preset::Ledger, Preset::Stacks],
    facilities: &[&facilities::OFF_CPU_TIME, &facilities::SYSCALL_EVENTS],
    enable: |config| config.ledger = 1,
    ..Collector::new(collector::TIME)
};
