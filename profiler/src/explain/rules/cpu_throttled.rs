//! Finds traced processes that wait because their cgroup has used up its quota of CPU time.

use crate::{
    explain::{Facts, Found, Need, Rule, facts::reaches},
    model::{Activity, Value, collector, counter, setting},
    words::{count, duration},
};

pub const RULE: Rule = Rule {
    id: "cpu-throttled",
    title: "A cgroup's CPU quota holds the targets back",
    needs: &[
        Need::collector(collector::TIME),
        // Recordings of version 0.1.0 have the quota but not the version of cgroups.
        Need::AnySetting {
            names: &[setting::CPU_CGROUP_VERSION, "cgroup.cpu.max"],
            reason: "no cgroup's quota was read; that takes a target whose cgroup is mounted here",
        },
    ],
    settings: &["cgroup.cpu.max", "cgroup.cpu.cfs_"],
    explained_by: &[],
    check,
};

pub fn check(facts: &Facts) -> Option<Found> {
    let [periods, throttled, throttled_ns] =
        [counter::PERIODS, counter::THROTTLED_PERIODS, counter::THROTTLED_NS]
            .map(|name| facts.profile.counter(name));
    // A throttled thread shows up as waiting in the run queue. The kernel's throttled time counts each CPU
    // once, however many threads wait on it, so it is too low when most periods are throttled.
    let waited_ns = facts.ledger[Activity::RunQueue];
    let cost_ns =
        if reaches(throttled, 50, periods) { waited_ns } else { waited_ns.min(throttled_ns) };
    let is_version_1 = facts.setting(setting::CPU_CGROUP_VERSION) == Some(&Value::Number(1));
    let file = if is_version_1 { "cpu.cfs_quota_us" } else { "cpu.max" };
    reaches(cost_ns, 10, facts.busy_ns).then(|| Found {
        cost_ns,
        evidence: format!("The quota ran out in {} of {} periods, and stopped CPUs for {}.", count(throttled), count(periods), duration(throttled_ns)),
        advice: format!("Raise {file} (a container's CPU limit, or CPUQuota in systemd), or run fewer things at once."),
    })
}
