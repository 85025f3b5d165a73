//! The kernel's struct members that the probes read.
//!
//! rustc emits no CO-RE relocations, so the loader looks each member up in the running kernel's BTF
//! and hands its offset to the probes as a constant.

macro_rules! fields {
    ($($name:ident = $path:literal: $size:literal,)*) => {
        /// A member of a kernel struct.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Field {
            $(#[doc = $path] $name,)*
        }

        impl Field {
            /// Every field, in the order of [`crate::config::Config::offsets`].
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// The struct's name, then the members that lead to this one, joined by dots.
            pub const fn path(self) -> &'static str {
                match self { $(Self::$name => $path,)* }
            }

            /// How many bytes the probes read. Zero where they only take the address. Where it is one,
            /// the member is a flag of any width.
            pub const fn size(self) -> u32 {
                match self { $(Self::$name => $size,)* }
            }
        }
    };
}

fields! {
    TaskStatus = "task_struct.thread_info.status": 4,
    TaskFlags = "task_struct.flags": 4,
    TaskTid = "task_struct.pid": 4,
    TaskTgid = "task_struct.tgid": 4,
    TaskLeader = "task_struct.group_leader": 8,
    TaskParent = "task_struct.real_parent": 8,
    TaskName = "task_struct.comm": 0,
    TaskStarted = "task_struct.start_boottime": 8,
    TaskPid = "task_struct.thread_pid": 8,
    TaskCgroups = "task_struct.cgroups": 8,
    TaskStorage = "task_struct.bpf_storage": 8,
    TaskSeccomp = "task_struct.seccomp.mode": 4,
    TaskState = "task_struct.__state": 4,
    TaskOnCpu = "task_struct.on_cpu": 1,
    TaskCpu = "task_struct.thread_info.cpu": 4,
    PidLevel = "pid.level": 4,
    PidNumbers = "pid.numbers": 0,
    UpidNumber = "upid.nr": 4,
    UpidNamespace = "upid.ns": 8,
    NamespaceInode = "pid_namespace.ns.inum": 4,
    CssSetCgroup = "css_set.dfl_cgrp": 8,
    CgroupParent = "cgroup.self.parent": 8,
    CgroupNode = "cgroup.kn": 8,
    CssCgroup = "cgroup_subsys_state.cgroup": 8,
    NodeId = "kernfs_node.id": 8,
    RegsResult = "pt_regs.ax": 8,
    RegsSyscall = "pt_regs.orig_ax": 8,
    RegsDi = "pt_regs.di": 8,
    RegsSi = "pt_regs.si": 8,
    RegsR10 = "pt_regs.r10": 8,
    RegsBx = "pt_regs.bx": 8,
    RegsCx = "pt_regs.cx": 8,
    RegsDx = "pt_regs.dx": 8,
    RegsR8 = "pt_regs.r8": 8,
    RegsR9 = "pt_regs.r9": 8,
    RegsIp = "pt_regs.ip": 8,
    RegsSp = "pt_regs.sp": 8,
    RegsBp = "pt_regs.bp": 8,
    TaskMemory = "task_struct.mm": 8,
    TaskFsBase = "task_struct.thread.fsbase": 8,
    TaskReturnHooks = "task_struct.rethooks.first": 8,
    TaskFiles = "task_struct.files": 8,
    MmCodeStart = "mm_struct.start_code": 8,
    MmCodeEnd = "mm_struct.end_code": 8,
    MmStackStart = "mm_struct.start_stack": 8,
    MmProgram = "mm_struct.exe_file": 8,
    MmVdso = "mm_struct.context.vdso": 8,
    FilesTable = "files_struct.fdt": 8,
    TableFiles = "fdtable.fd": 8,
    FileMount = "file.f_path.mnt": 8,
    FileDentry = "file.f_path.dentry": 8,
    FileInode = "file.f_inode": 8,
    InodeNumber = "inode.i_ino": 8,
    InodeSuper = "inode.i_sb": 8,
    SuperDevice = "super_block.s_dev": 4,
    DentryName = "dentry.d_name.name": 8,
    DentryParent = "dentry.d_parent": 8,
    VfsmountRoot = "vfsmount.mnt_root": 8,
    MountVfsmount = "mount.mnt.mnt_root": 8,
    MountParent = "mount.mnt_parent": 8,
    MountPoint = "mount.mnt_mountpoint": 8,
    IrqNextHandler = "irqaction.next": 8,
    ActionHandler = "k_sigaction.sa.sa_handler": 8,
    ActionFlags = "k_sigaction.sa.sa_flags": 8,
}

/// The offset of a member that this kernel lacks.
pub const MISSING: u32 = u32::MAX;
