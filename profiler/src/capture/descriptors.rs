//! Decides which collectors fit under the limit on open files.
//!
//! Every map, program and attachment is a file descriptor. Attaching until they run out would give up
//! whichever collector came last, and would leave none for the capture itself. So the need is counted
//! beforehand, and collectors are given up from the least important on. A higher limit then never
//! gives fewer collectors.

use std::{collections::BTreeSet, sync::OnceLock};

use super::{
    collector::Collector, hook::Hook, kernel::Kernel, obstacle::Obstacle, options::Options,
};
use crate::machine::{self, descriptors};

/// The most descriptors that the probes take whatever the hooks: the maps, their BTF and the task iterator.
const FIXED: u64 = 29;
/// The descriptors that are kept free for brief uses while a capture runs: a task scan, the start of a
/// command, a file in `/proc`, and an output file with its draft.
const RESERVE: u64 = 10;

/// Fails unless there is room for the smallest capture and `extra` descriptors more. Under a lower limit,
/// whatever happened to open a file first would fail, and would name another cause.
pub fn require_least(extra: usize) -> Result<(), Obstacle> {
    let least = descriptors::open_count() + extra as u64 + FIXED + RESERVE;
    if least <= descriptors::limit() {
        return Ok(());
    }
    Err(too_few((least + 512).next_power_of_two()))
}

fn too_few(enough: u64) -> Obstacle {
    Obstacle::new(
        format!("the limit of {} open files is too low", descriptors::limit()),
        format!("raise it to {enough} (ulimit -n, or LimitNOFILE= for a service)"),
    )
}

/// Removes the collectors that do not fit, and returns their names with the reason. `importance` names the
/// collectors from the most important on, and any that it leaves out ranks last.
pub(super) fn shed(
    collectors: &mut Vec<&Collector>,
    importance: &[&str],
    options: &Options,
    kernel: &Kernel,
) -> Result<Vec<(&'static str, Obstacle)>, Obstacle> {
    // `watch` loads the probes again while the earlier ones are still open, and must get the same
    // collectors. The first load has left room for that, so its count stands for the later ones.
    static ALREADY_OPEN: OnceLock<u64> = OnceLock::new();
    let already_open = *ALREADY_OPEN.get_or_init(descriptors::open_count);
    let (limit, cpus) = (descriptors::limit(), machine::host().cpus as u64);
    let for_files = |kept: &[&Collector]| kept.iter().map(|it| it.descriptors).sum::<u64>();
    let need = |kept: &[&Collector]| {
        let hooks = kernel.select_for_capture(kept, options)?;
        // Each traced function has two programs and two links, and a kprobe has a perf event as well.
        let on_functions = 4 * options.functions.functions.len() as u64;
        Ok(already_open
            + on_functions
            + of_probes(&hooks, cpus, options.in_windows)
            + for_files(kept)
            + RESERVE)
    };

    let mut kept = collectors.clone();
    kept.sort_by_key(|it| {
        importance.iter().position(|&name| name == it.name).unwrap_or(usize::MAX)
    });
    let (enough, mut given_up) = (need(&kept)?, Vec::new());
    log::debug!("the capture needs {enough} file descriptors, and may have {limit}");
    while need(&kept)? > limit {
        given_up.push((kept.pop().ok_or_else(|| too_few(enough))?.name, too_few(enough)));
    }
    descriptors::leave_for_binaries(limit - need(&kept)? + for_files(&kept));
    collectors.retain(|collector| kept.iter().any(|it| it.name == collector.name));
    Ok(given_up)
}

/// The descriptors that the probes hold once these hooks are attached.
fn of_probes(hooks: &[Hook], cpus: u64, is_in_windows: bool) -> u64 {
    let programs = hooks.iter().map(|hook| hook.program).collect::<BTreeSet<_>>().len() as u64;
    let links = |hook: &Hook| if hook.is_per_cpu() { cpus } else { 1 };
    let attached = FIXED + programs + hooks.iter().map(links).sum::<u64>();
    // A capture in windows also has room for the paused probes that a reload replaces. At other times,
    // that room serves the connections to its HTTP server.
    let paused =
        FIXED + programs + hooks.iter().filter(|hook| hook.is_permanent).map(links).sum::<u64>();
    attached + if is_in_windows { paused } else { 0 }
}
