//! A list of operations, such as syscalls, in the JSON report. Their optional fields depend on their family.

use std::{borrow::Cow, collections::BTreeMap};

use indexmap::IndexMap;
use serde::{Serialize, Serializer};

use crate::{
    model::{self, Family, Key, Label, P99Interval, Partial, Profile, family::Detail},
    query::Query,
    words::errno_name,
};

/// The JSON fields that each list one kind of operation, such as syscalls, for a process or a CPU.
/// Entries are converted as they are written, so that a large report is never held in memory twice.
pub struct Lists<'a> {
    pub owner: Query<'a>,
    pub lists: &'a [&'static Family],
}

impl Serialize for Lists<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(
            self.lists.iter().map(|family| (family.list, List(self.owner.list(family)))),
        )
    }
}

struct List<'a>(Query<'a>);

impl Serialize for List<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(
            self.0.by_key().iter().map(|(key, row)| Row::new(key, row, self.0.profile)),
        )
    }
}

/// The requests to one device, each kind under the name of its operation, such as "read".
pub struct Operations<'a>(pub Query<'a>);

impl Serialize for Operations<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.by_key().iter().map(|(key, row)| Row {
            name: Cow::Owned(key.family.variant().into()),
            fixed_labels: BTreeMap::new(),
            ..Row::new(key, row, self.0.profile)
        }))
    }
}

#[derive(Serialize)]
struct Row<'a> {
    name: Cow<'a, Label>,
    #[serde(flatten)]
    endpoint: Option<Endpoint<'a>>,
    #[serde(flatten)]
    fixed_labels: BTreeMap<&'static str, &'static str>,
    count: u64,
    errors: u64,
    total_ns: u64,
    p50_ns: Option<u64>,
    p90_ns: Option<u64>,
    p99_ns: Option<u64>,
    #[serde(flatten)]
    p99_interval: Option<P99Interval>,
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
    wakers: Option<Wakers<'a>>,
    #[serde(flatten)]
    amounts: IndexMap<&'static str, u64>,
    #[serde(flatten)]
    owners: Option<Owners<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    drops: Option<BTreeMap<&'a str, u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parts: Option<&'a BTreeMap<Cow<'static, str>, Partial>>,
}

#[derive(Serialize)]
struct Endpoint<'a> {
    address: &'a str,
    port: u16,
}

/// The thread that held a lock for much of the time that was spent waiting for it, if one did.
#[derive(Serialize)]
struct Owners<'a> {
    owner: Option<Waker<'a>>,
}

/// An operation's total time, split into on a CPU, blocked and runnable, if context switches were traced.
#[derive(Serialize)]
struct Split {
    on_cpu_ns: u64,
    blocked_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    uninterruptible_ns: Option<u64>,
    runqueue_ns: u64,
}

/// What ended the waits on a futex: timeouts, or a waking thread.
#[derive(Serialize)]
struct Wakers<'a> {
    timeouts: u64,
    waker: Option<Waker<'a>>,
}

#[derive(Serialize)]
struct Waker<'a> {
    tid: u32,
    name: Option<&'a str>,
}

impl<'a> Row<'a> {
    fn new(Key { family, label }: &'a Key, row: &'a model::Row, profile: &Profile) -> Self {
        let waker = |(tid, name): (u32, &'a str)| Waker {
            tid,
            name: Some(name).filter(|name| !name.is_empty()),
        };
        let percentile =
            |per_mille| row.latency.percentile(per_mille).filter(|_| !family.has(Detail::Untimed));
        let amount = |detail: &Detail| match *detail {
            Detail::Amount(name) => Some((name, row.amount(name))),
            _ => None,
        };
        Self {
            name: Cow::Borrowed(label),
            endpoint: match label {
                Label::Endpoint { host, port } => Some(Endpoint { address: host, port: *port }),
                Label::Name(_) | Label::Address { .. } | Label::Id(_) => None,
            },
            fixed_labels: family.fixed_labels.iter().copied().collect(),
            count: row.latency.count(),
            errors: row.failures(),
            total_ns: row.latency.total_ns,
            p50_ns: percentile(500),
            p90_ns: percentile(900),
            p99_ns: percentile(990),
            p99_interval: profile.p99_interval(row).filter(|_| !family.has(Detail::Untimed)),
            p999_ns: percentile(999),
            max_ns: percentile(1000),
            unfinished: row.unfinished.count,
            unfinished_ns: row.unfinished.time_ns,
            errnos: row.errors.iter().map(|(&errno, &count)| (errno_name(errno), count)).collect(),
            restarts: row.restarts,
            in_progress: row.in_progress.count,
            in_progress_ns: row.in_progress.time_ns,
            split: profile.context.splits(family).then(|| Split {
                on_cpu_ns: row.on_cpu_ns(),
                blocked_ns: row.blocked_ns,
                uninterruptible_ns: family
                    .has(Detail::Uninterruptible)
                    .then_some(row.uninterruptible_ns),
                runqueue_ns: row.runqueue_ns,
            }),
            wakers: family
                .has(Detail::Wakers)
                .then(|| Wakers { timeouts: row.timeouts(), waker: row.main_waker().map(waker) }),
            amounts: family.details.iter().filter_map(amount).collect(),
            owners: family
                .has(Detail::Owners)
                .then(|| Owners { owner: row.main_owner().map(waker) }),
            drops: family.has(Detail::Drops).then(|| {
                row.parts.iter().map(|(reason, drops)| (&**reason, drops.count)).collect()
            }),
            parts: Some(&row.parts).filter(|parts| !parts.is_empty() && !family.has(Detail::Drops)),
        }
    }
}
