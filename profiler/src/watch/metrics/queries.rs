//! The metrics of the busiest queries, from thread samples.
//!
//! A query is labelled by its id or its fingerprint. Its text is served only if the user asked to keep texts.

use std::{collections::BTreeMap, mem};

use super::{
    definitions::{QUERY_TEXT, QUERY_TIME},
    registry::{Labels, Registry, labels},
    seconds,
    top_k::TopK,
};
use crate::{
    model::{
        OTHER,
        samples::{Audience, Samples, Statement, Text},
    },
    query::samples::labels::statement_key,
    words,
};

/// How much sampled time passes between two choices of the busiest queries, in nanoseconds.
const ROUND_NS: u64 = 5_000_000_000;
/// The least time in one round that gets a query a series, in nanoseconds. Rare queries would otherwise go on
/// adding series for days.
const LEAST_NS: u64 = 100_000_000;
/// The most characters of a query's text in a label.
const MAX_TEXT: usize = 200;
/// The most fingerprints whose query ids are remembered.
const MAX_IDS: usize = 2000;

/// A statement, after the value of its `cluster` label.
type Query = (Text, Statement);

pub struct Queries {
    top: TopK<Query>,
    /// The thread time of each query in this round, and the part of it that no series has been given yet.
    round: BTreeMap<Query, (u64, u64)>,
    round_ns: u64,
    /// The query id of each statement that has also been seen under its fingerprint.
    ids: BTreeMap<Statement, Statement>,
}

fn labels_of((cluster, statement): &Query) -> Labels {
    let name = if matches!(statement, Statement::Id(_)) { "query_id" } else { "fingerprint" };
    labels(&[("cluster", cluster), (name, &statement_key(*statement))])
}

fn labels_of_rest(cluster: &str) -> Labels {
    labels(&[("cluster", cluster), ("query_id", OTHER)])
}

fn remove(query: &Query, registry: &mut Registry) {
    let own = labels_of(query);
    [QUERY_TIME, QUERY_TEXT]
        .into_iter()
        .for_each(|it| registry.remove(it, |all| all.starts_with(&own)));
}

impl Queries {
    pub fn new(capacity: usize) -> Self {
        Self { top: TopK::new(capacity), round: BTreeMap::new(), round_ns: 0, ids: BTreeMap::new() }
    }

    /// Adds the time of each query in a period of this length. `samples` has the texts.
    pub fn add(
        &mut self,
        times: impl IntoIterator<Item = (Query, u64)>,
        length_ns: u64,
        samples: &Samples,
        registry: &mut Registry,
    ) {
        for ((cluster, statement), ns) in times {
            let query = (cluster, self.ids.get(&statement).copied().unwrap_or(statement));
            let has_series = self.top.has(&query);
            if has_series {
                registry.add(QUERY_TIME, labels_of(&query), seconds(ns));
            }
            let (total_ns, owed_ns) = self.round.entry(query).or_default();
            *total_ns += ns;
            *owed_ns += if has_series { 0 } else { ns };
        }
        self.round_ns += length_ns;
        if self.round_ns >= ROUND_NS {
            self.end_round(samples, registry);
        }
    }

    /// Chooses the queries that have series, and hands out the time of those that had none.
    fn end_round(&mut self, samples: &Samples, registry: &mut Registry) {
        if self.ids.len() > MAX_IDS {
            self.ids.clear();
        }
        self.ids.extend(samples.query_ids());
        let renamed = self.top.forget(|(_, statement)| self.ids.contains_key(statement));
        let mut round = BTreeMap::<_, (u64, u64)>::new();
        for ((cluster, statement), (total_ns, owed_ns)) in mem::take(&mut self.round) {
            let id = self.ids.get(&statement).copied().unwrap_or(statement);
            let sums = round.entry((cluster, id)).or_default();
            *sums = (sums.0 + total_ns, sums.1 + owed_ns);
        }
        let weights = round.iter().filter(|(_, (ns, _))| *ns >= LEAST_NS);
        let evicted = self.top.update(weights.map(|(query, &(ns, _))| (query.clone(), ns)));
        renamed.iter().chain(&evicted).for_each(|query| remove(query, registry));
        for (query, (_, owed_ns)) in round {
            let has_series = self.top.has(&query);
            registry.add(
                QUERY_TIME,
                labels_of_rest(&query.0),
                if has_series { 0.0 } else { seconds(owed_ns) },
            );
            if !has_series {
                continue;
            }
            let own = labels_of(&query);
            // One query id can have several texts, so the series keeps the first that it gets.
            if let Some(text) = samples.text(query.1, Audience::Stored)
                && !registry.has(QUERY_TEXT, |all| all.starts_with(&own))
            {
                let text = labels(&[("text", &words::excerpt(text, MAX_TEXT))]);
                registry.set(QUERY_TEXT, [own.clone(), text].concat(), 1.0);
            }
            registry.add(QUERY_TIME, own, seconds(owed_ns));
        }
        self.round_ns = 0;
    }

    /// Ends the series of one cluster's queries.
    pub fn forget_cluster(&mut self, cluster: &Text, registry: &mut Registry) {
        self.round.retain(|query, _| query.0 != *cluster);
        self.top
            .forget(|query| query.0 == *cluster)
            .iter()
            .for_each(|query| remove(query, registry));
        let rest = labels_of_rest(cluster);
        registry.remove(QUERY_TIME, |labels| *labels == rest);
    }
}
