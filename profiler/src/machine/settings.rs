//! The machine's settings, as text by name. One that is missing is absent.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use super::{cgroups, devices, secrets};
use crate::model::setting::{self, PTI, Settings, VULNERABILITY, Value};

/// No setting is longer.
const MAX_BYTES: u64 = 8192;
const CPU: &str = "sys/devices/system/cpu";
const THP: &str = "sys/kernel/mm/transparent_hugepage";

/// The name of each, and the file that holds it.
const FILES: &[(&str, &str)] = &[
    ("kernel.release", "proc/sys/kernel/osrelease"),
    ("clocksource", "sys/devices/system/clocksource/clocksource0/current_clocksource"),
    ("cpu.online", "sys/devices/system/cpu/online"),
    ("cpu.isolated", "sys/devices/system/cpu/isolated"),
    ("cpu.smt", "sys/devices/system/cpu/smt/control"),
    ("cpu.boost", "sys/devices/system/cpu/cpufreq/boost"),
    ("cpu.no_turbo", "sys/devices/system/cpu/intel_pstate/no_turbo"),
    ("cpu.idle_driver", "sys/devices/system/cpu/cpuidle/current_driver"),
    ("cpu.idle_governor", "sys/devices/system/cpu/cpuidle/current_governor"),
    ("numa.nodes", "sys/devices/system/node/online"),
    ("vm.lru_gen", "sys/kernel/mm/lru_gen/enabled"),
    ("vm.zswap", "sys/module/zswap/parameters/enabled"),
    ("hypervisor.vendor", "sys/class/dmi/id/sys_vendor"),
    ("hypervisor.product", "sys/class/dmi/id/product_name"),
    ("sched.base_slice_ns", "sys/kernel/debug/sched/base_slice_ns"),
    ("sched.migration_cost_ns", "sys/kernel/debug/sched/migration_cost_ns"),
];
const THP_FILES: &str = "enabled defrag shmem_enabled khugepaged/defrag khugepaged/max_ptes_none";
const SYSCTLS: &str = "vm.swappiness vm.overcommit_memory vm.overcommit_ratio vm.dirty_ratio \
    vm.dirty_background_ratio vm.dirty_bytes vm.dirty_background_bytes vm.dirty_expire_centisecs \
    vm.dirty_writeback_centisecs vm.min_free_kbytes vm.watermark_scale_factor vm.watermark_boost_factor \
    vm.zone_reclaim_mode vm.compaction_proactiveness vm.extfrag_threshold vm.vfs_cache_pressure \
    vm.nr_hugepages vm.nr_overcommit_hugepages vm.page-cluster vm.max_map_count kernel.numa_balancing \
    kernel.sched_autogroup_enabled kernel.sched_rt_runtime_us kernel.sched_cfs_bandwidth_slice_us \
    kernel.sched_migration_cost_ns kernel.sched_schedstats kernel.timer_migration kernel.io_uring_disabled \
    net.core.netdev_budget net.core.netdev_budget_usecs net.core.netdev_max_backlog net.core.busy_poll \
    net.core.busy_read net.core.rps_sock_flow_entries net.core.somaxconn net.ipv4.tcp_congestion_control";
/// For each frequency policy.
const FREQUENCY_FILES: [(&str, &str); 6] = [
    (setting::GOVERNOR, "scaling_governor"),
    ("cpu.frequency_driver", "scaling_driver"),
    ("cpu.energy_preference", "energy_performance_preference"),
    ("cpu.min_khz", "scaling_min_freq"),
    ("cpu.max_khz", "scaling_max_freq"),
    (setting::HARDWARE_KHZ, "cpuinfo_max_freq"),
];

/// Reads from the `/proc` and `/sys` under a root, and gathers what it finds.
pub struct Reader<'a> {
    root: &'a Path,
    found: Settings,
}

