//! Sorts and hashes spill to files.

use super::{Found, Rule, facts::*};
use crate::{model::collector, report::words::*};

pub const RULE: Rule = Rule {
    id: "pg-temp-files",
    title: "Queries spill to temporary files",
    needs: &[collector::POSTGRES],
    settings: &[
        "postgres.work_mem",
        "postgres.hash_mem_multiplier",
        "postgres.maintenance_work_mem",
        "postgres.max_connections",
    ],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let backends = facts.roles(&[CLIENT, "parallel worker"]);
    let (spills, removals) = (waits(&backends, &["IO:BufFile"]), syscalls(&backends, &["unlink"]));
    let (copying_ns, waiting_ns) = (facts.with_entry(&spills), asleep_ns(&spills));
    let spilling_ns = facts.with_queueing(copying_ns) + waiting_ns;
    // The removals can also be those of dropped tables, so they at most double the cost.
    let cost_ns = spilling_ns
        + (facts.with_queueing(removals.on_cpu_ns()) + removals.blocked_ns).min(spilling_ns);
    let (hung, first_step) = match spills.unfinished.time_ns {
        ns if ns > spills.latency.total_ns => (
            format!(" Those that outlast the capture took {}.", duration(ns)),
            "First check the disk that holds the temporary files: calls to it hang. ",
        ),
        _ => (String::new(), ""),
    };
    // Against the CPU time too, so that a wait for something else does not hide the copying.
    (reaches(copying_ns, 3, facts.cpu_ns) || reaches(copying_ns + waiting_ns, 3, facts.busy_ns)).then(|| Found {
        cost_ns,
        evidence: format!(
            "{} reads and writes of temporary files a second, and {} removed.{hung}{}",
            facts.rate(spills.latency.count()),
            counted(removals.latency.count(), "file", "files"),
            facts.top_query("other_io", "writing")
        ),
        advice: format!(
            "{first_step}log_temp_files names the queries and their sizes. Raise work_mem for those sessions or roles: \
             each sort and hash of each connection can take that much. Index builds and vacuums go by maintenance_work_mem."
        ),
    })
}
