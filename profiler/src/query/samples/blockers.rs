//! Builds the blocking trees: each root holder, with everyone who waited behind it and for how long.

use std::{collections::BTreeSet, sync::Arc};

use indexmap::IndexMap;

use super::{Course, SampleQuery};
use crate::model::samples::{Actor, ActorKind, ChainEnd, Object, ObjectKind, State, Status};

/// A holder at the end of chains of waits, and the tree of those who waited behind it.
pub struct Blocker<'a> {
    pub end: ChainEnd,
    /// The tree. The status of a lasting root is the one from the end of its block.
    pub tree: Node<'a>,
    pub course: Course<'a>,
}

impl Blocker<'_> {
    /// Whether the chains end at this root only because its own holder is not known, so that it may be a victim.
    pub fn waits_behind_others(&self) -> bool {
        let wants_lock =
            self.tree.status.object.as_ref().is_some_and(|it| it.kind == ObjectKind::DatabaseLock)
                || self.course.session.is_some_and(|(session, _)| session.wants.is_some());
        self.end == ChainEnd::Cut || (wants_lock && self.end != ChainEnd::Deadlock)
    }

    /// The root's state in the words that say most, such as `stopped` or `idle in transaction`.
    pub fn state(&self) -> &'static str {
        let session = self.course.session.and_then(|(session, _)| session.state);
        match (self.tree.status.actor.kind, self.tree.status.state, session) {
            (ActorKind::PreparedTransaction, ..) => "prepared",
            (_, state @ (State::Stopped | State::Frozen), _) | (_, state, None) => state.name(),
            (.., Some(state)) => state.name(),
        }
    }
}

/// One actor in a blocking tree.
pub struct Node<'a> {
    /// What the actor was doing for most of the time. For a waiter, that includes the object that it waited on.
    pub status: &'a Arc<Status>,
    /// How long this actor itself waited behind its parent. It is zero for a root, and for a holder that is
    /// not a target.
    pub own_ns: u64,
    /// The time of all waits behind this actor, direct or not.
    pub behind_ns: u64,
    /// The actors that waited directly behind this one, the costliest first.
    pub waiters: Vec<Node<'a>>,
}

impl<'a> Node<'a> {
    /// The objects that this actor's direct waiters wanted, the costliest first.
    pub fn holds(&self) -> Vec<&'a Arc<Object>> {
        let objects = self.waiters.iter().filter_map(|waiter| waiter.status.object.as_ref());
        objects.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    /// The number of distinct threads that waited behind this actor, directly or not.
    pub fn waiter_count(&self) -> usize {
        let (mut actors, mut nodes) = (BTreeSet::new(), Vec::from_iter(&self.waiters));
        while let Some(node) = nodes.pop() {
            actors.insert(&node.status.actor);
            nodes.extend(&node.waiters);
        }
        actors.len()
    }

    /// The PIDs of everyone who waited behind this actor, directly or not.
    pub fn waiter_pids(&self) -> BTreeSet<u32> {
        let pids = |waiter: &Node| waiter.waiter_pids().into_iter().chain(waiter.status.actor.pid);
        self.waiters.iter().flat_map(pids).collect()
    }
}

/// A node of a blocking tree while its times are being summed.
#[derive(Default)]
struct Sum<'a> {
    statuses: IndexMap<&'a Arc<Status>, u64>,
    own_ns: u64,
    behind_ns: u64,
    waiters: IndexMap<&'a Arc<Actor>, Sum<'a>>,
}

impl<'a> Sum<'a> {
    fn finish(self) -> Option<Node<'a>> {
        let (status, _) = self.statuses.into_iter().max_by_key(|&(_, ns)| ns)?;
        let mut waiters: Vec<_> = self.waiters.into_values().filter_map(Self::finish).collect();
        waiters.sort_by_key(|node| {
            (std::cmp::Reverse(node.own_ns + node.behind_ns), &node.status.actor)
        });
        Some(Node { status, own_ns: self.own_ns, behind_ns: self.behind_ns, waiters })
    }
}

impl<'a> SampleQuery<'a> {
    /// The roots that the selected threads waited behind, the costliest first. A wait behind several roots is
    /// charged in full to each, because it lasts until all of them let go.
    pub fn blockers(&self) -> Vec<Blocker<'a>> {
        let mut roots: IndexMap<&Arc<Actor>, (IndexMap<ChainEnd, u64>, Sum)> = IndexMap::new();
        for (sample, ns) in self.summed() {
            for chain in &sample.chains {
                let Some((root, between)) = chain.links.split_last() else { continue };
                let (ends, tree) = roots.entry(&root.actor).or_default();
                *ends.entry(chain.end).or_default() += ns;
                let mut node = tree;
                *node.statuses.entry(root).or_default() += ns;
                for status in between.iter().rev().chain([&sample.status]) {
                    node.behind_ns += ns;
                    node = node.waiters.entry(&status.actor).or_default();
                    *node.statuses.entry(status).or_default() += ns;
                }
                node.own_ns += ns;
            }
        }
        let mut courses = self.courses();
        let blocker = |(ends, sum): (IndexMap<ChainEnd, u64>, Sum<'a>)| {
            let ((end, _), tree) = (ends.into_iter().max_by_key(|&(_, ns)| ns)?, sum.finish()?);
            let course = courses.remove(&*tree.status.actor)?;
            let (status, end) = course.latest.unwrap_or((tree.status, end));
            Some(Blocker { end, tree: Node { status, ..tree }, course })
        };
        let mut blockers: Vec<_> = roots.into_values().filter_map(blocker).collect();
        blockers
            .sort_by_key(|root| (std::cmp::Reverse(root.tree.behind_ns), &root.tree.status.actor));
        blockers
    }
}
