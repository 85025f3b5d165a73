//! Finds PostgreSQL's sorts and hashes that spill to temporary files.

use super::shared::{CLIENT, SERVER, roles, top_query};
use crate::{
    explain::{
        Facts, Found, Rule,
        facts::{asleep_ns, reaches, syscalls},
    },
    postgres::{queries::Part, waits::waits},
    words::{counted, duration},
};

pub const RULE: Rule = Rule {
    id: "pg-temp-files",
    title: "Queries spill to temporary files",
    needs: &[SERVER],
    settings: &[
        "postgres.work_mem",
        "postgres.hash_mem_multiplier",
        "postgres.maintenance_work_mem",
        "postgres.max_connections",
    ],
    explained_by: &[],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let backends = roles(facts, &[CLIENT, "parallel worker"]);
    let (spills, removals) =
        (waits(&backends, &["IO:BufFile"]), syscalls(&backends, &["unlink", "unlinkat"]));
    let (copying_ns, waiting_ns) = (facts.with_entry(&spills), asleep_ns(&spills));
    let spilling_ns = facts.with_queueing(copying_ns) + waiting_ns;
    // Dropping a table also removes files, so the time in `unlink` may at most double the estimated
    // cost of spilling to temporary files.
    let cost_ns = spilling_ns
        + (facts.with_queueing(removals.on_cpu_ns()) + removals.blocked_ns).min(spilling_ns);
    let (hung, first_step) = match spills.unfinished.time_ns {
        ns if ns > spills.latency.total_ns => (
            format!(" Those that outlast the capture took {}.", duration(ns)),
            "First check the disk that holds the temporary files: calls to it hang. ",
        ),
        _ => (String::new(), ""),
    };
    // The time spent copying data to and from temporary files is also compared with CPU time alone,
    // so that a long unrelated wait cannot hide it.
    (reaches(copying_ns, 3, facts.cpu_ns) || reaches(copying_ns + waiting_ns, 3, facts.busy_ns)).then(|| Found {
        cost_ns,
        evidence: format!(
            "{} reads and writes of temporary files a second, and {} removed.{hung}{}",
            facts.rate(spills.latency.count()),
            counted(removals.latency.count(), "file", "files"),
            top_query(facts, &[Part::TemporaryRead, Part::TemporaryWrite], "calls on such files")
        ),
        advice: format!(
            "{first_step}log_temp_files names the queries and their sizes. Raise work_mem for those sessions or roles: \
             each sort and hash of each connection can take that much. Index builds and vacuums go by maintenance_work_mem."
        ),
    })
}
