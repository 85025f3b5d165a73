//! Finds programs that spend much of their time in page faults.

use super::{compaction_stalls, reclaim_stalls};
use crate::{
    explain::{
        Cause, Facts, Found, Need, Rule,
        facts::{mean_ns, own_ns, reaches},
    },
    model::{Row, collector, families},
    words::{count, duration},
};

pub const RULE: Rule = Rule {
    id: "fault-storm",
    title: "Page faults take a large share of the time",
    needs: &[Need::collector(collector::FAULTS)],
    settings: &["thp.enabled", "vm.nr_hugepages", "memory.swap"],
    explained_by: &[
        Cause { id: compaction_stalls::RULE.id, applies: are_faults_stalled },
        Cause { id: reclaim_stalls::RULE.id, applies: are_faults_stalled },
    ],
    check,
};

fn faults(facts: &Facts) -> [Row; 2] {
    ["minor", "major"].map(|kind| facts.threads.list(&families::FAULTS).named(&[kind]).total())
}

fn stalled_ns(facts: &Facts) -> u64 {
    ["compaction", "reclaim", collector::NODE_RECLAIM]
        .map(|name| facts.stalls(name).time_ns())
        .iter()
        .sum()
}

/// Whether so much page fault time is in memory stalls that a shortage of memory is the real problem.
fn are_faults_stalled(facts: &Facts) -> bool {
    reaches(stalled_ns(facts), 10, faults(facts).iter().map(own_ns).sum())
}

fn check(facts: &Facts) -> Option<Found> {
    let [minor, major] = faults(facts);
    // The memory stalls inside the page faults are reported as separate problems.
    let cost_ns = (own_ns(&minor) + own_ns(&major)).saturating_sub(stalled_ns(facts));
    let advice = match own_ns(&major) > own_ns(&minor) {
        true => {
            "Pages come from disk: look for swapping, or for mapped files that no longer fit in memory."
        }
        false => {
            "Memory is mapped afresh and given back again and again. `profiler flame` shows where. Keep processes and \
             buffers alive, raise glibc's MALLOC_TRIM_THRESHOLD_ and MALLOC_MMAP_THRESHOLD_, or use huge pages."
        }
    };
    reaches(cost_ns, 20, facts.busy_ns).then(|| Found {
        cost_ns,
        evidence: format!(
            "{} minor faults a second at {} each, and {} major ones in all.",
            facts.rate(minor.latency.count()),
            duration(mean_ns(&minor)),
            count(major.latency.count())
        ),
        advice: advice.to_owned(),
    })
}