impl Reader<'_> {
    pub fn path(&self, file: &str) -> PathBuf {
        self.root.join(file)
    }

    /// Of a list of choices, such as `always [madvise] never`, the one in force.
    pub fn read(&self, file: &str) -> Option<String> {
        let mut bytes = Vec::new();
        fs::File::open(self.path(file)).ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let chosen =
            text.split_whitespace().find_map(|word| word.strip_prefix('[')?.strip_suffix(']'));
        Some(chosen.unwrap_or(text.trim()).to_owned()).filter(|text| !text.is_empty())
    }

    /// The names in a folder, in order.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        names
    }

    pub fn set(&mut self, name: &str, value: impl Into<Option<String>>) {
        self.found.extend(
            value
                .into()
                .filter(|value| !value.is_empty())
                .map(|value| (name.to_owned(), Value::decode(&value))),
        );
    }

    pub fn copy(&mut self, name: &str, file: &str) {
        self.set(name, self.read(file));
    }

    /// The distinct values of a file in each of some folders.
    pub fn distinct(&self, folders: &[String], file: &str) -> Vec<String> {
        let mut values: Vec<_> =
            folders.iter().filter_map(|folder| self.read(&format!("{folder}/{file}"))).collect();
        values.sort_unstable();
        values.dedup();
        values
    }

    fn lines(&self, file: &str) -> impl Iterator<Item = String> + use<> {
        fs::File::open(self.path(file))
            .into_iter()
            .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
    }

    /// The `name: value` lines of a file, as far as the first empty one.
    fn fields(&self, file: &str) -> BTreeMap<String, String> {
        let field = |line: String| {
            line.split_once(':')
                .map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
        };
        self.lines(file).map_while(field).collect()
    }

    fn kernel(&mut self) {
        let line = self.lines("proc/cmdline").next().unwrap_or_default();
        self.set("kernel.cmdline", secrets::kernel_command_line(&line));
        // Only debugfs says which of the dynamic modes is in force.
        let current = self
            .read("sys/kernel/debug/sched/preempt")
            .and_then(|modes| Some(modes.split_once('(')?.1.split_once(')')?.0.to_owned()));
        let version = self.read("proc/sys/kernel/version");
        let built = version.map(|version| {
            match version.split(' ').find(|word| word.starts_with("PREEMPT")) {
                Some("PREEMPT_DYNAMIC") => line
                    .split(' ')
                    .rev()
                    .find_map(|word| word.strip_prefix("preempt="))
                    .unwrap_or("dynamic")
                    .to_owned(),
                Some("PREEMPT_RT") => "rt".to_owned(),
                Some(_) => "full".to_owned(),
                None => "none or voluntary".to_owned(),
            }
        });
        self.set("kernel.preemption", current.or(built));
        for name in self.list(&format!("{CPU}/vulnerabilities")) {
            self.copy(&format!("{VULNERABILITY}{name}"), &format!("{CPU}/vulnerabilities/{name}"));
        }
    }

    fn cpu(&mut self) {
        let mut info = self.fields("proc/cpuinfo");
        self.set("cpu.model", info.remove("model name"));
        self.set("cpu.microcode", info.remove("microcode"));
        if let Some(flags) = info.remove("flags") {
            let has = |flag| flags.split(' ').any(|known| known == flag);
            // Page-table isolation can be on where no vulnerability calls for it.
            self.set(PTI, if has("pti") { "on" } else { "off" }.to_owned());
            let clocks = self
                .read("sys/devices/system/clocksource/clocksource0/available_clocksource")
                .unwrap_or_default();
            let mut kinds = [("kvm", "kvm"), ("xen", "xen"), ("hyperv", "hyper-v")].into_iter();
            let kind =
                kinds.find(|(clock, _)| clocks.contains(clock)).map_or("unknown", |kind| kind.1);
            self.set("hypervisor", if has("hypervisor") { kind } else { "none" }.to_owned());
            self.set("cpu.flags", flags);
        }
        let policies = self.list(&format!("{CPU}/cpufreq"));
        let policies: Vec<_> =
            policies.iter().map(|policy| format!("{CPU}/cpufreq/{policy}")).collect();
        for (name, file) in FREQUENCY_FILES {
            self.set(name, self.distinct(&policies, file).join(" "));
        }
        let speeds = self.distinct(&policies, "scaling_cur_freq");
        let khz = speeds.iter().filter_map(|khz| khz.parse::<u64>().ok()).max();
        let mhz = khz
            .map(|khz| khz / 1000)
            .or_else(|| info.get("cpu MHz")?.split('.').next()?.parse().ok());
        self.set(setting::CPU_MHZ, mhz.map(|mhz| mhz.to_string()));
    }

    fn memory(&mut self) {
        for file in THP_FILES.split(' ') {
            self.copy(&format!("thp.{}", file.replace('/', ".")), &format!("{THP}/{file}"));
        }
        let mut info = self.fields("proc/meminfo");
        // The kernel's own size moves the total a little at each boot.
        for (name, field) in [("memory.total", "MemTotal"), ("memory.swap", "SwapTotal")] {
            let kb =
                info.get(field).and_then(|text| text.trim_end_matches(" kB").parse::<u64>().ok());
            let size = kb.map(|kb| Value::rounded_bytes(kb.saturating_mul(1024)));
            self.found.extend(size.map(|size| (name.to_owned(), size)));
        }
        self.set("memory.huge_page_size", info.remove("Hugepagesize"));
    }
}

