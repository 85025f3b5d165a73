//! Facts about the machine and its users.

pub mod cgroups;
pub mod counters;
mod devices;
pub mod load;
pub mod prices;
mod secrets;
pub mod settings;
pub mod user;

use std::{fs, path::Path};

use nix::{
    sys::utsname::uname,
    unistd::{SysconfVar, sysconf},
};

use crate::profile::Host;

pub fn host() -> Host {
    let cpus = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(0) as usize;
    let names = uname().map(|names| {
        [names.nodename(), names.release()].map(|name| name.to_string_lossy().into_owned())
    });
    let [name, kernel] = names.unwrap_or_default();
    Host { name, kernel, cpus }
}

/// Gives the kernel back what the allocator holds and does not use.
pub fn release_memory() {
    // SAFETY: it takes no pointers, and locks what it touches.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0)
    };
}

/// The PIDs of the processes with exactly one of these names, in order.
pub fn processes_named(proc: &Path, names: &[&[u8]]) -> Vec<u32> {
    let pid = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        names
            .contains(&fs::read(entry.path().join("comm")).ok()?.strip_suffix(b"\n")?)
            .then_some(pid)
    };
    let mut pids: Vec<_> =
        fs::read_dir(proc).into_iter().flatten().flatten().filter_map(pid).collect();
    pids.sort_unstable();
    pids
}
