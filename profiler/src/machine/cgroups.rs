//! The limits of the target's cgroup.

use std::path::Path;

use super::settings::Reader;

/// The tightest one on the way to the root is the one that holds.
const INHERITED: [&str; 5] =
    ["cpu.max", "memory.max", "memory.high", "memory.swap.max", "pids.max"];
const OWN: [&str; 4] = ["cpu.weight", "cpuset.cpus.effective", "io.max", "io.weight"];

/// The folder of a process's cgroup, or of one that is named, from the root of the file system.
pub fn folder(root: &Path, process: Option<u32>, named: Option<&Path>) -> Option<String> {
    let of_process = || {
        let lines = std::fs::read_to_string(root.join(format!("proc/{}/cgroup", process?))).ok()?;
        lines.lines().find_map(|line| line.strip_prefix("0::")).map(str::to_owned)
    };
    let path = named.and_then(Path::to_str).map(str::to_owned).or_else(of_process)?;
    Some(format!("sys/fs/cgroup/{}", path.trim_start_matches("/sys/fs/cgroup").trim_matches('/')))
}

pub fn limits(reader: &mut Reader, process: Option<u32>, named: Option<&Path>) {
    let Some(folder) = folder(&reader.path(""), process, named) else { return };
    for file in OWN {
        reader.copy(&format!("cgroup.{file}"), &format!("{folder}/{file}"));
    }
    for file in INHERITED {
        let levels = Path::new(&folder)
            .ancestors()
            .filter_map(|level| reader.read(level.join(file).to_str()?));
        reader.set(&format!("cgroup.{file}"), levels.min_by(|a, b| size(a).total_cmp(&size(b))));
    }
}

/// A limit is `max`, a number, or a quota and its period.
fn size(limit: &str) -> f64 {
    let mut numbers = limit.split(' ').map(str::parse::<f64>);
    numbers.next().and_then(Result::ok).unwrap_or(f64::INFINITY)
        / numbers.next().and_then(Result::ok).unwrap_or(1.0)
}

/// For a cgroup and each above it: the periods of its quota, those in which it ran out, and for how long.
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
