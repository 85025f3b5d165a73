//! The parts of the core probes that collectors share, and the hooks that every capture attaches.

use profiler_common::layout::Field::{TaskOnCpu, TaskState};

use super::{collector::Facility, hook::Hook};

/// The hooks that keep track of which threads are traced. The first follows forks, and the
/// second renames and execs.
pub(super) const LIFECYCLE_HOOKS: &[Hook] = &[
    Hook::typed("task_forked", "task_newtask", &["task_struct"]).permanent(),
    Hook::typed("task_renamed", "task_rename", &["task_struct"]).permanent(),
];

const WAKEUP: Hook = Hook::typed("woken", "sched_wakeup", &["task_struct"]);
const SWITCH: Hook = Hook::typed("switched", "sched_switch", &["", "task_struct", "task_struct"]);

/// Follows each traced thread into and out of its syscalls.
pub const SYSCALL_EVENTS: Facility = Facility {
    hooks: &[
        Hook::typed("call_died", "sched_process_exit", &["task_struct"]),
        Hook::typed("signal_taken", "signal_deliver", &["", "kernel_siginfo", "k_sigaction"]),
        Hook::typed("syscall_left", "sys_exit", &["pt_regs", ""]),
        Hook::typed("syscall_entered", "sys_enter", &["pt_regs", ""]),
    ],
    fields: &[],
    enable: |_| {},
};

/// Measures the time that each traced thread spends blocked and waiting for a CPU.
pub const OFF_CPU_TIME: Facility = Facility {
    hooks: &[Hook::typed("exiting", "sched_process_exit", &["task_struct"]), WAKEUP, SWITCH],
    fields: &[TaskState, TaskOnCpu],
    enable: |config| config.scheduler = 1,
};

/// Times the sleeps that a collector's probe announces with `sleeps::time_next_if_confirmed`. This shares
/// its hooks with [`OFF_CPU_TIME`], but adds no off-CPU times to other results, such as those of syscalls.
pub const SLEEP_TIMER: Facility = Facility {
    hooks: &[WAKEUP, SWITCH],
    fields: &[TaskState],
    enable: |config| config.times_sleeps = 1,
};
