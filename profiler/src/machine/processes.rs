//! Finds running processes by name, and reads a process's status.

use std::{fmt::Display, fs, io, path::Path};

use procfs::{FromRead, process::Status};

/// Reads `/proc/ID/status`, where the id is that of a thread, or "self". Fails if the file cannot be read,
/// as when the thread has gone, and gives `None` if its contents are not understood.
pub fn status(id: impl Display) -> io::Result<Option<Status>> {
    // procfs rejects a file that is not UTF-8, and the task's name in it can be any bytes.
    let bytes = fs::read(format!("/proc/{id}/status"))?;
    Ok(Status::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok())
}

/// The PIDs of all processes, in ascending order.
pub fn pids(proc: &Path) -> Vec<u32> {
    let pid = |entry: fs::DirEntry| entry.file_name().to_str()?.parse().ok();
    let mut pids: Vec<_> =
        fs::read_dir(proc).into_iter().flatten().flatten().filter_map(pid).collect();
    pids.sort_unstable();
    pids
}

/// The PIDs of the processes whose name is exactly one of `names`, in ascending order.
///
/// Names are compared as bytes. The `procfs` crate would replace any that are not valid UTF-8.
pub fn processes_named(proc: &Path, names: &[&[u8]]) -> Vec<u32> {
    let is_named = |pid: &u32| {
        let name = fs::read(proc.join(format!("{pid}/comm"))).unwrap_or_default();
        name.strip_suffix(b"\n").is_some_and(|name| names.contains(&name))
    };
    pids(proc).into_iter().filter(is_named).collect()
}
