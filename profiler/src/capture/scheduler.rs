//! The collectors of context switches, and of the ledger that is built on them.

use profiler_common::layout::Field;

use super::{
    collector::{Collector, Hook, Point::Typed},
    syscalls,
};
use crate::model::collector;

pub(super) const HOOKS: &[Hook] = &[
    Hook::new("exiting", Typed("sched_process_exit", &["task_struct"])),
    Hook::new("woken", Typed("sched_wakeup", &["task_struct"])),
    Hook::new("switched", Typed("sched_switch", &["", "task_struct", "task_struct"])),
];
const FIELDS: &[Field] = &[Field::TaskState, Field::TaskOnCpu];

/// Divides other collectors' times into on the CPU, blocked, runnable and interrupted.
pub const COLLECTOR: Collector = Collector {
    name: collector::SCHEDULER,
    is_refinement: false,
    checks: &[],
    hooks: &[HOOKS],
    fields: FIELDS,
    enable: |config| config.scheduler = 1,
};

pub const LEDGER: Collector = Collector {
    name: collector::TIME,
    is_refinement: false,
    checks: &[],
    hooks: &[HOOKS, syscalls::HOOKS],
    fields: FIELDS,
    enable: |config| (config.scheduler, config.ledger) = (1, 1),
};
