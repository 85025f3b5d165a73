//! The whole machine's load: CPU time, stalls, faults and context switches, as the kernel counts
//! them.
//!
//! The kernel keeps these totals anyway, so they are cheap to read. `watch` reads them every
//! second, to size its overhead budget and to detect incidents, and stores them in its recordings.

use std::{collections::BTreeMap, fs, path::Path};

use procfs::{FromRead, VmStat, parse_pressure_record};

use super::stat::cpu_times;
use crate::model::counter;

/// The name of the counter that each CPU column of `/proc/stat` is added to. Nice time counts as user time.
/// The guest columns are skipped, because the kernel includes them in user and nice time.
const MODES: [&str; 8] =
    ["cpu.user_ns", "cpu.user_ns", SYSTEM, IDLE, IO_WAIT, "cpu.irq_ns", SOFTIRQ, STEAL];
pub const SYSTEM: &str = "cpu.system_ns";
pub const IDLE: &str = "cpu.idle_ns";
pub const IO_WAIT: &str = "cpu.iowait_ns";
pub const SOFTIRQ: &str = "cpu.softirq_ns";
pub const STEAL: &str = "cpu.steal_ns";
/// The time in which at least one task was stalled on memory. A kernel may have pressure accounting
/// off.
pub const MEMORY_PRESSURE: &str = "pressure.memory_ns";
/// The time in which at least one task was stalled on I/O.
pub const IO_PRESSURE: &str = "pressure.io_ns";
/// The number of times that a task had to compact or reclaim memory itself.
pub const STALLS: &str = "stalls";
/// The number of pages that were read in again after they had been evicted, whether the machine or a cgroup
/// was short of memory.
pub const REFAULTS: &str = "refaults";

/// The whole machine's counters: either their running totals, or their increase between two
/// readings.
#[derive(Clone, Default)]
pub struct Load {
    /// The machine's load counters by name. Recordings and metrics use these names, so they must not change.
    pub totals: BTreeMap<&'static str, u64>,
    /// The softirq time of each CPU that is online, by its number.
    pub softirq_ns: BTreeMap<u32, u64>,
}

impl Load {
    /// Reads the running totals of the machine's load counters. A counter that cannot be read is absent.
    pub fn read(proc: &Path) -> Self {
        let (mut this, text) =
            (Self::default(), |file| fs::read_to_string(proc.join(file)).unwrap_or_default());
        let mut add = |name, amount: u64| {
            let total = this.totals.entry(name).or_default();
            *total = total.saturating_add(amount);
        };
        let stat = text("stat");
        for (cpu, times) in stat.lines().filter_map(cpu_times) {
            let [.., softirq_ns, _] = times;
            match cpu {
                Some(cpu) => _ = this.softirq_ns.insert(cpu, softirq_ns),
                None => MODES.into_iter().zip(times).for_each(|(name, ns)| add(name, ns)),
            }
        }
        for (key, count) in stat.lines().filter_map(|line| line.split_once(' ')) {
            let name = match key {
                "ctxt" => "switches",
                "processes" => "forks",
                _ => continue,
            };
            add(name, count.parse().unwrap_or(0));
        }
        for (key, count) in VmStat::from_file(proc.join("vmstat")).into_iter().flat_map(|all| all.0)
        {
            let name = match key.as_str() {
                "pgfault" => "faults",
                "pgmajfault" => "major_faults",
                _ if key.starts_with("workingset_refault") => REFAULTS,
                _ if key == "compact_stall" || key.starts_with("allocstall") => STALLS,
                _ => continue,
            };
            add(name, count.try_into().unwrap_or(0));
        }
        for (name, file) in [
            ("pressure.cpu_ns", "pressure/cpu"),
            (IO_PRESSURE, "pressure/io"),
            (MEMORY_PRESSURE, "pressure/memory"),
        ] {
            stalled_ns(&text(file)).into_iter().for_each(|ns| add(name, ns));
        }
        this
    }

    /// The increase in each load counter since an earlier reading. A counter that the earlier
    /// reading lacks has an increase of 0.
    pub fn since(&self, earlier: &Self) -> Self {
        fn increases<K: Ord + Copy>(
            now: &BTreeMap<K, u64>,
            before: &BTreeMap<K, u64>,
        ) -> BTreeMap<K, u64> {
            now.iter()
                .map(|(key, total)| (*key, total.saturating_sub(*before.get(key).unwrap_or(total))))
                .collect()
        }
        Self {
            totals: increases(&self.totals, &earlier.totals),
            softirq_ns: increases(&self.softirq_ns, &earlier.softirq_ns),
        }
    }

    /// Adds this increase to a profile's counters.
    pub fn add_to(&self, counters: &mut BTreeMap<String, u64>) {
        for (name, amount) in &self.totals {
            *counters.entry(format!("{}{name}", counter::MACHINE)).or_default() += amount;
        }
    }

    /// Returns a counter, or `None` if the kernel does not provide it.
    pub fn find(&self, name: &str) -> Option<u64> {
        self.totals.get(name).copied()
    }

    /// The time for which the CPUs were busy, summed over all of them.
    pub fn busy_ns(&self) -> u64 {
        let is_work =
            |name: &str| name.starts_with("cpu.") && ![IDLE, IO_WAIT, STEAL].contains(&name);
        self.totals.iter().filter(|(name, _)| is_work(name)).map(|(_, ns)| ns).sum()
    }
}

/// The total time in which at least one task was stalled, given the text of a file in
/// `/proc/pressure`.
fn stalled_ns(text: &str) -> Option<u64> {
    // `procfs` 0.18 can panic unless a space follows the first word, so that is checked here.
    let line = text.lines().find(|line| line.starts_with("some "))?;
    Some(parse_pressure_record(line).ok()?.total.saturating_mul(1000))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn increases_are_read_and_what_a_kernel_lacks_is_absent() {
        const AVERAGES: &str = "avg10=0.00 avg60=0.00 avg300=0.00";
        let proc = tempfile::tempdir().unwrap();
        fs::create_dir(proc.path().join("pressure")).unwrap();
        let read = |n: u64| {
            let files = [
                (
                    "stat",
                    format!(
                        "cpu  {n} {n} {} 50 0 0 {n} 0 7 7\ncpu4 0 0 0 0 0 0 {n} 0\nctxt {n}\n",
                        3 * n
                    ),
                ),
                (
                    "vmstat",
                    format!(
                        "workingset_refault_file {n}\nworkingset_refault_anon {n}\nallocstall_normal {n}\nallocstall_movable {n}\ncompact_stall {n}\n"
                    ),
                ),
                ("pressure/io", format!("some {AVERAGES} total={n}\nfull {AVERAGES} total=0\n")),
            ];
            files.iter().for_each(|(file, text)| fs::write(proc.path().join(file), text).unwrap());
            Load::read(proc.path())
        };
        let before = read(1);
        let increase = read(3).since(&before);
        assert_eq!(
            [SYSTEM, STALLS, IO_PRESSURE, REFAULTS].map(|name| increase.totals[name]),
            [60_000_000, 6, 2000, 4]
        );
        assert_eq!((increase.busy_ns(), increase.softirq_ns[&4]), (120_000_000, 20_000_000));
        assert!(!increase.totals.contains_key(MEMORY_PRESSURE));
    }
}
