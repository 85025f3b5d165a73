//! Turns what the user named into what the probes recognise.

use std::{
    fs,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::maps::{HashMap, Map, MapData};
use bytemuck::Zeroable;
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use profiler_common::{
    config::{Config, MAX_PATTERNS, NamePattern},
    thread::Thread,
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::{
    collector::{Hook, Point::Typed},
    probes::{Plain, Probes},
};
use crate::model::Target;

pub(super) const HOOKS: &[Hook] = &[
    Hook::new("task_forked", Typed("sched_process_fork", &["task_struct", "task_struct"])),
    Hook::new("task_renamed", Typed("task_rename", &["task_struct"])),
];

/// The kernel gives the initial PID namespace this inode on every machine.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
const CGROUP_MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// A process, held so that its PID cannot come to mean another.
pub struct Process(OwnedFd);

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        let id = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(Errno::SRCH);
        let process = id.and_then(|id| pidfd_open(id, PidfdFlags::empty())).map(Self).map_err(|error| {
            match (error, process_of_thread(pid)) {
                (Errno::SRCH, _) => anyhow!("no process has PID {pid}"),
                (_, Some(process)) if process != pid => {
                    anyhow!("{pid} is a thread of process {process}, not a process; use -p {process} --by thread")
                }
                (error, _) => anyhow!("cannot open process {pid}: {error}"),
            }
        })?;
        ensure!(!process.has_exited(), "process {pid} has already exited");
        Ok(process)
    }

    /// Whether all of its threads have ended.
    pub fn has_exited(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }
}

fn process_of_thread(tid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
}

/// The probes' per-thread state, which is reached through a process's descriptor.
pub struct Roles(HashMap<MapData, i32, Plain<Thread>>);

impl Roles {
    pub fn new(probes: &mut Probes) -> Result<Self> {
        // Task storage answers to the same commands as a hash map.
        Ok(Self(Map::HashMap(probes.take_raw_map("THREADS")?).try_into()?))
    }

    /// Resets the state of the process's leader. The next census spreads the role to its kin.
    pub fn assign(&mut self, process: &Process, role: u32) -> Result<()> {
        match self.0.insert(process.0.as_raw_fd(), Plain(Thread { role, ..Thread::zeroed() }), 0) {
            Err(_) if process.has_exited() => Ok(()),
            result => result.context("cannot mark a process for tracing"),
        }
    }
}

pub fn configure(target: &Target, config: &mut Config) -> Result<()> {
    let count = target.names.len().max(target.cgroups.len());
    ensure!(
        count <= MAX_PATTERNS,
        "a capture takes at most {MAX_PATTERNS} names and {MAX_PATTERNS} cgroups"
    );
    for (pattern, name) in config.names.iter_mut().zip(&target.names) {
        *pattern = NamePattern::new(name).context("a process name is too long")?;
    }
    for (id, path) in config.cgroup_ids.iter_mut().zip(&target.cgroups) {
        *id = cgroup_id(path)?;
    }
    config.name_count = target.names.len() as u32;
    config.cgroup_count = target.cgroups.len() as u32;
    config.whole_machine = target.is_whole_machine().into();
    config.follow_children = target.children.into();
    let namespace = fs::metadata("/proc/self/ns/pid")
        .context("cannot read /proc/self/ns/pid; mount /proc")?
        .ino();
    config.pid_namespace = if namespace == INITIAL_PID_NAMESPACE { 0 } else { namespace as u32 };
    Ok(())
}

/// The path may be a real one, or one from the root of the hierarchy, as in `/proc/PID/cgroup`.
pub fn cgroup_id(path: &Path) -> Result<u64> {
    let is_cgroup =
        |path: &PathBuf| statfs(path).is_ok_and(|fs| fs.filesystem_type() == CGROUP2_SUPER_MAGIC);
    let below_mounts =
        CGROUP_MOUNTS.map(|mount| Path::new(mount).join(path.strip_prefix("/").unwrap_or(path)));
    match [path.to_owned()]
        .into_iter()
        .chain(below_mounts)
        .find(|path| path.is_dir() && is_cgroup(path))
    {
        // A cgroup's id is the inode of its directory.
        Some(directory) => Ok(directory.metadata()?.ino()),
        None if path.exists() => bail!("{} is not a cgroup v2 directory", path.display()),
        None => bail!(
            "there is no cgroup {}; /proc/PID/cgroup gives a process's, after \"0::\"",
            path.display()
        ),
    }
}
