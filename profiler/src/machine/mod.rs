//! Facts about the machine and its users.

pub mod cgroups;
pub mod counters;
mod devices;
pub mod load;
pub mod prices;
mod secrets;
pub mod servers;
pub mod settings;
pub mod stat;
pub mod user;

use std::{fs, path::Path};

use nix::{
    sys::utsname::uname,
    unistd::{SysconfVar, sysconf},
};

use crate::model::Host;

pub fn host() -> Host {
    let cpus = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(0) as usize;
    let names = uname().map(|names| {
        [names.nodename(), names.release()].map(|name| name.to_string_lossy().into_owned())
    });
    let [name, kernel] = names.unwrap_or_default();
    Host { name, kernel, cpus }
}

pub fn is_real_time() -> bool {
    uname().is_ok_and(|names| names.version().to_string_lossy().contains("PREEMPT_RT"))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_the_kernels_files() {
        // Each is a line of its own, so one text serves as every file.
        const TEXT: &str = "some total=9\ncpu  1 2 3 4 5 6 7 8\ncpu0 1 2 3 4 5 6 7 8\nctxt 5\ncompact_stall 3\nallocstall_dma 1\n\
     0::/a\nthrottled_usec 7\n/dev/a / ext4 rw,commit=5 0 0\n";
        const FILES: &str = "proc/stat proc/vmstat proc/pressure/io proc/7/cgroup proc/7/stat proc/7/schedstat proc/self/mounts \
     proc/cmdline proc/cpuinfo proc/meminfo proc/sys/kernel/version sys/fs/cgroup/a/cpu.max sys/fs/cgroup/a/cpu.stat";
        let folder = tempfile::tempdir().unwrap();
        let (root, proc) = (folder.path(), folder.path().join("proc"));
        for file in FILES.split(' ').map(|file| root.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(root.join("text"), file).unwrap();
        }
        let seeds = [
            "flags : pti\ncpu MHz : 9.5\nMemTotal: 8 kB\n",
            "ro a=\"b c\" [d] PREEMPT_DYNAMIC preempt=full\n",
            "7 (kcompactd0) S 2 0\n",
        ];
        crate::fuzz::run(&seeds.map(|head| [head, TEXT].concat()), 4, |bytes| {
            fs::write(root.join("text"), bytes).unwrap();
            let mut counters =
                counters::Counters::start(root, true, true, Some("sys/fs/cgroup/a".to_owned()));
            counters.add_changes(&mut crate::model::Profile::new(
                std::time::UNIX_EPOCH,
                <_>::default(),
            ));
            let load = load::Load::read(&proc);
            assert_eq!(load.since(&load).busy_ns(), 0);
            settings::read(root, Some(7), None).contains_key("mount./")
                && load.get(load::STALLS) != 0
        });
    }
}
