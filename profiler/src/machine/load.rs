//! The totals that the kernel keeps anyway, and that cost next to nothing to read each second.

use std::{collections::BTreeMap, fs, path::Path};

use super::stat::cpu_times;

/// The columns of a CPU in `/proc/stat`. Time in guests is counted under the first two as well.
const MODES: [&str; 8] =
    ["cpu.user_ns", "cpu.user_ns", SYSTEM, IDLE, IO_WAIT, "cpu.irq_ns", SOFTIRQ, STEAL];
pub const SYSTEM: &str = "cpu.system_ns";
pub const IDLE: &str = "cpu.idle_ns";
pub const IO_WAIT: &str = "cpu.iowait_ns";
pub const SOFTIRQ: &str = "cpu.softirq_ns";
pub const STEAL: &str = "cpu.steal_ns";
/// The time in which some task was stalled. A kernel may have these switched off.
pub const MEMORY_PRESSURE: &str = "pressure.memory_ns";
pub const IO_PRESSURE: &str = "pressure.io_ns";
/// Direct compactions and reclaims.
pub const STALLS: &str = "stalls";

/// Running totals, or what they gained.
#[derive(Clone, Default)]
pub struct Load {
    pub totals: BTreeMap<&'static str, u64>,
    /// By online CPU.
    pub softirq_ns: BTreeMap<u32, u64>,
}

impl Load {
    /// What cannot be read is absent.
    pub fn read(proc: &Path) -> Self {
        let (mut this, text) =
            (Self::default(), |file| fs::read_to_string(proc.join(file)).unwrap_or_default());
        let mut add = |name, amount: u64| {
            let total = this.totals.entry(name).or_default();
            *total = total.saturating_add(amount);
        };
        let (stat, vmstat) = (text("stat"), text("vmstat"));
        for (cpu, times) in stat.lines().filter_map(cpu_times) {
            let [.., softirq_ns, _] = times;
            match cpu {
                Some(cpu) => _ = this.softirq_ns.insert(cpu, softirq_ns),
                None => MODES.into_iter().zip(times).for_each(|(name, ns)| add(name, ns)),
            }
        }
        for (key, count) in
            stat.lines().chain(vmstat.lines()).filter_map(|line| line.split_once(' '))
        {
            let name = match key {
                "ctxt" => "switches",
                "processes" => "forks",
                "pgfault" => "faults",
                "pgmajfault" => "major_faults",
                _ if key == "compact_stall" || key.starts_with("allocstall") => STALLS,
                _ => continue,
            };
            add(name, count.parse().unwrap_or(0));
        }
        for (name, file) in [
            ("pressure.cpu_ns", "pressure/cpu"),
            (IO_PRESSURE, "pressure/io"),
            (MEMORY_PRESSURE, "pressure/memory"),
        ] {
            let us = text(file)
                .lines()
                .next()
                .and_then(|some| some.split_once("total=")?.1.parse::<u64>().ok());
            us.into_iter().for_each(|us| add(name, us.saturating_mul(1000)));
        }
        this
    }

    pub fn since(&self, earlier: &Self) -> Self {
        fn gains<K: Ord + Copy>(
            now: &BTreeMap<K, u64>,
            before: &BTreeMap<K, u64>,
        ) -> BTreeMap<K, u64> {
            now.iter()
                .map(|(key, total)| (*key, total.saturating_sub(*before.get(key).unwrap_or(total))))
                .collect()
        }
        Self {
            totals: gains(&self.totals, &earlier.totals),
            softirq_ns: gains(&self.softirq_ns, &earlier.softirq_ns),
        }
    }

    pub fn get(&self, name: &str) -> u64 {
        self.totals.get(name).copied().unwrap_or(0)
    }

    /// The time in which the CPUs did work.
    pub fn busy_ns(&self) -> u64 {
        let is_work =
            |name: &str| name.starts_with("cpu.") && ![IDLE, IO_WAIT, STEAL].contains(&name);
        self.totals.iter().filter(|(name, _)| is_work(name)).map(|(_, ns)| ns).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gains_are_read_and_what_a_kernel_lacks_is_absent() {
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
                    format!("allocstall_normal {n}\nallocstall_movable {n}\ncompact_stall {n}\n"),
                ),
                ("pressure/io", format!("some avg10=0.00 total={n}\nfull avg10=0.00 total=0\n")),
            ];
            files.iter().for_each(|(file, text)| fs::write(proc.path().join(file), text).unwrap());
            Load::read(proc.path())
        };
        let before = read(1);
        let gain = read(3).since(&before);
        assert_eq!([SYSTEM, STALLS, IO_PRESSURE].map(|name| gain.get(name)), [60_000_000, 6, 2000]);
        assert_eq!((gain.busy_ns(), gain.softirq_ns[&4]), (120_000_000, 20_000_000));
        assert!(!gain.totals.contains_key(MEMORY_PRESSURE));
    }
}
