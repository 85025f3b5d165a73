//! A server's wait events, I/O and queries.

use std::io::{self, Write};

use super::text::{self, duration, inert};
use crate::{
    model::{Group, Profile},
    report::{cost, postgres},
};

/// For each role that did anything. Nothing is written if there is no server.
pub fn write(out: &mut impl Write, profile: &Profile, top: usize) -> io::Result<()> {
    let groups = cost::by_name(profile);
    let mut waits = Vec::new();
    for (role, group) in
        groups.iter().filter_map(|(names, group)| Some((names.role_name()?, group)))
    {
        waits.extend(
            postgres::waits(&group.rows)
                .into_iter()
                .filter(|wait| !wait.idle)
                .map(|wait| (role, wait)),
        );
    }
    waits.sort_by_key(|(_, wait)| std::cmp::Reverse(wait.row.time_ns()));
    if !waits.is_empty() {
        writeln!(
            out,
            "\nWAIT EVENT                     ROLE                    CALLS    TOTAL      P99"
        )?;
    }
    for (role, postgres::Wait { name, row, .. }) in waits.iter().take(top) {
        let (count, p99) = (
            text::count(row.latency.count()),
            row.latency.percentile(990).map_or("-".to_owned(), duration),
        );
        writeln!(
            out,
            "{:<30} {:<19} {count:>9} {:>8} {p99:>8}",
            inert(name),
            inert(role),
            duration(row.time_ns())
        )?;
    }
    let mut server = Group::default();
    groups
        .iter()
        .filter(|(names, _)| names.role.is_some())
        .for_each(|(_, group)| server.add(group));
    let io = postgres::io(&server.rows);
    if !io.is_empty() {
        let kinds: Vec<_> = io
            .iter()
            .map(|(kind, amount)| format!("{kind} {}", duration(amount.total_ns)))
            .collect();
        writeln!(out, "\nI/O: {}", kinds.join(", "))?;
    }
    let queries = postgres::queries(&server.rows);
    if !queries.is_empty() {
        writeln!(
            out,
            "\nQUERY ID                TOTAL     USER     READS  READING  OTHER I/O    LOCKS"
        )?;
    }
    for query in queries.iter().take(top) {
        let [user, reading, io, locks] =
            ["user", "read", "other_io", "lock"].map(|part| duration(query.part(part).total_ns));
        let (total, reads) = (duration(query.total_ns), text::count(query.part("read").count));
        writeln!(
            out,
            "{:<20} {total:>8} {user:>8} {reads:>9} {reading:>8} {io:>10} {locks:>8}",
            inert(&query.id.to_string())
        )?;
    }
    Ok(())
}
