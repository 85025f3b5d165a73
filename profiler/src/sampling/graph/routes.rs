//! Finds the shortest way from every waiter to each of its roots, in one breadth-first search from all roots.

use std::{collections::VecDeque, iter};

use super::network::Network;
use crate::model::samples::ChainEnd;

/// The most roots that one waiter is charged to. The nearest are kept.
pub const MAX_ROOTS: usize = 16;

#[derive(Clone, Copy)]
struct Route {
    root: usize,
    /// The waiter's direct holder on the way to the root.
    next: usize,
}

/// The routes of each node.
pub struct Routes(Vec<Vec<Route>>);

impl Routes {
    /// The roots are the nodes that have an entry in `ends`.
    pub fn new(network: &Network, ends: &[Option<ChainEnd>]) -> Self {
        // Where a waiter has too many roots, those that will not let go by themselves come first.
        let mut roots: Vec<_> = (0..network.len()).filter(|&node| ends[node].is_some()).collect();
        roots.sort_by_key(|&it| (ends[it] == Some(ChainEnd::Root), &network.look(it).status.actor));

        let mut routes = vec![Vec::<Route>::new(); network.len()];
        let mut pending: VecDeque<_> =
            roots.iter().map(|&root| Route { root, next: root }).collect();
        while let Some(route) = pending.pop_front() {
            for waiter in network.waiters(route.next).iter().map(|edge| edge.node) {
                let known = &mut routes[waiter];
                if known.len() < MAX_ROOTS && known.iter().all(|known| known.root != route.root) {
                    known.push(route);
                    // The root of a cycle waits behind itself, and its own waiters have been visited.
                    pending
                        .extend((waiter != route.root).then_some(Route { next: waiter, ..route }));
                }
            }
        }
        Self(routes)
    }

    pub fn roots(&self, node: usize) -> impl Iterator<Item = usize> {
        self.0[node].iter().map(|route| route.root)
    }

    /// The holders from a node's direct one up to and including one of its roots.
    pub fn path(&self, node: usize, root: usize) -> impl Iterator<Item = usize> {
        let next = move |node: usize| Some(self.0[node].iter().find(|it| it.root == root)?.next);
        iter::successors(next(node), move |&node| next(node).filter(|_| node != root))
    }
}
