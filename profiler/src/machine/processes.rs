//! Finds running processes by name.

use std::{fs, path::Path};

/// The PIDs of the processes whose name is exactly one of `names`, in ascending order.
///
/// Names are compared as bytes. The `procfs` crate would replace any that are not valid UTF-8.
pub fn processes_named(proc: &Path, names: &[&[u8]]) -> Vec<u32> {
    let pid_if_named = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let name = fs::read(entry.path().join("comm")).ok()?;
        names.contains(&name.strip_suffix(b"\n")?).then_some(pid)
    };
    let mut pids: Vec<_> =
        fs::read_dir(proc).into_iter().flatten().flatten().filter_map(pid_if_named).collect();
    pids.sort_unstable();
    pids
}
