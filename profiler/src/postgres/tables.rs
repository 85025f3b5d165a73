//! The tables of PostgreSQL's wait events, I/O and queries, which text and HTML reports show after
//! the breakdown of thread time.

use super::{
    families::BACKENDS,
    queries::{self, NO_ID, Times},
    waits::{self, Wait},
};
use crate::{
    document::{Block, Cell, Column, Table},
    model::{
        Label, collector,
        samples::{Audience, Statement},
    },
    query::{Query, cost::Costs},
    words,
};

const BAR_COLOUR: &str = "#7dafee";
/// The most characters of a query's text that are shown under its id.
const MAX_TEXT: usize = 76;

/// The tables for all PostgreSQL processes among `threads`, with at most `top` rows in each. There are
/// no tables if no server was traced.
pub fn all(threads: &Query, top: usize, audience: Audience) -> Vec<Block> {
    let server = waits::server_processes(threads);
    let sections = [
        Vec::from_iter(wait_events(&server, top)),
        Vec::from_iter(io(&server)),
        queries(&server, top, audience),
    ];
    let sections = sections.into_iter().filter(|blocks| !blocks.is_empty());
    sections.flat_map(|blocks| [Block::Space].into_iter().chain(blocks)).collect()
}

/// Builds the table of PostgreSQL's wait events for each process role, without the idle ones.
fn wait_events(server: &Query, top: usize) -> Option<Block> {
    let mut events = waits::ranked_waits(server);
    events.retain(|wait| !wait.is_idle());
    let mut table = Table::new([
        Column::text("WAIT EVENT", 29),
        Column::text("ROLE", 18),
        Column::number("CALLS", 9),
        Column::number("TOTAL", 7),
        Column::number("P99", 7),
        Column::bar(0),
    ]);
    let longest_ns = events.first().map_or(0, |wait| wait.row.time_ns());
    for Wait { name, role, row, .. } in events.into_iter().take(top) {
        table.push([
            name.into(),
            role.into(),
            Cell::Count(row.latency.count() + row.unfinished.count + row.in_progress.count),
            Cell::Time(row.time_ns()),
            Cell::p99(server.profile, &row),
            Cell::bar(name, BAR_COLOUR, row.time_ns(), longest_ns),
        ]);
    }
    table.unless_empty()
}

fn io(server: &Query) -> Option<Block> {
    let kinds = waits::io(server).into_iter();
    let kinds: Vec<_> =
        kinds.map(|(kind, sum)| format!("{kind} {}", words::duration(sum.time_ns))).collect();
    (!kinds.is_empty()).then(|| Block::Line(format!("I/O: {}", kinds.join(", "))))
}

/// Builds the table of PostgreSQL's queries, whose rows add up to the backends' time that was not idle.
fn queries(server: &Query, top: usize, audience: Audience) -> Vec<Block> {
    if !server.context().has(collector::TIME) {
        return Vec::new();
    }
    let ranked = queries::ranked(server);
    let mut table = Table::new([
        Column::text("QUERY ID", 20),
        Column::number("TOTAL", 7),
        Column::number("USER", 7),
        Column::number("READS", 7),
        Column::number("READING", 7),
        Column::number("OTHER I/O", 9),
        Column::number("LOCKS", 7),
        Column::number("OTHER", 7),
    ]);
    let (shown, rest) = ranked.split_at(top.min(ranked.len()));
    let mut rows: Vec<_> =
        shown.iter().map(|(id, times)| (queries::title(id), times.clone())).collect();
    let sum = |queries: &[(Label, Times)]| queries.iter().map(|(_, times)| times).sum();
    rows.extend(
        (!rest.is_empty())
            .then(|| (format!("({} more)", words::count(rest.len() as u64)), sum(rest))),
    );
    rows.extend((rows.len() > 1).then(|| ("(all)".to_owned(), sum(&ranked))));
    let mut texts = shown.iter().map(|(id, _)| match *id {
        Label::Id(id) => server.profile.samples.text(Statement::Id(id), audience),
        _ => None,
    });
    for (title, times) in rows {
        let parts = times.shown();
        let part = |name| parts.get(name).copied().unwrap_or_default();
        let [user, reading, io, locks, other] = ["user", "read", "other_io", "lock", "other"]
            .map(|name| Cell::Time(part(name).time_ns));
        let (total, reads) = (Cell::Time(times.total_ns()), Cell::Count(part("read").count));
        let row = table.push([title.into(), total, user, reads, reading, io, locks, other]);
        row.notes.extend(texts.next().flatten().map(|text| words::excerpt(text, MAX_TEXT)));
    }
    let remarks = query_remarks(server, ranked.first().map(|(id, _)| id));
    table.unless_empty().into_iter().chain(remarks.map(Block::Aside)).collect()
}

/// Says what the table of queries leaves out, and explains the time with no id if that is the `longest` row.
fn query_remarks(server: &Query, longest: Option<&Label>) -> impl Iterator<Item = String> {
    let backends = waits::in_roles(server, &BACKENDS);
    let open_ns = Costs::of(&backends).in_progress_ns(server.profile.duration_ns);
    let in_progress = (open_ns != 0).then(|| {
        format!(
            "Another {} is in waits that outlast this interval. They count in the interval in which they end.",
            words::duration(open_ns)
        )
    });
    let [is_calls_only, _] = queries::charged_with(server);
    let calls_only = is_calls_only.then(|| {
        "This recording has queries' time in the run queue, faults and interrupts under [no query id].".to_owned()
    });
    let no_id = (longest == Some(&NO_ID)).then(|| {
        "A query has no id until it has had a CPU, been parsed and locked its tables, nor if compute_query_id is off."
            .to_owned()
    });
    in_progress.into_iter().chain(calls_only.or(no_id))
}
