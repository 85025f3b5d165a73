//! The tables of PostgreSQL's wait events, I/O and queries, which text and HTML reports show after
//! the breakdown of thread time.

use std::cmp::Reverse;

use super::waits::{self, Wait};
use crate::{
    document::{Block, Cell, Column, Table},
    query::Query,
    words,
};

const BAR_COLOUR: &str = "#7dafee";

/// The tables for all PostgreSQL processes among `threads`, with at most `top` rows in each. There are
/// no tables if no server was traced.
pub fn all(threads: &Query, top: usize) -> Vec<Block> {
    let server = waits::server_processes(threads);
    let blocks = [wait_events(&server, top), io(&server), queries(&server, top)];
    blocks.into_iter().flatten().flat_map(|block| [Block::Space, block]).collect()
}

/// Builds the table of PostgreSQL's wait events for each process role, without the idle ones.
fn wait_events(server: &Query, top: usize) -> Option<Block> {
    let mut events = Vec::new();
    for (names, processes) in server.by_name() {
        let role = names.role_name().unwrap_or_default();
        let busy = waits::ranked_waits(&processes).into_iter().filter(|wait| !wait.is_idle);
        events.extend(busy.map(|wait| (role.to_owned(), wait)));
    }
    events.sort_by_key(|(_, wait)| Reverse(wait.row.time_ns()));
    let mut table = Table::new([
        Column::text("WAIT EVENT", 29),
        Column::text("ROLE", 18),
        Column::number("CALLS", 9),
        Column::number("TOTAL", 7),
        Column::number("P99", 7),
        Column::bar(0),
    ]);
    let longest_ns = events.first().map_or(0, |(_, wait)| wait.row.time_ns());
    for (role, Wait { name, row, .. }) in events.into_iter().take(top) {
        let p99 = row.latency.percentile(990).map_or(Cell::Missing, Cell::Time);
        table.push([
            name.into(),
            role.into(),
            Cell::Count(row.latency.count()),
            Cell::Time(row.time_ns()),
            p99,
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

fn queries(server: &Query, top: usize) -> Option<Block> {
    let mut table = Table::new([
        Column::text("QUERY ID", 20),
        Column::number("TOTAL", 7),
        Column::number("USER", 7),
        Column::number("READS", 8),
        Column::number("READING", 7),
        Column::number("OTHER I/O", 9),
        Column::number("LOCKS", 7),
    ]);
    for (id, row) in waits::ranked_queries(server).into_iter().take(top) {
        let [user, reading, io, locks] =
            ["user", "read", "other_io", "lock"].map(|part| Cell::Time(row.part(part).time_ns));
        let (total, reads) =
            (Cell::Time(row.latency.total_ns), Cell::Count(row.part("read").count));
        table.push([id.to_string().into(), total, user, reads, reading, io, locks]);
    }
    table.unless_empty()
}
