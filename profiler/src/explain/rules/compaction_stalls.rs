//! Finds threads that stall while the kernel compacts memory to make room for huge pages.

use super::reclaim_stalls;
use crate::{
    explain::{Facts, Found, Level, Need, Rule, facts::reaches},
    model::{Value, collector},
    words::{counted, duration},
};

pub const RULE: Rule = Rule {
    id: "compaction-stalls",
    title: "Threads stall to compact memory",
    level: Level::Cause,
    is_fault: true,
    needs: &[Need::collector(collector::STALLS), Need::part(collector::COMPACTION)],
    settings: &["thp.enabled", "thp.defrag", "vm.nr_hugepages"],
    explained_by: &[],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let stalls = facts.stalls("compaction");
    let mode = |name| facts.setting(name).and_then(Value::text);
    let is_for_thp = mode("thp.enabled") != Some("never")
        && !matches!(mode("thp.defrag"), Some("defer" | "never"));
    let advice = match mode("thp.defrag") {
        _ if !is_for_thp => {
            "Transparent huge pages are set not to stall, so something else asks for contiguous memory. `profiler flame` shows what."
        }
        Some("madvise" | "defer+madvise") => {
            "In this mode only memory that a program marks with MADV_HUGEPAGE stalls, so enabled=madvise would not help. Set defrag \
             to defer, so that no thread waits for a huge page. Programs then get fewer of them."
        }
        _ => {
            "Set transparent huge pages' defrag to defer, so that no thread waits for one. Programs then get fewer of them. With \
             enabled=madvise, only programs that ask for huge pages get any."
        }
    };
    reaches(stalls.time_ns(), 5, facts.busy_ns).then(|| Found {
        cost_ns: stalls.time_ns(),
        evidence: format!(
            "{}, the longest of {}: memory is too fragmented for the large pages that are asked for.",
            counted(stalls.latency.count(), "stall", "stalls"),
            duration(stalls.latency.max_ns)
        ),
        advice: advice.to_owned(),
        commands: Vec::from_iter(
            is_for_thp
                .then(|| "echo defer > /sys/kernel/mm/transparent_hugepage/defrag".to_owned()),
        ),
        ..Found::claiming(facts, &reclaim_stalls::stalled_time(facts, stalls.time_ns()))
    })
}
