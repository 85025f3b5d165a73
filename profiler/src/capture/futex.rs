//! The futex collector.

use profiler_common::{futex::Futex, layout::Field::*};

use super::{
    Label,
    collector::{Collector, Hook, Point::Typed},
    scheduler, syscalls,
};
use crate::model::{collector, families};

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
        Futex::SEVERAL => "[futex_waitv]".into(),
        futex => {
            crate::model::Label::Address { address: futex.address(), is_shared: futex.is_shared() }
        }
    };
    Label::new(&families::FUTEXES, name)
}
