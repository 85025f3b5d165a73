//! The collector of the thread sampler, whose task iterator looks at every thread without any probe in its way.

use profiler_common::layout::Field::*;

use crate::{
    capture::{Collector, Constant, Hook, Preset, checks, task_iterator},
    model::collector,
};

pub const ALL: &[&Collector] = &[&COLLECTOR];

const COLLECTOR: Collector = Collector {
    provides: Some("what threads wait on, and behind whom"),
    is_refinement: true,
    presets: &[Preset::Ledger, Preset::Stacks, Preset::Waits],
    checks: &[checks::lockdown],
    hooks: &[Hook::iterator(task_iterator::PROGRAM, "task")],
    fields: &[
        TaskState,
        TaskOnCpu,
        TaskRunTime,
        TaskSleeps,
        TaskPreemptions,
        TaskPid,
        PidLevel,
        PidNumbers,
        UpidNumber,
        TaskFiles,
        FilesTable,
        TableFiles,
        TableLength,
        FileInode,
        InodeNumber,
        InodeMode,
        InodeSuper,
        SuperDevice,
        Argument0,
        Argument1,
        Argument2,
        Argument3,
        Argument4,
        Argument5,
        CompatArgument0,
        CompatArgument1,
        CompatArgument2,
        CompatArgument3,
        CompatArgument4,
        CompatArgument5,
    ],
    constants: &[Constant::Flag { global: "TASK_FROZEN_BIT", path: "task_struct.frozen" }],
    // The sampler's map and iterator, and the files that describe objects and sessions.
    descriptors: 8,
    ..Collector::new(collector::WAITS)
};
