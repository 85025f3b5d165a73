//! The test cases for findings (diagnosed causes of slowness). Each pairs a recording that has the
//! problem with one of a similar healthy workload.

use profiler::model::{Profile, Value, setting};

use crate::harness::{Folder, recorded};

pub struct Case {
    pub finding: &'static str,
    pub sick: Profile,
    pub healthy: Profile,
    /// Whether this case's recordings hold made-up figures, because no test can reproduce its problem.
    pub is_constructed: bool,
}

impl Case {
    /// The name of this test case's snapshot files, which says whether its figures are made up.
    pub fn name(&self) -> String {
        format!("{}{}", self.finding, if self.is_constructed { "-constructed" } else { "" })
    }

    /// Makes a folder that holds this test case's two recordings as `sick.kprof` and `healthy.kprof`.
    pub fn folder(&self) -> Folder {
        Folder::with(&[("sick", &self.sick), ("healthy", &self.healthy)])
    }
}

/// Each finding's id, with the names of a recording that has the problem and of a healthy one.
/// `tests/kernel/diagnosis.rs`, `tests/kernel/postgres_findings.rs` and `xtask/src/boots.rs` make the
/// recordings under these names.
const RECORDED: [[&str; 3]; 17] = [
    ["compaction-stalls", "fragmented-memory", "free-huge-pages"],
    ["cpu-throttled", "cpu-quota", "no-cpu-quota"],
    ["entry-cost", "calls-under-pti", "calls-unmitigated"],
    ["fault-storm", "fresh-pages", "computing"],
    ["lock-contention", "held-lock", "free-lock"],
    ["pg-autovacuum", "pg-writes-eager-autovacuum", "pg-writes"],
    ["pg-buffers-too-small", "pg-reads-small-buffers", "pg-reads"],
    ["pg-checkpoints", "pg-writes-small-wal", "pg-writes"],
    ["pg-connection-churn", "pg-reads-reconnecting", "pg-reads"],
    ["pg-io-workers", "pg-scans-one-io-worker", "pg-scans-many-io-workers"],
    ["pg-sync-replication", "pg-writes-missing-standby", "pg-writes"],
    ["pg-temp-files", "pg-sorts-small-work-mem", "pg-sorts"],
    ["pg-wal-sync", "pg-writes-small-wal", "pg-writes"],
    ["reclaim-stalls", "memory-limit", "no-memory-limit"],
    ["runqueue-delay", "shared-cpu", "own-cpu"],
    ["slow-sync", "commits-on-slow-disk", "commits-on-fast-disk"],
    ["softirq-imbalance", "packets-on-one-cpu", "packets-on-two-cpus"],
];

pub fn all() -> Vec<Case> {
    let real = RECORDED.map(|[finding, sick, healthy]| Case {
        finding,
        sick: recorded(sick),
        healthy: recorded(healthy),
        is_constructed: false,
    });
    let constructed =
        |finding, sick, healthy| Case { finding, sick, healthy, is_constructed: true };
    let constructed = [
        constructed(
            "cpu-frequency",
            with_governor("powersave", 800),
            with_governor("performance", 3400),
        ),
        constructed("steal-time", with_steal(30), with_steal(0)),
    ];
    real.into_iter().chain(constructed).collect()
}

/// A recording of a busy process, on CPUs that can reach 3,500 MHz and are running at `mhz`.
fn with_governor(governor: &str, mhz: u32) -> Profile {
    let mut profile = with_steal(0);
    let settings = [
        (setting::GOVERNOR, governor),
        (setting::HARDWARE_KHZ, "3500000"),
        (setting::CPU_MHZ, &mhz.to_string()),
    ];
    profile
        .context
        .settings
        .extend(settings.map(|(name, value)| (name.to_owned(), Value::decode(value))));
    profile
}

/// A recording of a busy process, on CPUs that lose this percentage of their busy time to a hypervisor.
fn with_steal(percent: u64) -> Profile {
    let mut profile = recorded("computing");
    for cpu in profile.cpus.values_mut() {
        cpu.steal_ns = profile.duration_ns.saturating_sub(cpu.idle_ns) * percent / 100;
    }
    profile
}
