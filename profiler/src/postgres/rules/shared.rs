//! The names and sums that several of the diagnosis rules for PostgreSQL use.

use crate::{
    explain::{Facts, Need},
    postgres::{families::COLLECTOR, waits},
    query::Query,
    words,
};

/// The role of a PostgreSQL process that serves a client's connection.
pub const CLIENT: &str = "client backend";

/// What every diagnosis rule for PostgreSQL needs in order to run: a server whose memory could be read.
pub const SERVER: Need = Need::Collector {
    name: COLLECTOR,
    reason: "no PostgreSQL server that can be read is among the targets",
};

/// Selects the PostgreSQL processes that have one of these roles (backend types).
pub fn roles<'a>(facts: &Facts<'a>, roles: &[&str]) -> Query<'a> {
    waits::in_roles(&facts.threads, roles)
}

/// The time that backends waited for a lock while another process flushed WAL.
pub fn flush_queue_ns(facts: &Facts) -> u64 {
    facts.locks.iter().filter(|lock| lock.is_part_of_commit).map(|lock| lock.blocked_ns).sum()
}

/// A sentence, with a leading space, that names the PostgreSQL query with the most time of the kind
/// `part`, such as `read`. `activity` describes that kind to the user, as in "reading". The result
/// is empty if no query has such time.
pub fn top_query(facts: &Facts, part: &str, activity: &str) -> String {
    let queries = waits::ranked_queries(&facts.threads);
    let times = || queries.iter().map(|(id, row)| (id, row.part(part).time_ns));
    match times().max_by_key(|(_, ns)| *ns) {
        Some((id, ns @ 1..)) => {
            let share = words::percent(ns, times().map(|(_, ns)| ns).sum());
            format!(" Query {id} does {share} of the {activity}.")
        }
        _ => String::new(),
    }
}
