//! Finds threads that stall while the kernel compacts memory to make room for huge pages.

use crate::{
    explain::{Facts, Found, Need, Rule, facts::reaches},
    model::collector,
    words::{counted, duration},
};

pub const RULE: Rule = Rule {
    id: "compaction-stalls",
    title: "Threads stall to compact memory",
    needs: &[Need::collector(collector::STALLS), Need::part(collector::COMPACTION)],
    settings: &["thp.enabled", "thp.defrag", "vm.nr_hugepages"],
    explained_by: &[],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let stalls = facts.stalls("compaction");
    reaches(stalls.time_ns(), 5, facts.busy_ns).then(|| Found {
        cost_ns: stalls.time_ns(),
        evidence: format!(
            "{}, the longest of {}: memory is too fragmented for the large pages that are asked for.",
            counted(stalls.latency.count(), "stall", "stalls"),
            duration(stalls.latency.max_ns)
        ),
        advice: "Set /sys/kernel/mm/transparent_hugepage/defrag to defer, so that no thread waits for a huge page, \
                 or enabled to madvise or never."
            .to_owned(),
    })
}
