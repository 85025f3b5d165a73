//! The metrics that come from thread samples, and so cover all the time and not only the tracing windows.
//!
//! The HTTP server needs no login, so no label here names a user, a database, a client or a file.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{
    definitions::{ACTIVE, BLOCKED, CLUSTER, LONGEST_BLOCK, OLDEST_TRANSACTION, SAMPLED},
    queries::Queries,
    registry::{Registry, labels},
    seconds,
    set::Limits,
};
use crate::{
    model::{
        OTHER,
        samples::{ActorKind, Period, Sample, Text},
    },
    query::samples::Class,
    registry,
    watch::recent::{Block, Recent},
};

/// For how long a cluster's series last after its last process was seen, in nanoseconds.
const DOWN_NS: u64 = 3_600_000_000_000;

/// The values of the series that share a `cluster` label.
#[derive(Default)]
struct Cluster {
    /// The end of the last period in which a thread of the cluster was seen, in nanoseconds since the Unix epoch.
    seen_unix_ns: u64,
    /// When the oldest open transaction began, in nanoseconds since the Unix epoch.
    transaction_start: Option<u64>,
    latest: Latest,
}

/// What one period shows of a cluster.
#[derive(Default)]
struct Latest {
    /// The thread time in each of [`Class::ALL`].
    active_ns: [u64; Class::ALL.len()],
    blocked_ns: u64,
    longest_block_ns: u64,
    has_sessions: bool,
}

pub struct Sampled {
    /// The clusters by their labels. The threads of no cluster have the empty label.
    clusters: BTreeMap<Text, Cluster>,
    max_clusters: usize,
    queries: Queries,
    /// The end of the latest period that has been added, in nanoseconds since the Unix epoch.
    read_until_unix_ns: u64,
}

/// Whether a label is that of one cluster, and not that of no cluster or of several.
fn is_own(label: &str) -> bool {
    !label.is_empty() && label != OTHER
}

impl Sampled {
    pub fn new(limits: &Limits) -> Self {
        Self {
            clusters: [(Text::default(), Cluster::default())].into(),
            max_clusters: limits.clusters,
            queries: Queries::new(limits.queries),
            read_until_unix_ns: 0,
        }
    }

    /// Adds the periods that are new since the previous call.
    pub fn update(&mut self, recent: &Recent, registry: &mut Registry) {
        for period in recent.periods_after(&mut self.read_until_unix_ns) {
            self.admit_clusters(period, registry);
            self.add_samples(period, recent, registry);
            self.add_sessions(period);
            self.publish(period, registry);
        }
    }

    /// Gives series to a period's clusters while there is room, and ends those of the clusters that have gone.
    fn admit_clusters(&mut self, period: &Period, registry: &mut Registry) {
        let (now, mut new) = (period.end_unix_ns(), Vec::new());
        for label in period.times.iter().filter_map(|(it, _)| it.status.actor.cluster.as_ref()) {
            match self.clusters.get_mut(label) {
                Some(cluster) => cluster.seen_unix_ns = now,
                None if new.contains(&label) => {}
                None => new.push(label),
            }
        }
        let own = self.clusters.iter().filter(|(label, _)| is_own(label));
        let mut own: Vec<_> = own.map(|(label, it)| (it.seen_unix_ns, label.clone())).collect();
        own.sort_unstable();
        let mut room = self.max_clusters.saturating_sub(own.len());
        for (seen_unix_ns, label) in own {
            if seen_unix_ns != now && (room < new.len() || now.abs_diff(seen_unix_ns) > DOWN_NS) {
                self.forget(&label, registry);
                room += 1;
            }
        }
        for (rank, label) in new.into_iter().enumerate() {
            let label = if rank < room { label.clone() } else { OTHER.into() };
            self.clusters.entry(label).or_default().seen_unix_ns = now;
        }
    }

