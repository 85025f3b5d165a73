//! The target's cgroup uses up its quota of CPU time.

use super::{Found, Rule, facts::*};
use crate::{
    model::{Activity, counter},
    report::words::*,
};

pub const RULE: Rule = Rule {
    id: "cpu-throttled",
    title: "A cgroup's CPU quota holds the targets back",
    needs: &[],
    settings: &["cgroup.cpu.max"],
    check,
};

pub fn check(facts: &Facts) -> Option<Found> {
    let read = |name| facts.profile.counters.get(name).copied().unwrap_or(0);
    let [periods, throttled, throttled_ns] =
        [counter::PERIODS, counter::THROTTLED_PERIODS, counter::THROTTLED_NS].map(read);
    // A throttled thread is runnable. The kernel counts each CPU once, however many threads wait on it.
    let waited_ns = facts.all.time[Activity::RunQueue];
    let cost_ns =
        if reaches(throttled, 50, periods) { waited_ns } else { waited_ns.min(throttled_ns) };
    reaches(cost_ns, 10, facts.busy_ns).then(|| Found {
        cost_ns,
        evidence: format!("The quota ran out in {} of {} periods, and stopped CPUs for {}.", count(throttled), count(periods), duration(throttled_ns)),
        advice: "Raise cpu.max (a container's CPU limit, or CPUQuota in systemd), or run fewer things at once.".to_owned(),
    })
}
