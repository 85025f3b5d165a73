//! Reads the kernel's own counters at the start and end of an interval, and puts the increase in a profile.
//!
//! The counters are each CPU's idle and stolen time, the work of the kernel's memory threads, and
//! the CPU throttling of the target's cgroup.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use procfs::{FromRead, VmStat, process::Schedstat};

use super::{
    cgroups::{self, Cgroup},
    interrupts::Untimed,
    stat,
    stuck_disks::StuckDisks,
};
use crate::model::{Profile, counter::*};

/// The kernel's memory threads, khugepaged and kcompactd. Each has two counters, given by their names
/// in `/proc/vmstat` and in a report.
const DAEMONS: [(&str, [(&str, &str); 2]); 2] = [
    (
        "kcompactd",
        [("compact_daemon_wake", "wakeups"), ("compact_daemon_migrate_scanned", "pages_scanned")],
    ),
    (
        "khugepaged",
        [("thp_collapse_alloc", "collapses"), ("thp_collapse_alloc_failed", "failed_collapses")],
    ),
];

/// Holds the last reading of the kernel's counters, and knows which of them to read.
pub struct Counters {
    proc: PathBuf,
    /// Whether to read the idle and stolen time of each CPU.
    has_cpus: bool,
    /// The cgroup whose throttling is read, if any. Call [`Self::restart`] after changing it.
    pub cgroup: Option<Cgroup>,
    /// The name and `/proc` folder of each khugepaged and kcompactd thread, or `None` if those threads
    /// are not measured.
    daemons: Option<Vec<(&'static str, PathBuf)>>,
    /// The interrupts that the probes cannot time, if CPUs are read and the machine has such interrupts.
    untimed: Option<Untimed>,
    disks: Option<StuckDisks>,
    last: Reading,
}

#[derive(Default)]
struct Reading {
    /// The idle and the stolen nanoseconds of each CPU, by its number.
    cpus: BTreeMap<u32, [u64; 2]>,
    throttling: Vec<[u64; 3]>,
    daemons: BTreeMap<(&'static str, &'static str), u64>,
}

impl Counters {
    /// Takes the first reading of the kernel's counters. `root` is `/` except in tests.
    pub fn start(root: &Path, has_cpus: bool, has_daemons: bool, cgroup: Option<Cgroup>) -> Self {
        let proc = root.join("proc");
        let mut this = Self {
            daemons: has_daemons.then(|| find_daemons(&proc)),
            untimed: has_cpus.then(|| Untimed::start(&proc)).flatten(),
            proc,
            has_cpus,
            cgroup,
            disks: None,
            last: Reading::default(),
        };
        this.restart();
        this
    }

    /// Also notes the disks that complete nothing, from the next reading on.
    pub fn watch_disks(&mut self, root: &Path) {
        self.disks = Some(StuckDisks::new(root));
    }

    /// Reads the kernel's counters, and discards their increase since the last reading.
    pub fn restart(&mut self) {
        self.last = self.read();
        self.untimed.iter_mut().for_each(Untimed::restart);
        self.disks.iter_mut().for_each(|disks| drop(disks.read()));
    }

    /// Reads the kernel's counters, and stores their increase since the last reading in the profile.
    pub fn add_changes(&mut self, profile: &mut Profile) {
        let now = self.read();
        self.untimed.iter_mut().for_each(|untimed| untimed.add_changes(profile));
        profile.context.notes.extend(self.disks.iter_mut().flat_map(StuckDisks::read));
        for (&number, &[idle_ns, steal_ns]) in &now.cpus {
            let [idle_before, steal_before] =
                self.last.cpus.get(&number).copied().unwrap_or([idle_ns, steal_ns]);
            let cpu = profile.cpus.entry(number).or_default();
            (cpu.idle_ns, cpu.steal_ns) =
                (idle_ns.saturating_sub(idle_before), steal_ns.saturating_sub(steal_before));
        }
        for (key @ (daemon, counter), count) in &now.daemons {
            let change = count.saturating_sub(*self.last.daemons.get(key).unwrap_or(count));
            profile
                .daemons
                .entry((*daemon).to_owned())
                .or_default()
                .insert((*counter).to_owned(), change);
        }
        // Of the cgroup and its ancestors, report the one that was throttled longest.
        let levels = now.throttling.iter().zip(&self.last.throttling);
        let increases = levels
            .map(|(now, before)| [0, 1, 2].map(|index| now[index].saturating_sub(before[index])));
        if let Some(increases) =
            increases.max_by_key(|increases| increases[2]).filter(|increases| increases[2] != 0)
        {
            profile.counters.extend(
                [PERIODS, THROTTLED_PERIODS, THROTTLED_NS]
                    .map(str::to_owned)
                    .into_iter()
                    .zip(increases),
            );
        }
        self.last = now;
    }