    fn forget(&mut self, label: &Text, registry: &mut Registry) {
        self.clusters.remove(label);
        self.queries.forget_cluster(label, registry);
        let own = labels(&[("cluster", label)]);
        for metric in [ACTIVE, BLOCKED, CLUSTER, LONGEST_BLOCK, OLDEST_TRANSACTION] {
            registry.remove(metric, |all| all.starts_with(&own));
        }
    }

    /// The label and the values under which a thread of some cluster, or of none, is counted.
    fn cluster(&mut self, label: Option<&Text>) -> (Text, &mut Cluster) {
        let known = self.clusters.get_key_value(label.map_or("", |label| label));
        let label = known.map_or_else(|| OTHER.into(), |(label, _)| label.clone());
        (label.clone(), self.clusters.entry(label).or_default())
    }

    fn add_samples(&mut self, period: &Period, recent: &Recent, registry: &mut Registry) {
        let mut queries = HashMap::<_, u64>::default();
        for (sample, ns) in period.times.iter().filter(|(sample, _)| !sample.status.is_idle) {
            let status = &*sample.status;
            let (label, Cluster { latest, .. }) = self.cluster(status.actor.cluster.as_ref());
            latest.active_ns[registry::class(status) as usize] += ns;
            if let Some(length_ns) = longest_block_ns(sample, recent.blocks()) {
                latest.blocked_ns += ns;
                latest.longest_block_ns = latest.longest_block_ns.max(length_ns);
            }
            if let Some(statement) = status.statement {
                *queries.entry((label, statement)).or_default() += ns;
            }
        }
        self.queries.add(queries, period.duration_ns, recent.samples(), registry);
    }

    /// Finds each cluster's oldest transaction. A cluster whose sessions could not be read keeps the one that it had.
    fn add_sessions(&mut self, period: &Period) {
        for status in &period.sessions {
            let (_, cluster) = self.cluster(status.actor.cluster.as_ref());
            if !std::mem::replace(&mut cluster.latest.has_sessions, true) {
                cluster.transaction_start = None;
            }
            // A server's own jobs, such as vacuums, have no client, and their long transactions do no harm.
            let own = status.transaction_start_unix_ns.filter(|_| status.session.client.is_some());
            let prepared = period.oldest_snapshots.iter().filter(|it| {
                it.server == status.session.server
                    && it.holder.kind == ActorKind::PreparedTransaction
            });
            let starts = prepared.map(|it| it.holder.started_ns).chain(own);
            cluster.transaction_start = starts.chain(cluster.transaction_start).min();
        }
    }

    fn publish(&mut self, period: &Period, registry: &mut Registry) {
        let now = period.end_unix_ns();
        registry.add(SAMPLED, Vec::new(), seconds(period.duration_ns));
        for (label, cluster) in &mut self.clusters {
            let (latest, own) =
                (std::mem::take(&mut cluster.latest), labels(&[("cluster", label)]));
            for (class, ns) in Class::ALL.into_iter().zip(latest.active_ns) {
                let labels = labels(&[("cluster", label), ("class", class.name())]);
                registry.add(ACTIVE, labels, seconds(ns));
            }
            let blocked = latest.blocked_ns as f64 / period.duration_ns.max(1) as f64;
            registry.set(BLOCKED, own.clone(), blocked);
            registry.set(LONGEST_BLOCK, own.clone(), seconds(latest.longest_block_ns));
            let is_up = cluster.seen_unix_ns == now;
            if is_own(label) {
                registry.set(CLUSTER, own.clone(), is_up.into());
            }
            if !label.is_empty() {
                cluster.transaction_start.take_if(|_| !is_up);
                let age_ns = cluster.transaction_start.map_or(0, |start| now.saturating_sub(start));
                registry.set(OLDEST_TRANSACTION, own, seconds(age_ns));
            }
        }
    }
}

/// The length of the longest of the blocks that a sample waits behind, if it waits behind any.
fn longest_block_ns(sample: &Sample, blocks: &[Block]) -> Option<u64> {
    blocks.iter().filter(|block| block.holds_up(sample)).map(Block::length_ns).max()
}
