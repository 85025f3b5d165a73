//! Interprets PostgreSQL's wait events, for its diagnosis rules, tables and JSON fields.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap};

use super::{
    events::{File, Meaning},
    families::{COLLECTOR, WAITS},
};
use crate::{
    model::{Partial, Row, families::SYSCALLS},
    query::Query,
};

/// The syscalls that count as socket I/O. PostgreSQL reports no wait event while it makes them.
const SOCKET_CALLS: &[&str] = &["sendto", "recvfrom", "sendmsg", "recvmsg", "accept", "accept4"];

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

/// The kind of file that a PostgreSQL wait event reads or writes, or `None` if the event is not I/O.
fn io_kind(event: &str) -> Option<&'static str> {
    let Meaning::Io(file, _) = Meaning::of(event) else { return None };
    Some(match file {
        File::Relation | File::Slru => "data",
        File::Wal => "wal",
        File::Temporary => "temp",
        File::Other => "other",
    })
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

/// The syscalls that the PostgreSQL processes of one role made under one wait event.
pub struct Wait<'a> {
    pub name: &'a str,
    pub role: String,
    pub meaning: Meaning,
    pub row: Cow<'a, Row>,
}

impl Wait<'_> {
    pub fn is_idle(&self) -> bool {
        self.meaning.is_idle(Some(&self.role))
    }

    /// The time in the wait event, including waits that crossed the start or the end of the capture.
    pub fn total_ns(&self) -> u64 {
        self.row.latency.total_ns + self.row.unfinished.time_ns
    }
}

/// The PostgreSQL wait events of some threads for each role, with the longest first and the idle ones after
/// all others.
pub fn ranked_waits<'a>(threads: &Query<'a>) -> Vec<Wait<'a>> {
    let mut waits = Vec::new();
    for (names, processes) in threads.list(&WAITS).by_name() {
        for (key, row) in processes.by_key() {
            let (name, role) = (key.label.name(), names.role_name().unwrap_or_default().to_owned());
            waits.push(Wait { name, role, meaning: Meaning::of(name), row });
        }
    }
    waits.sort_by_cached_key(|wait| (wait.is_idle(), Reverse(wait.row.time_ns())));
    waits
}
