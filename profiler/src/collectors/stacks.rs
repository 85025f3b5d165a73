//! The collectors of stack samples. Their records go through the ring buffer rather than the probes'
//! in-kernel table.

use profiler_common::{layout::Field::*, stack};

use crate::{
    capture::{Collector, Hook, Preset, checks, facilities},
    model::collector,
};

pub const ALL: &[&Collector] = &[&STACKS, &USER_STACKS, &MAPPINGS];

/// Samples kernel stacks, on the CPU and off it.
const STACKS: Collector = Collector {
    presets: &[Preset::Stacks],
    facilities: &[&facilities::OFF_CPU_TIME, &facilities::SYSCALL_EVENTS],
    hooks: &[Hook::tick("ticked")],
    fields: &[
        TaskMemory,
        TaskThreadPointer,
        MmCodeStart,
        MmStackStart,
        InstructionPointer,
        StackPointer,
        FramePointer,
    ],
    descriptors: 6,
    enable: |config| config.stack_lines = config.wanted_stack_lines,
    ..Collector::new(collector::STACKS)
};

/// Adds a copy of the user stack to each sample.
const USER_STACKS: Collector = Collector {
    provides: Some("user stacks"),
    is_refinement: true,
    presets: &[Preset::Stacks],
    checks: &[checks::user_memory],
    // This is enough for a program, the C library and the dynamic loader, with their debug files.
    descriptors: 48,
    enable: |config| config.stack_pages = stack::MAX_PAGES as u32,
    ..Collector::new(collector::USER_STACKS)
};

/// Reports forks, execs and executable mappings, so that a process's stacks can be unwound after it has
/// exited.
const MAPPINGS: Collector = Collector {
    provides: Some("names for the stacks of short-lived programs"),
    is_refinement: true,
    presets: &[Preset::Stacks],
    checks: &[checks::lockdown],
    hooks: &[Hook::typed("program_loaded", "sched_process_exec", &["task_struct"])],
    fields: &[
        TaskFiles,
        MmProgram,
        MmVdso,
        FilesTable,
        TableFiles,
        FileMount,
        FileDentry,
        FileInode,
        InodeNumber,
        InodeSuper,
        SuperDevice,
        DentryName,
        DentryParent,
        VfsmountRoot,
        MountVfsmount,
        MountParent,
        MountPoint,
        Argument1,
        Argument2,
        Argument3,
        Argument4,
        Argument5,
    ],
    enable: |config| config.mappings = (config.stack_lines != 0).into(),
    ..Collector::new(collector::MAPPINGS)
};
