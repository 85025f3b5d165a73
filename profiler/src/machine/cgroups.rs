//! Reads the limits of the target's cgroup, and how much its CPU quota has throttled it.
//!
//! Only cgroup version 2, mounted at `/sys/fs/cgroup`, is supported.

use std::path::Path;

use procfs::{FromRead, ProcessCGroups};

use super::reader::Reader;

/// The cgroup limits that also apply to descendant cgroups. The tightest value up to the root is recorded.
const INHERITED: [&str; 5] =
    ["cpu.max", "memory.max", "memory.high", "memory.swap.max", "pids.max"];
/// The cgroup settings that are read from the target's own cgroup, and not from its ancestors.
const OWN: [&str; 4] = ["cpu.weight", "cpuset.cpus.effective", "io.max", "io.weight"];

/// The folder of the `named` cgroup, or else of the process's cgroup, as a path relative to `root`.
pub fn folder(root: &Path, process: Option<u32>, named: Option<&Path>) -> Option<String> {
    let of_process = || {
        let cgroups =
            ProcessCGroups::from_file(root.join(format!("proc/{}/cgroup", process?))).ok()?;
        // Hierarchy 0 is the unified one of cgroup version 2.
        cgroups.into_iter().find(|cgroup| cgroup.hierarchy == 0).map(|cgroup| cgroup.pathname)
    };
    let path = named.and_then(Path::to_str).map(str::to_owned).or_else(of_process)?;
    Some(format!("sys/fs/cgroup/{}", path.trim_start_matches("/sys/fs/cgroup").trim_matches('/')))
}

/// Records the limits of the `named` cgroup, or else of the process's cgroup.
pub fn limits(reader: &mut Reader, process: Option<u32>, named: Option<&Path>) {
    let Some(folder) = folder(&reader.path(""), process, named) else { return };
    for file in OWN {
        reader.copy(&format!("cgroup.{file}"), &format!("{folder}/{file}"));
    }
    for file in INHERITED {
        let levels = Path::new(&folder)
            .ancestors()
            .filter_map(|level| reader.read(level.join(file).to_str()?));
        reader.set_from_text(
            &format!("cgroup.{file}"),
            levels.min_by(|a, b| size(a).total_cmp(&size(b))),
        );
    }
}

/// Turns a cgroup limit into a number that can be compared. A limit is `max`, a number, or a quota
/// and its period.
fn size(limit: &str) -> f64 {
    let mut numbers = limit.split(' ').map(str::parse::<f64>);
    numbers.next().and_then(Result::ok).unwrap_or(f64::INFINITY)
        / numbers.next().and_then(Result::ok).unwrap_or(1.0)
}

/// The running totals of CPU throttling for a cgroup and for each of its ancestors. Each entry
/// holds the number of quota periods, the number in which the quota ran out, and the nanoseconds
/// spent throttled.
pub fn throttling(folder: &Path) -> Vec<[u64; 3]> {
    let read = |level: &Path| {
        let text = std::fs::read_to_string(level.join("cpu.stat")).unwrap_or_default();
        let field = |name| {
            text.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok()).unwrap_or(0)
        };
        [
            field("nr_periods "),
            field("nr_throttled "),
            field("throttled_usec ").saturating_mul(1000),
        ]
    };
    folder.ancestors().map(read).collect()
}
