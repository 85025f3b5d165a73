//! Finds the cycles in the graph of holders, and decides which of them are deadlocks.

use std::{mem, sync::Arc};

use foldhash::HashMap;

use super::network::{Edge, Network};
use crate::model::samples::{Actor, Object};

/// For how long a cycle of locks must be seen in every pass to be a deadlock. A shorter one can come from
/// readings that were made at different moments, and a database server breaks its own after a second.
pub const LASTING_NS: u64 = 2_000_000_000;

/// A waiter, the lock that it wants, and a holder of that lock.
type Wait = (Arc<Actor>, Arc<Object>, Arc<Actor>);

/// The waits that were part of a cycle of locks in the latest pass, with the time since which they have been.
#[derive(Default)]
pub struct Deadlocks(HashMap<Wait, u64>);

impl Deadlocks {
    /// Takes note of a pass's cycles of locks, and returns one node of each that has lasted.
    pub fn roots(&mut self, network: &Network, now_ns: u64) -> Vec<usize> {
        let earlier = mem::take(&mut self.0);
        let lock = |node| network.look(node).status.object.as_ref().filter(|it| it.kind.is_lock());
        let actor = |node| Arc::clone(&network.look(node).status.actor);
        let wait = |from, to| Some((actor(from), Arc::clone(lock(from)?), actor(to)));
        let is_for_lock = |from, to: Edge| to.is_exact && lock(from).is_some();

        let locks = Components::new(network, is_for_lock);
        let is_in_cycle = |from, to: Edge| is_for_lock(from, to) && locks.joins(from, to.node);
        for from in 0..network.len() {
            let holders = network.holders(from).iter().filter(|&&to| is_in_cycle(from, to));
            for wait in holders.filter_map(|to| wait(from, to.node)) {
                let since_ns = earlier.get(&wait).copied().unwrap_or(now_ns);
                self.0.insert(wait, since_ns);
            }
        }
        if self.0.is_empty() {
            return Vec::new();
        }

        let has_lasted = |from, to: Edge| {
            let since_ns = || self.0.get(&wait(from, to.node)?);
            is_in_cycle(from, to)
                && since_ns().is_some_and(|&since_ns| now_ns.saturating_sub(since_ns) >= LASTING_NS)
        };
        let lasting = Components::new(network, has_lasted);
        let is_cycle = |nodes: &&Vec<usize>| match nodes[..] {
            [only] => {
                network.holders(only).iter().any(|&to| to.node == only && has_lasted(only, to))
            }
            _ => true,
        };
        let cycles = lasting.members.iter().filter(is_cycle);
        cycles.filter_map(|nodes| network.first_by_actor(nodes)).collect()
    }
}

/// The groups of nodes that wait behind each other and behind nobody else.
pub fn closed(network: &Network) -> Vec<Vec<usize>> {
    let mut all = Components::new(network, |_, _| true);
    let mut groups = mem::take(&mut all.members);
    let stays_inside = |&node: &usize| {
        let holders = network.holders(node);
        !holders.is_empty() && holders.iter().all(|to| all.joins(node, to.node))
    };
    groups.retain(|nodes| nodes.iter().all(stays_inside));
    groups
}

/// The strongly connected components of a graph, found by Kosaraju's algorithm without recursion.
struct Components {
    of_node: Vec<Option<usize>>,
    members: Vec<Vec<usize>>,
}

impl Components {
    /// Only the edges count that `counts` accepts, given a waiter and its edge to a holder.
    fn new(network: &Network, counts: impl Fn(usize, Edge) -> bool) -> Self {
        let (mut is_seen, mut finished) = (vec![false; network.len()], Vec::new());
        let mut path = Vec::new();
        for start in 0..network.len() {
            if !mem::replace(&mut is_seen[start], true) {
                path.push((start, network.holders(start).iter()));
            }
            while let Some((node, edges)) = path.last_mut() {
                if let Some(next) = edges.find(|&&to| !is_seen[to.node] && counts(*node, to)) {
                    is_seen[next.node] = true;
                    path.push((next.node, network.holders(next.node).iter()));
                } else {
                    finished.push(*node);
                    path.pop();
                }
            }
        }

        let mut this = Self { of_node: vec![None; network.len()], members: Vec::new() };
        for &start in finished.iter().rev() {
            if this.of_node[start].is_some() {
                continue;
            }
            let (component, mut members, mut next) = (Some(this.members.len()), vec![start], 0);
            this.of_node[start] = component;
            while let Some(&node) = members.get(next) {
                next += 1;
                for from in network.waiters(node) {
                    if this.of_node[from.node].is_none()
                        && counts(from.node, Edge { node, ..*from })
                    {
                        this.of_node[from.node] = component;
                        members.push(from.node);
                    }
                }
            }
            this.members.push(members);
        }
        this
    }

    fn joins(&self, one: usize, other: usize) -> bool {
        self.of_node[one] == self.of_node[other]
    }
}
