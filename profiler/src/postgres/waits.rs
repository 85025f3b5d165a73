//! Interprets PostgreSQL's wait events and query ids, for its diagnosis rules, tables and JSON fields.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap};

use super::families::{COLLECTOR, QUERIES, WAITS};
use crate::{
    model::{Label, Partial, Row, families::SYSCALLS},
    query::Query,
};

/// The syscalls that count as socket I/O. PostgreSQL reports no wait event while it makes them.
const SOCKET_CALLS: &[&str] = &["sendto", "recvfrom", "sendmsg", "recvmsg", "accept"];

/// Narrows a selection of a profile's threads to the processes of PostgreSQL servers.
pub fn server_processes<'a>(threads: &Query<'a>) -> Query<'a> {
    threads.owned_by(|names| names.has_role_from(COLLECTOR))
}

/// Narrows a selection of a profile's threads to the PostgreSQL processes that have one of these roles.
pub fn in_roles<'a>(threads: &Query<'a>, roles: &[&str]) -> Query<'a> {
    server_processes(threads)
        .owned_by(|names| names.role_name().is_some_and(|role| roles.contains(&role)))
}

/// Whether a PostgreSQL wait event's name starts with `prefix`. Case is ignored, because version 17
/// changed the case of many names, such as `WALSync` to `WalSync`.
pub fn starts_with(name: &str, prefix: &str) -> bool {
    name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// The summed counts and times of the PostgreSQL wait events whose names have one of these prefixes.
pub fn waits(threads: &Query, prefixes: &[&str]) -> Row {
    let has_prefix = |name: &str| prefixes.iter().any(|prefix| starts_with(name, prefix));
    threads.list(&WAITS).matching(|key| has_prefix(key.label.name())).total()
}

/// Whether a PostgreSQL wait event means waiting for a client or for work, or sleeping on purpose.
fn is_idle(wait: &str) -> bool {
    ["Client:", "Activity:", "Extension:"].iter().any(|class| wait.starts_with(class))
        || (wait.starts_with("Timeout:")
            && !["Timeout:SpinDelay", "Timeout:RegisterSyncRequest"].contains(&wait))
}

pub fn is_lock(wait: &str) -> bool {
    ["LWLock:", "Lock:", "BufferPin:"].iter().any(|class| wait.starts_with(class))
}

/// The kind of file that a PostgreSQL wait event reads or writes, or `None` if the event is not I/O.
fn io_kind(wait: &str) -> Option<&'static str> {
    let event = wait.strip_prefix("IO:")?;
    let kinds = [
        ("wal", "wal"),
        ("datafile", "data"),
        ("aio", "data"),
        ("slru", "data"),
        ("buffile", "temp"),
    ];
    Some(kinds.iter().find(|(prefix, _)| starts_with(event, prefix)).map_or("other", |kind| kind.1))
}

/// The count and time of I/O for each kind: `wal`, `data`, `temp`, `socket` and `other`.
pub fn io(threads: &Query) -> BTreeMap<&'static str, Partial> {
    let (waits, sockets) = (threads.list(&WAITS), threads.list(&SYSCALLS).named(SOCKET_CALLS));
    let files = waits.rows().filter_map(|(key, row)| Some((io_kind(key.label.name())?, row)));
    let mut sums: BTreeMap<_, Partial> = BTreeMap::new();
    for (kind, row) in files.chain(sockets.rows().map(|(_, row)| ("socket", row))) {
        sums.entry(kind).or_default().add(row.latency.count(), row.time_ns());
    }
    sums
}

/// The syscalls that were made under one PostgreSQL wait event.
pub struct Wait<'a> {
    pub name: &'a str,
    pub is_idle: bool,
    pub row: Cow<'a, Row>,
}

impl Wait<'_> {
    /// The time in the wait event, including waits that crossed the start or the end of the capture.
    pub fn total_ns(&self) -> u64 {
        self.row.latency.total_ns + self.row.unfinished.time_ns
    }
}

/// The PostgreSQL wait events of some threads, with the longest first and the idle ones after all others.
pub fn ranked_waits<'a>(threads: &Query<'a>) -> Vec<Wait<'a>> {
    let rows = threads.list(&WAITS).by_key().into_iter().map(|(key, row)| (key.label.name(), row));
    let mut waits: Vec<_> =
        rows.map(|(name, row)| Wait { name, is_idle: is_idle(name), row }).collect();
    waits.sort_by_key(|wait| wait.is_idle);
    waits
}

/// Each PostgreSQL query's id and times, with the longest first. A query's time is split into
/// `user`, `read`, `other_io`, `lock` and `other`.
pub fn ranked_queries<'a>(threads: &Query<'a>) -> Vec<(&'a Label, Cow<'a, Row>)> {
    let mut queries: Vec<_> =
        threads.list(&QUERIES).by_key().into_iter().map(|(key, row)| (&key.label, row)).collect();
    queries.sort_by_key(|(_, row)| Reverse(row.latency.total_ns));
    queries
}