    fn read(&self) -> Reading {
        let throttling = self.cgroup.as_ref().map(cgroups::throttling).unwrap_or_default();
        let mut reading = Reading { throttling, ..Reading::default() };
        if self.has_cpus {
            let stat = fs::read_to_string(self.proc.join("stat")).unwrap_or_default();
            reading.cpus = stat.lines().filter_map(parse_cpu).collect();
        }
        let Some(threads) = &self.daemons else { return reading };
        let vmstat =
            VmStat::from_file(self.proc.join("vmstat")).map(|VmStat(all)| all).unwrap_or_default();
        for (daemon, counters) in DAEMONS {
            for (source, name) in counters {
                let count = vmstat.get(source).and_then(|&count| u64::try_from(count).ok());
                reading.daemons.extend(count.map(|count| ((daemon, name), count)));
            }
        }
        for (daemon, folder) in threads {
            if let Ok(schedstat) = Schedstat::from_file(folder.join("schedstat")) {
                let cpu_ns = reading.daemons.entry((daemon, "cpu_ns")).or_default();
                *cpu_ns = cpu_ns.saturating_add(schedstat.sum_exec_runtime);
            }
        }
        reading
    }
}

/// Parses one CPU's line of `/proc/stat` into its number and its idle and stolen time. I/O wait
/// counts as idle.
fn parse_cpu(line: &str) -> Option<(u32, [u64; 2])> {
    let (number, [_, _, _, idle_ns, io_wait_ns, _, _, steal_ns]) = stat::cpu_times(line)?;
    Some((number?, [idle_ns.saturating_add(io_wait_ns), steal_ns]))
}

/// Finds the kernel's khugepaged and kcompactd threads. There is one kcompactd for each NUMA node.
/// Kernel threads are not visible from inside a PID namespace.
fn find_daemons(proc: &Path) -> Vec<(&'static str, PathBuf)> {
    // Any process can call itself khugepaged or kcompactd, but only kernel threads have kthreadd as their parent.
    const KTHREADD: u64 = 2;
    let identify = |folder: PathBuf| {
        let line = fs::read_to_string(folder.join("stat")).ok()?;
        let (_, name) = line.split_once('(')?;
        let (daemon, _) = DAEMONS.iter().find(|(daemon, _)| name.starts_with(daemon))?;
        (stat::parse(line.as_bytes(), stat::Field::Parent) == Some(KTHREADD))
            .then_some((*daemon, folder))
    };
    fs::read_dir(proc)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| identify(entry.path()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_are_summed_over_nodes_and_a_user_process_with_a_daemons_name_is_left_out() {
        let root = tempfile::tempdir().unwrap();
        let fill = |scale: u64| {
            let mut files = vec![
                (
                    "stat".to_owned(),
                    format!(
                        "cpu  9 9 9 9 9 9 9 9\ncpu3 1 1 1 {} {scale} 1 1 {}\n",
                        10 * scale,
                        2 * scale
                    ),
                ),
                (
                    "vmstat".to_owned(),
                    format!("thp_collapse_alloc_failed 99\nthp_collapse_alloc {scale}\n"),
                ),
            ];
            for (pid, name, parent) in
                [(30, "kcompactd0", 2), (31, "kcompactd1", 2), (900, "kcompactd0", 1)]
            {
                files.push((format!("{pid}/stat"), format!("{pid} ({name}) S {parent} 0")));
                files.push((format!("{pid}/schedstat"), format!("{} 0 0", 500 * scale)));
            }
            for (file, text) in files {
                let path = root.path().join("proc").join(file);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
        };
        fill(1);
        let mut counters = Counters::start(root.path(), true, true, None);
        fill(2);
        let mut profile = Profile::new(std::time::UNIX_EPOCH, <_>::default());
        counters.add_changes(&mut profile);
        assert_eq!(
            (profile.cpus.len(), profile.cpus[&3].idle_ns, profile.cpus[&3].steal_ns),
            (1, 110_000_000, 20_000_000)
        );
        assert_eq!(
            (profile.daemons["kcompactd"]["cpu_ns"], profile.daemons["khugepaged"]["collapses"]),
            (1000, 1)
        );
    }
}
