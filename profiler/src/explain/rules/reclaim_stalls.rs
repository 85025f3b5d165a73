//! Finds threads that stall because they must free memory before they can allocate any.

use crate::{
    explain::{Facts, Found, Level, Need, Rule, Time, facts::reaches},
    model::{collector, setting},
    words::{bytes, duration},
};

pub const RULE: Rule = Rule {
    id: "reclaim-stalls",
    title: "Threads stall to reclaim memory",
    level: Level::Cause,
    is_fault: true,
    needs: &[Need::collector(collector::STALLS), Need::part(collector::DIRECT_RECLAIM)],
    settings: &[
        "cgroup.memory.",
        "memory.total",
        "vm.swappiness",
        "vm.watermark_scale_factor",
        "vm.zone_reclaim_mode",
    ],
    explained_by: &[],
    check,
};

/// The time that stalls of this length explain. They happen in page faults and in reads and writes of files, whose
/// pages they also evict.
pub fn stalled_time<'a>(facts: &'a Facts, stalled_ns: u64) -> Time<'a> {
    let time = facts.time().only(|piece| {
        piece.is_fault()
            || piece.waits_for_disk()
            || piece.syscall.is_some_and(|name| name.contains("read") || name.contains("write"))
    });
    let is_major = reaches(stalled_ns, 10, time.ns());
    time.only(|_| is_major)
}

fn check(facts: &Facts) -> Option<Found> {
    let (mut stalls, by_node) = (facts.stalls("reclaim"), facts.stalls(collector::NODE_RECLAIM));
    let is_mostly_by_node = by_node.time_ns() > stalls.time_ns();
    let by_limit_ns = stalls.part("cgroup").time_ns;
    let is_by_limit = !is_mostly_by_node && by_limit_ns > stalls.latency.total_ns / 2;
    let (cause, advice) = match is_by_limit {
        _ if is_mostly_by_node => (
            "vm.zone_reclaim_mode makes threads drop cached pages rather than use another NUMA node's memory",
            "Set vm.zone_reclaim_mode to 0.",
        ),
        true => (
            "a cgroup is at its memory limit",
            match facts.setting(setting::MEMORY_LIMIT_V1) {
                Some(_) => {
                    "Raise memory.limit_in_bytes, after memory.memsw.limit_in_bytes if that is set: the page cache counts against them too."
                }
                None if facts.setting("cgroup.memory.max").is_some() => {
                    "Raise memory.max or memory.high: the page cache counts against them too."
                }
                None => {
                    "Raise its memory.max or memory.high, or its memory.limit_in_bytes under cgroup v1: the page cache counts against them too."
                }
            },
        ),
        false => (
            "the machine is short of free memory",
            "Lower the use of memory or add some. Raising vm.watermark_scale_factor makes kswapd start sooner.",
        ),
    };
    let limit = facts.memory_limit().filter(|_| is_by_limit);
    let limit = limit.map(|(size, file)| format!(" The targets' {file} is {}.", bytes(size)));
    stalls.add(&by_node);
    reaches(stalls.time_ns(), 5, facts.busy_ns).then(|| Found {
        cost_ns: stalls.time_ns(),
        verdict: format!("Threads stall to reclaim memory, because {cause}."),
        evidence: format!(
            "{} stalls a second, the longest of {}: {cause}.{}",
            facts.rate(stalls.latency.count()),
            duration(stalls.latency.max_ns),
            limit.unwrap_or_default()
        ),
        advice: advice.to_owned(),
        ..Found::claiming(facts, &stalled_time(facts, stalls.time_ns()))
    })
}
