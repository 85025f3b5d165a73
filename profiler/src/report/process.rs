//! One entry of the report's `processes`.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::{Serialize, Serializer};

use super::{Filter, SYSCALLS, Time, postgres, row::Rows};
use crate::model::{Activity, Context, Group, GroupId, Profile, Row, Section, collector};

pub struct Process<'a> {
    pub pid: Option<u32>,
    started_ns: Option<u64>,
    pub name: &'a str,
    pub thread: Option<Thread<'a>>,
    pub group: &'a Group,
    context: &'a Context,
}

#[derive(Serialize)]
pub struct Thread<'a> {
    pub tid: Option<u32>,
    pub thread_name: &'a str,
}

impl<'a> Process<'a> {
    /// Those with the highest rank come first; those with none are left out.
    pub fn ranked_by(profile: &'a Profile, rank: impl Fn(&Self) -> Option<u64>) -> Vec<Self> {
        let processes =
            profile.groups.iter().map(|(id, group)| Self::new(id, group, &profile.context));
        let mut processes: Vec<_> = processes.filter(|process| rank(process).is_some()).collect();
        processes.sort_by_cached_key(|process| Reverse(rank(process)));
        processes
    }

    /// Those that have such rows, by their sum.
    pub fn ranked(profile: &'a Profile, filter: Filter, rank: fn(&Row) -> u64) -> Vec<Self> {
        Self::ranked_by(profile, |process| {
            process.rows(filter).map(rank).reduce(u64::saturating_add)
        })
    }

    pub fn new(id: &GroupId, group: &'a Group, context: &'a Context) -> Self {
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
            context,
        }
    }

    fn rows(&self, filter: Filter) -> impl Iterator<Item = &Row> {
        self.group
            .rows
            .iter()
            .filter(move |(operation, _)| filter(operation.section()))
            .map(|(_, row)| row)
    }

    pub fn count(&self, filter: Filter) -> u64 {
        self.rows(filter).map(|row| row.latency.count()).sum()
    }

    pub fn time_ns(&self, filter: Filter) -> u64 {
        self.rows(filter).fold(0, |sum, row| sum.saturating_add(row.time_ns()))
    }

    pub fn time(&self) -> Option<Time> {
        self.context.has(collector::TIME).then(|| Time::new(&self.group.time, self.context))
    }

    /// The time that interrupts took from it while it had a CPU.
    pub fn interrupted_ns(&self) -> Option<u64> {
        let has = |name| self.context.has(name);
        let is_known =
            has(collector::SCHEDULER) && (has(collector::SOFTIRQS) || has(collector::HARDIRQS));
        is_known.then_some(self.group.time[Activity::Irq])
    }

    /// Whether it has anything to show.
    pub(super) fn rank(&self) -> Option<u64> {
        let filter: Filter = |section| !matches!(section, Section::Waits | Section::Queries);
        let rows_ns = self.rows(filter).next().map(|_| self.time_ns(filter));
        self.time()
            .map(|time| time.active_ns())
            .or(rows_ns)
            .or(self.interrupted_ns())
            .filter(|_| !self.group.is_empty())
    }
}

#[derive(Serialize)]
struct Entry<'a> {
    pid: Option<u32>,
    started_ns: Option<u64>,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'a str>,
    #[serde(flatten)]
    thread: &'a Option<Thread<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    interrupted_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    syscalls: Option<Rows<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    faults: Option<Rows<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stalls: Option<Rows<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    futexes: Option<Rows<'a>>,
    #[serde(flatten)]
    server: Option<Server<'a>>,
}

#[derive(Serialize)]
struct Server<'a> {
    waits: Vec<postgres::Wait<'a>>,
    io: BTreeMap<&'static str, postgres::Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queries: Option<Vec<postgres::Query<'a>>>,
}

impl Serialize for Process<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let list = |name, filter, is_split| {
            self.context.has(name).then_some(Rows { rows: &self.group.rows, filter, is_split })
        };
        let (rows, role, has) =
            (&self.group.rows, self.group.names.role_name(), |name| self.context.has(name));
        let has_waits =
            has(collector::FUTEX) || (has(collector::SCHEDULER) && has(collector::SYSCALLS));
        let server = role.filter(|_| has_waits).map(|_| Server {
            waits: postgres::waits(rows),
            io: postgres::io(rows),
            queries: has(collector::TIME).then(|| postgres::queries(rows)),
        });
        let entry = Entry {
            role,
            server,
            pid: self.pid,
            started_ns: self.started_ns,
            name: self.name,
            thread: &self.thread,
            time: self.time(),
            interrupted_ns: self.interrupted_ns(),
            syscalls: list(collector::SYSCALLS, SYSCALLS, self.context.has(collector::SCHEDULER)),
            faults: list(
                collector::FAULTS,
                |section| section == Section::Faults,
                self.context.has(collector::SCHEDULER),
            ),
            stalls: list(collector::STALLS, |section| section == Section::Stalls, false),
            futexes: list(collector::FUTEX, |section| section == Section::Futexes, true),
        };
        entry.serialize(serializer)
    }
}
