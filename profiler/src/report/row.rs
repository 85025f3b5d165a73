//! Rows, and the order in which every view lists them.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::{Serialize, Serializer};

use crate::model::{self, Abi, Key, Section};

/// Picks the sections of one list.
pub type Filter = fn(Section) -> bool;

pub const SYSCALLS: Filter = |section| matches!(section, Section::Syscalls(_));

/// Those with the most time come first.
pub fn ranked_rows(rows: &model::Rows, filter: Filter) -> Vec<(&Key, &model::Row)> {
    let mut rows: Vec<_> =
        rows.iter().filter(|(operation, _)| filter(operation.section())).collect();
    rows.sort_by_key(|(_, row)| Reverse(row.time_ns()));
    rows
}

pub fn errno_name(errno: u16) -> String {
    match (errno, syscalls::Errno::new(errno.into()).name()) {
        (0, _) => model::OTHER.to_owned(),
        (_, Some(name)) => name.to_owned(),
        (_, None) => format!("errno_{errno}"),
    }
}

/// One list. Its rows are made as they are written, so that a large report is not held twice.
pub struct Rows<'a> {
    pub rows: &'a model::Rows,
    pub filter: Filter,
    /// Whether time off the CPU was followed.
    pub is_split: bool,
}

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rows = ranked_rows(self.rows, self.filter).into_iter();
        serializer.collect_seq(rows.map(|(operation, row)| Row::new(operation, row, self.is_split)))
    }
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a model::Label,
    #[serde(skip_serializing_if = "Option::is_none")]
    abi: Option<&'static str>,
    count: u64,
    errors: u64,
    total_ns: u64,
    p50_ns: Option<u64>,
    p90_ns: Option<u64>,
    p99_ns: Option<u64>,
    p999_ns: Option<u64>,
    max_ns: Option<u64>,
    unfinished: u64,
    unfinished_ns: u64,
    errnos: BTreeMap<String, u64>,
    restarts: u64,
    in_progress: u64,
    in_progress_ns: u64,
    #[serde(flatten)]
    split: Option<Split>,
    #[serde(flatten)]
    futex: Option<Futex<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    parts: BTreeMap<&'a str, Part>,
}

#[derive(Serialize)]
struct Split {
    on_cpu_ns: u64,
    blocked_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    uninterruptible_ns: Option<u64>,
    runqueue_ns: u64,
}

#[derive(Serialize)]
struct Futex<'a> {
    timeouts: u64,
    waker: Option<Waker<'a>>,
}

#[derive(Serialize)]
struct Waker<'a> {
    tid: u32,
    name: Option<&'a str>,
}

#[derive(Serialize)]
struct Part {
    count: u64,
    total_ns: u64,
}

impl<'a> Row<'a> {
    fn new(operation: &'a Key, row: &'a model::Row, is_split: bool) -> Self {
        Self {
            name: &operation.label,
            abi: match operation.section() {
                Section::Syscalls(Abi::Native) => Some("native"),
                Section::Syscalls(Abi::Compat) => Some("compat"),
                _ => None,
            },
            count: row.latency.count(),
            errors: row.errors.values().sum(),
            total_ns: row.latency.total_ns,
            p50_ns: row.latency.percentile(500),
            p90_ns: row.latency.percentile(900),
            p99_ns: row.latency.percentile(990),
            p999_ns: row.latency.percentile(999),
            max_ns: row.latency.percentile(1000),
            unfinished: row.unfinished.count,
            unfinished_ns: row.unfinished.time_ns,
            errnos: row.errors.iter().map(|(&errno, &count)| (errno_name(errno), count)).collect(),
            restarts: row.restarts,
            in_progress: row.in_progress.count,
            in_progress_ns: row.in_progress.time_ns,
            split: is_split.then(|| Split {
                on_cpu_ns: row.on_cpu_ns(),
                blocked_ns: row.blocked_ns,
                uninterruptible_ns: SYSCALLS(operation.section()).then_some(row.uninterruptible_ns),
                runqueue_ns: row.runqueue_ns,
            }),
            futex: (operation.section() == Section::Futexes).then(|| Futex {
                timeouts: row.timeouts(),
                waker: row.main_waker().map(|(tid, name)| Waker {
                    tid,
                    name: Some(name).filter(|name| !name.is_empty()),
                }),
            }),
            parts: row
                .parts
                .iter()
                .map(|(name, part)| (&**name, Part { count: part.count, total_ns: part.time_ns }))
                .collect(),
        }
    }
}
