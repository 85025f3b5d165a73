//! A server's time in its own terms: wait events, kinds of I/O, and queries.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::Filter;
use crate::model::{Partial, Row, Rows, Section};

pub const WAITS: Filter = |section| section == Section::Waits;
const SOCKET_CALLS: [&str; 5] = ["sendto", "recvfrom", "sendmsg", "recvmsg", "accept"];

/// A wait event's name, whose case and `WAL` or `Wal` changed in version 17.
pub fn starts_with(name: &str, start: &str) -> bool {
    name.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start))
}

/// Waiting for a client or for work, or sleeping on purpose.
pub fn is_idle(wait: &str) -> bool {
    ["Client:", "Activity:", "Extension:"].iter().any(|class| wait.starts_with(class))
        || (wait.starts_with("Timeout:")
            && !["Timeout:SpinDelay", "Timeout:RegisterSyncRequest"].contains(&wait))
}

pub fn is_lock(wait: &str) -> bool {
    ["LWLock:", "Lock:", "BufferPin:"].iter().any(|class| wait.starts_with(class))
}

/// What a wait event reads or writes.
pub fn io_kind(wait: &str) -> Option<&'static str> {
    let event = wait.strip_prefix("IO:")?;
    let kinds = [
        ("wal", "wal"),
        ("datafile", "data"),
        ("aio", "data"),
        ("slru", "data"),
        ("buffile", "temp"),
    ];
    Some(kinds.iter().find(|(start, _)| starts_with(event, start)).map_or("other", |kind| kind.1))
}

#[derive(Serialize)]
pub struct Amount {
    pub count: u64,
    pub total_ns: u64,
}

impl From<Partial> for Amount {
    fn from(partial: Partial) -> Self {
        Self { count: partial.count, total_ns: partial.time_ns }
    }
}

/// By kind: `wal`, `data`, `temp`, `socket` and `other`.
pub fn io(rows: &Rows) -> BTreeMap<&'static str, Amount> {
    let mut sums: BTreeMap<_, Partial> = BTreeMap::new();
    for (operation, row) in rows.iter() {
        let kind = match operation.section() {
            Section::Waits => io_kind(operation.label.name()),
            Section::Syscalls(_) => {
                SOCKET_CALLS.contains(&operation.label.name()).then_some("socket")
            }
            _ => None,
        };
        kind.into_iter()
            .for_each(|kind| sums.entry(kind).or_default().add(row.latency.count(), row.time_ns()));
    }
    sums.into_iter().map(|(kind, sum)| (kind, sum.into())).collect()
}

/// Its total takes in the waits that cross an edge of the capture.
#[derive(Serialize)]
pub struct Wait<'a> {
    pub name: &'a str,
    pub idle: bool,
    pub total_ns: u64,
    /// Of the syscalls that finished.
    count: u64,
    p50_ns: Option<u64>,
    p99_ns: Option<u64>,
    #[serde(skip)]
    pub row: &'a Row,
}

/// The longest first, and the idle ones after all others.
pub fn waits(rows: &Rows) -> Vec<Wait<'_>> {
    let mut waits: Vec<_> = super::ranked_rows(rows, WAITS)
        .into_iter()
        .map(|(operation, row)| Wait {
            name: operation.label.name(),
            idle: is_idle(operation.label.name()),
            total_ns: row.latency.total_ns + row.unfinished.time_ns,
            count: row.latency.count(),
            p50_ns: row.latency.percentile(500),
            p99_ns: row.latency.percentile(990),
            row,
        })
        .collect();
    waits.sort_by_key(|wait| wait.idle);
    waits
}

#[derive(Serialize)]
pub struct Query<'a> {
    /// Signed, as in `pg_stat_statements`; and text, because not every reader of JSON has 64 bits.
    pub id: &'a crate::model::Label,
    pub total_ns: u64,
    /// `user`, `read`, `other_io`, `lock` and `other`.
    pub parts: BTreeMap<&'a str, Amount>,
}

impl Query<'_> {
    pub fn part(&self, name: &str) -> &Amount {
        self.parts.get(name).unwrap_or(&Amount { count: 0, total_ns: 0 })
    }
}

/// The longest first.
pub fn queries(rows: &Rows) -> Vec<Query<'_>> {
    let rows = rows.iter().filter(|(operation, _)| operation.section() == Section::Queries);
    let mut queries: Vec<_> = rows
        .map(|(operation, row)| Query {
            id: &operation.label,
            total_ns: row.latency.total_ns,
            parts: row.parts.iter().map(|(name, &part)| (&**name, part.into())).collect(),
        })
        .collect();
    queries.sort_by_key(|query| Reverse(query.total_ns));
    queries
}
