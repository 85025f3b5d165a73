//! The `blockers` of the JSON report: each root holder, with the tree of those who waited behind it.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use serde::Serialize;

use super::{
    sessions::{Actor, Object, Session},
    stored, threads,
};
use crate::{
    analysis::{Advice, Analysis},
    model::samples::{ChainEnd, Samples},
    query::samples::{SampleQuery, blockers},
};

/// The most roots in a report.
const MAX_ROOTS: usize = 1000;
/// The most objects that are listed for one root. A hot row yields a new transaction's lock for every holder.
const MAX_OBJECTS: usize = 10;

#[derive(Serialize)]
pub struct Blocker<'a> {
    #[serde(flatten)]
    actor: Actor<'a>,
    state: &'static str,
    thread_state: &'static str,
    holds: String,
    objects: Vec<Object<'a>>,
    waiters: BTreeSet<u32>,
    sampled: bool,
    cost_ns: u64,
    threads: f64,
    persistence: &'static str,
    end: ChainEnd,
    deadlocked: bool,
    wait_event: Option<&'a str>,
    syscall: Option<&'a str>,
    unknown: Option<&'a str>,
    session: Option<Session<'a>>,
    advice: Option<Advice>,
    tree: Vec<Waiter<'a>>,
}

#[derive(Serialize)]
struct Waiter<'a> {
    #[serde(flatten)]
    actor: Actor<'a>,
    wants: Option<Object<'a>>,
    waited_ns: u64,
    cost_ns: u64,
    tree: Vec<Waiter<'a>>,
}

pub fn all<'a>(analysis: Analysis, query: &SampleQuery<'a>) -> Vec<Blocker<'a>> {
    let (samples, covered_ns) = (query.samples, query.covered_ns());
    let blocker = |root: &blockers::Blocker<'a>| {
        let (status, mut held) = (root.tree.status, root.tree.holds());
        held.truncate(MAX_OBJECTS);
        let titles: IndexSet<_> =
            held.iter().map(|object| stored(samples).object(object)).collect();
        Blocker {
            actor: Actor::new(&status.actor),
            state: root.state(),
            thread_state: status.state.name(),
            holds: Vec::from_iter(titles).join(", "),
            objects: held.into_iter().map(|object| Object::new(object, samples)).collect(),
            waiters: root.tree.waiter_pids(),
            sampled: true,
            cost_ns: root.tree.behind_ns,
            threads: threads(root.tree.behind_ns, covered_ns),
            persistence: root.course.persistence.name(),
            end: root.end,
            deadlocked: root.course.was_deadlocked,
            wait_event: status.event.as_deref(),
            syscall: status.syscall.as_deref(),
            unknown: status.unknown.as_deref(),
            session: root
                .course
                .session
                .map(|(session, now)| Session::new(session, now, samples).with_client_of(status)),
            advice: analysis.advice(root, query),
            tree: waiters(&root.tree, samples),
        }
    };
    query.blockers().iter().take(MAX_ROOTS).map(blocker).collect()
}

fn waiters<'a>(holder: &blockers::Node<'a>, samples: &'a Samples) -> Vec<Waiter<'a>> {
    let waiter = |node: &blockers::Node<'a>| Waiter {
        actor: Actor::new(&node.status.actor),
        wants: node.status.object.as_deref().map(|object| Object::new(object, samples)),
        waited_ns: node.own_ns,
        cost_ns: node.behind_ns,
        tree: waiters(node, samples),
    };
    holder.waiters.iter().map(waiter).collect()
}
