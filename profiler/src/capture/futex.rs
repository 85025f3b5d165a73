//! The futex collector.

use profiler_common::{futex::Futex, layout::Field::*};

use super::{
    Label,
    collector::{Collector, Hook, Point::Typed},
    scheduler, syscalls,
};
use crate::model::{Section, collector};

pub const COLLECTOR: Collector = Collector {
    name: collector::FUTEX,
    is_refinement: false,
    checks: &[],
    hooks: &[
        scheduler::HOOKS,
        &[Hook::new("waking", Typed("sched_waking", &["task_struct"]))],
        syscalls::HOOKS,
    ],
    fields: &[TaskState, TaskOnCpu, RegsDi, RegsSi, RegsR10, RegsBx, RegsCx],
    enable: |config| (config.scheduler, config.futex_rows) = (1, 1),
};

/// The only syscalls that this collector needs timed.
pub const SYSCALLS: [&str; 5] =
    ["futex", "futex_time64", "futex_wait", "futex_waitv", "restart_syscall"];

pub(super) fn label(subject: u64) -> Label {
    let name = match Futex(subject) {
        Futex::SEVERAL => "[futex_waitv]".to_owned(),
        futex => {
            format!("{:#x}{}", futex.address(), if futex.is_shared() { " shared" } else { "" })
        }
    };
    Label::new(Section::Futexes, name)
}