/// `target` is a process of the target, whose cgroup's limits are wanted; or else `cgroup` is that.
pub fn read(root: &Path, target: Option<u32>, cgroup: Option<&Path>) -> Settings {
    let mut reader = Reader { root, found: BTreeMap::new() };
    FILES.iter().for_each(|(name, file)| reader.copy(name, file));
    for name in SYSCTLS.split_whitespace() {
        reader.copy(name, &format!("proc/sys/{}", name.replace('.', "/")));
    }
    reader.kernel();
    reader.cpu();
    reader.memory();
    devices::disks(&mut reader);
    devices::mounts(&mut reader, target);
    devices::network(&mut reader);
    cgroups::limits(&mut reader, target, cgroup);
    reader.found
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: &[(&str, &str)] = &[
        (
            "proc/cmdline",
            "root=/dev/a mitigations=off preempt=full netroot=iscsi:me:hunter2@h [x] -- hunter2",
        ),
        ("proc/sys/kernel/version", "#1 SMP PREEMPT_DYNAMIC Debian"),
        ("proc/sys/vm/swappiness", "60\n"),
        ("proc/cpuinfo", "model name\t: Chip\nflags\t: pti hypervisor\n\nmodel name\t: Other\n"),
        ("proc/7/cgroup", "0::/db/main\n"),
        ("proc/7/comm", "irqbalance\n"),
        ("proc/irq/40/smp_affinity_list", "0\n"),
        ("proc/irq/41/smp_affinity_list", "0-1\n"),
        (
            "proc/7/mounts",
            "//me@h/s /mnt cifs rw,password=hunter2,username=me,vers=3 0 0\nproc /proc proc rw 0 0\n",
        ),
        ("sys/block/sda/device/x", ""),
        ("sys/block/sda/queue/scheduler", "[mq-deadline] none\n"),
        ("sys/class/net/eth0/device/msi_irqs/40", ""),
        ("sys/class/net/eth0/device/msi_irqs/41", ""),
        ("sys/class/net/eth0/queues/rx-0/rps_cpus", "00\n"),
        ("sys/class/net/eth0/queues/tx-0/xps_cpus", "1\n"),
        ("sys/devices/system/cpu/cpufreq/policy0/scaling_governor", "powersave\n"),
        ("sys/devices/system/cpu/cpufreq/policy1/scaling_governor", "powersave\n"),
        ("sys/fs/cgroup/db/memory.max", "1000\n"),
        ("sys/fs/cgroup/db/main/memory.max", "max\n"),
        ("sys/fs/cgroup/db/main/cpu.max", "50000 100000\n"),
        ("sys/kernel/mm/transparent_hugepage/enabled", "[always] madvise never\n"),
    ];

    #[test]
    fn a_machine_with_no_files_has_no_settings() {
        assert_eq!(read(tempfile::tempdir().unwrap().path(), Some(7), None), [].into());
    }

    #[test]
    fn each_kind_of_setting_is_read_and_no_credential_is() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in MACHINE {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
        }
        let settings = read(root.path(), Some(7), None);
        let text: String =
            settings.iter().map(|(name, value)| format!("{name} = {value}\n")).collect();
        let expected = "\
block.sda.scheduler = mq-deadline
cgroup.cpu.max = 50000 100000
cgroup.memory.max = 1000
cpu.flags = pti hypervisor
cpu.governor = powersave
cpu.model = Chip
cpu.pti = on
hypervisor = unknown
irqbalance = running
kernel.cmdline = root=[hidden] mitigations=off preempt=full netroot=[hidden] [hidden]
kernel.preemption = full
mount./mnt = cifs rw,vers=3
net.eth0.irq_cpus = 0 0-1
net.eth0.rps = 00
net.eth0.rx_queues = 1
net.eth0.tx_queues = 1
net.eth0.xps = 1
thp.enabled = always
vm.swappiness = 60
";
        assert_eq!(text, expected);
    }
}
