//! One entry of the report's `processes`, and the order in which every view lists them.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::{Serialize, Serializer};

use crate::profile::{self, Abi, Group, GroupId, Operation, Profile, Section};

#[derive(Serialize)]
pub struct Process<'a> {
    pub pid: Option<u32>,
    started_ns: Option<u64>,
    pub name: &'a str,
    #[serde(flatten)]
    pub thread: Option<Thread<'a>>,
    #[serde(rename = "syscalls", serialize_with = "syscall_rows")]
    pub group: &'a Group,
}

#[derive(Serialize)]
pub struct Thread<'a> {
    pub tid: Option<u32>,
    pub thread_name: &'a str,
}

impl<'a> Process<'a> {
    /// Those with the most time come first.
    pub fn ranked(profile: &'a Profile) -> Vec<Self> {
        let mut processes: Vec<_> =
            profile.groups.iter().map(|(id, group)| Self::new(id, group)).collect();
        processes.sort_by_cached_key(|process| Reverse(process.time_ns()));
        processes
    }

    fn new(id: &GroupId, group: &'a Group) -> Self {
        let (process, thread) = match *id {
            GroupId::Process(process) => (Some(process), None),
            GroupId::Thread { process, thread } => (Some(process), Some(thread)),
            GroupId::Name(_) | GroupId::Other => (None, None),
        };
        let thread_name = group.names.thread.as_deref().unwrap_or_default();
        Self {
            pid: process.and_then(|process| process.id),
            started_ns: process.map(|process| process.started_ns),
            name: &group.names.process,
            thread: thread.map(|thread| Thread { tid: thread.id, thread_name }),
            group,
        }
    }

    pub fn count(&self) -> u64 {
        self.group.rows.values().map(|row| row.latency.count()).sum()
    }

    pub fn time_ns(&self) -> u64 {
        self.group.rows.values().fold(0, |sum, row| sum.saturating_add(row.time_ns()))
    }
}

/// Those with the most time come first.
pub fn ranked_rows(group: &Group) -> Vec<(&Operation, &profile::Row)> {
    let mut rows: Vec<_> = group.rows.iter().collect();
    rows.sort_by_key(|(_, row)| Reverse(row.time_ns()));
    rows
}

pub fn errno_name(errno: u16) -> String {
    match (errno, syscalls::Errno::new(errno.into()).name()) {
        (0, _) => profile::OTHER.to_owned(),
        (_, Some(name)) => name.to_owned(),
        (_, None) => format!("errno_{errno}"),
    }
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    abi: &'static str,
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
}

/// Rows are made as they are written, so that a large report is not held twice.
fn syscall_rows<S: Serializer>(group: &&Group, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(ranked_rows(group).into_iter().map(|(operation, row)| Row {
        name: &operation.name,
        abi: match operation.section {
            Section::Syscalls(Abi::Native) => "native",
            Section::Syscalls(Abi::Compat) => "compat",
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
    }))
}
