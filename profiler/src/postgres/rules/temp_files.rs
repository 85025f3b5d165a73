//! Finds PostgreSQL's sorts and hashes that spill to temporary files.

use std::collections::BTreeSet;

use super::shared::{CLIENT, SERVER, is_under, roles, top_query, work};
use crate::{
    explain::{
        Facts, Found, Level, Piece, Rule, Time,
        facts::{asleep_ns, reaches, syscalls},
    },
    postgres::{
        phases::{HASHING, REREADING, SORTING},
        queries::Part,
        waits::waits,
    },
    words::{counted, duration},
};

pub const RULE: Rule = Rule {
    id: "pg-temp-files",
    title: "Queries spill to temporary files",
    level: Level::Work,
    is_fault: false,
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
    // Sorts and hashes that spill are slower throughout, so their statements' time is in question too.
    let spilling = facts.time().only(|piece| is_under(piece, &["IO:BufFile"]));
    let spills_much = |(_, own): &(_, Time)| {
        reaches(own.only(|piece| is_under(piece, &["IO:BufFile"])).ns(), 2, own.ns())
    };
    let statements: BTreeSet<_> = work(&facts.time())
        .by(|piece| Some(piece.statement))
        .into_iter()
        .filter(spills_much)
        .map(|it| it.0)
        .collect();
    let is_in_memory_work = |piece: &Piece| {
        [&SORTING, &HASHING, &REREADING].iter().any(|phase| piece.is_in_phase(phase))
    };
    let time = spilling.and(
        &work(&facts.time()).only(|it| is_in_memory_work(it) && statements.contains(&it.statement)),
    );
    let cost_ns = cost_ns.max(facts.cost_of(&time));
    // Most of what a hash that spills does extra is in no phase of its own.
    let time = time.and(
        &work(&facts.time()).only(|it| statements.is_empty() || statements.contains(&it.statement)),
    );
    // The time spent copying data to and from temporary files is also compared with CPU time alone,
    // so that a long unrelated wait cannot hide it.
    (reaches(copying_ns, 3, facts.cpu_ns) || reaches(copying_ns + waiting_ns, 3, facts.busy_ns))
        .then(|| Found {
            cost_ns,
            verdict: format!(
                "Work that does not fit in work_mem spills to temporary files, in {}.",
                facts.place(&time)
            ),
            evidence: format!(
                "{} reads and writes of temporary files a second, and {} removed.{hung}{}",
                facts.rate(spills.latency.count()),
                counted(removals.latency.count(), "file", "files"),
                top_query(
                    facts,
                    &[Part::TemporaryRead, Part::TemporaryWrite],
                    "calls on such files"
                )
            ),
            advice: format!("{first_step}log_temp_files names the queries and their sizes. Raise work_mem for those sessions or roles: \
             each sort of each connection and parallel worker can take that much, and a hash hash_mem_multiplier times it. Index builds and vacuums go by maintenance_work_mem."),
            ..Found::claiming(facts, &time)
        })
}
