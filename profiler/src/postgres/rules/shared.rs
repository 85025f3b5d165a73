//! The names and sums that several of the diagnosis rules for PostgreSQL use.

use crate::{
    explain::{Facts, Need},
    model::Label,
    postgres::{
        families::COLLECTOR,
        queries::{self, NO_ID, Part},
        waits,
    },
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

/// A sentence, with a leading space, that names the PostgreSQL query with the most calls in these categories
/// of time. `calls` describes them to the user, as in "reads of data files". The result is empty if no query
/// with an id made such calls.
pub fn top_query(facts: &Facts, parts: &[Part], calls: &str) -> String {
    let queries = queries::ranked(&facts.threads);
    let sums = || queries.iter().map(|(id, times)| (id, times.sum(parts)));
    let top = sums().filter(|(id, sum)| ![NO_ID, Label::OTHER].contains(id) && sum.count != 0);
    let Some((id, top)) = top.max_by_key(|(_, sum)| sum.count) else { return String::new() };
    format!(
        " Query {id} makes {} of the backends' {calls}, and takes {} of the time in them.",
        words::percent(top.count, sums().map(|(_, sum)| sum.count).sum()),
        words::percent(top.time_ns, sums().map(|(_, sum)| sum.time_ns).sum())
    )
}
