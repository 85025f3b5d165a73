//! Reports the code that traced processes map, in order with their stacks. A process can be gone
//! long before anything could read its `/proc/PID/maps`.
//!
//! Hooks: `sched_process_exec`; those of forks and syscalls call in here.
//! Yields: [`Fork`] and [`Mapping`] records.

use aya_ebpf::{
    helpers::generated::bpf_probe_read_kernel_str, macros::btf_tracepoint,
    programs::BtfTracePointContext,
};
use profiler_common::{
    layout::Field,
    stack::{Fork, Mapping, PATH_COMPONENT, PATH_DEPTH, record},
    thread::Thread,
};

use crate::{
    atomic,
    config::config,
    global::global,
    kernel::{Object, Task, copy_from, offset},
    stacks::{reserve, submit},
    targets,
};

const MMAP: u64 = 9;
const PROT_EXEC: u64 = 4;
const MAP_ANONYMOUS: u64 = 0x20;

#[inline(always)]
pub fn forked(parent: Task, child: Task) {
    if config!(mappings) != 0
        && let Some(fork) = reserve::<Fork>(record::FORK, Some(parent), 0)
    {
        fork.child_pid = child.visible_tid().into();
        submit(fork);
    }
}

#[btf_tracepoint(function = "sched_process_exec")]
fn program_loaded(_: BtfTracePointContext) -> Option<()> {
    let task = Task::current();
    if config!(mappings) == 0 {
        return None;
    }
    targets::state(task).filter(|thread| targets::is_traced(task, thread))?;
    let (memory, registers) = (task.memory()?, task.registers()?);
    let mapping = reserve::<Mapping>(record::EXEC, None, 0)?;
    (mapping.start, mapping.length) = (registers.read(Field::RegsIp), memory.read(Field::MmVdso));
    mapping.offset = 0;
    describe(mapping, member(memory.as_ptr() as usize, Field::MmProgram));
    submit(mapping);
    None
}

#[inline(always)]
pub fn syscall_left(thread: &Thread, registers: Object, result: i64) {
    if config!(mappings) != 0 && registers.read::<u64>(Field::RegsSyscall) == MMAP && result > 0 {
        mapped(thread, registers, result as u64);
    }
}

#[inline(never)]
fn mapped(thread: &Thread, registers: Object, start: u64) {
    let task = Task::current();
    if registers.read::<u64>(Field::RegsDx) & PROT_EXEC == 0
        || task.is_in_compat_call()
        || !targets::is_traced(task, thread)
    {
        return;
    }
    let Some(mapping) = reserve::<Mapping>(record::MAPPING, None, 0) else { return };
    (mapping.start, mapping.length) = (start, registers.read(Field::RegsSi));
    mapping.offset = registers.read(Field::RegsR9);
    let mut file = 0;
    if registers.read::<u64>(Field::RegsR10) & MAP_ANONYMOUS == 0 {
        let files = member(task.0.as_ptr() as usize, Field::TaskFiles);
        let table = member(member(files, Field::FilesTable), Field::TableFiles);
        file = copy_from(table + 8 * registers.read::<u64>(Field::RegsR8) as u32 as usize)
            .unwrap_or(0);
    }
    describe(mapping, file);
    submit(mapping);
}

/// Zero if it cannot be read.
#[inline(always)]
fn member(object: usize, field: Field) -> usize {
    copy_from(atomic::load(&object) + offset(field)).unwrap_or(0)
}

global! {
    /// Walks from a `struct file` up to the root of its mount namespace.
    fn describe(mapping: &mut Mapping; file: usize) {
        if config!(mappings) == 0 {
            return;
        }
        let inode = member(file, Field::FileInode);
        mapping.inode = member(inode, Field::InodeNumber) as u64;
        mapping.device = member(member(inode, Field::InodeSuper), Field::SuperDevice) as u32;
        mapping.depth = 0;
        let mut at = Step { dentry: member(file, Field::FileDentry), mount: member(file, Field::FileMount), has_moved: 0 };
        for index in 0..PATH_DEPTH {
            climb(&mut at, &mut mapping.path[index]);
            if atomic::load(&at.has_moved) == 0 {
                break;
            }
            mapping.depth = index as u32 + 1;
        }
    }
}

/// A dentry and its `vfsmount`.
#[repr(C)]
struct Step {
    dentry: usize,
    mount: usize,
    has_moved: usize,
}

global! {
    fn climb(at: &mut Step, name: &mut [u8; PATH_COMPONENT];) {
        if config!(mappings) != 0 {
            at.has_moved = step_up(&mut at.dentry, &mut at.mount, name).into();
        }
    }
}

/// The root of a mount has an empty name.
#[inline(always)]
fn step_up(dentry: &mut usize, mount: &mut usize, name: &mut [u8; PATH_COMPONENT]) -> bool {
    let before = [*dentry, *mount];
    name[0] = 0;
    if *dentry == member(*mount, Field::VfsmountRoot) {
        // A `vfsmount` lies inside a `mount`.
        let inset = offset(Field::MountVfsmount).wrapping_sub(offset(Field::VfsmountRoot));
        let outer = mount.wrapping_sub(inset);
        *dentry = member(outer, Field::MountPoint);
        *mount = member(outer, Field::MountParent) + inset;
        return *mount != before[1];
    }
    let text = member(*dentry, Field::DentryName) as *const _;
    // SAFETY: the size is that of the buffer, and the helper checks the address.
    unsafe { bpf_probe_read_kernel_str(name.as_mut_ptr().cast(), PATH_COMPONENT as u32, text) };
    *dentry = member(*dentry, Field::DentryParent);
    // A file with no place, as from `memfd_create`, is its own parent.
    if *dentry == before[0] {
        *dentry = 0;
    }
    before[0] != 0
}
