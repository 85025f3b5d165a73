//! Page faults take much of the time.

use super::{Found, Rule, facts::*};
use crate::{
    model::{Section, collector},
    report::words::*,
};

pub const RULE: Rule = Rule {
    id: "fault-storm",
    title: "Page faults take a large share of the time",
    needs: &[collector::FAULTS],
    settings: &[
        "thp.enabled",
        "vm.nr_hugepages",
        "memory.swap",
        "postgres.huge_pages",
        "postgres.work_mem",
    ],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let [minor, major] = ["minor", "major"]
        .map(|kind| rows(&facts.all, |section, name| section == Section::Faults && name == kind));
    // Stalls have their own findings, which are the cause of the faults that they lie in.
    let [compaction_ns, reclaim_ns] =
        ["compaction", "reclaim"].map(|kind| facts.stalls(kind).time_ns());
    let stalled_ns = compaction_ns + reclaim_ns;
    let faults_ns = own_ns(&minor) + own_ns(&major);
    let cost_ns = faults_ns.saturating_sub(stalled_ns).min(if reaches(stalled_ns, 10, faults_ns) {
        compaction_ns.max(reclaim_ns) - 1
    } else {
        u64::MAX
    });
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
