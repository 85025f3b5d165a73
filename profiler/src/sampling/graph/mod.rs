//! Follows the holders of one pass from each waiter to the roots that it waits behind.
//!
//! `network` turns the holders' ids into a graph of threads, `cycles` finds its deadlocks and other cycles, and
//! `routes` finds the shortest way from each thread to each root. The cost is linear in the number of holders.

mod cycles;
mod network;
mod routes;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use foldhash::HashMap;

pub use self::network::Threads;
use self::{cycles::Deadlocks, network::Network, routes::Routes};
use crate::{
    capture::look::Look,
    model::samples::{Chain, ChainEnd, Sample, Status},
};

/// The most holders in one chain. A longer chain is cut.
const MAX_LINKS: usize = 16;

/// Builds the chains of each pass, and remembers for how long each cycle of locks has lasted.
#[derive(Default)]
pub struct Graph {
    deadlocks: Deadlocks,
}

impl Graph {
    /// Returns the sample of each of the `waiters`, and of each thread that they wait behind, by thread id.
    ///
    /// Call this once in every pass, with every target thread that has holders. `now_ns` is a monotonic time.
    pub fn follow(
        &mut self,
        waiters: Vec<Look>,
        now_ns: u64,
        threads: &mut impl Threads,
    ) -> HashMap<u32, Sample> {
        let network = Network::new(waiters, threads);
        let ends = ends(&network, self.deadlocks.roots(&network, now_ns));
        let routes = Routes::new(&network, &ends);
        let statuses: Vec<_> =
            (0..network.len()).map(|node| status(&network, node, threads)).collect();

        let sample = |node: usize| {
            let mut chains: Vec<Chain> = Vec::new();
            for root in routes.roots(node) {
                let path: Vec<_> = routes.path(node, root).take(MAX_LINKS).collect();
                let end = ends[root].filter(|_| path.last() == Some(&root));
                let links: Vec<_> = path.iter().map(|&link| Arc::clone(&statuses[link])).collect();
                // Chains that are cut can end at the same holder, who must be charged only once.
                let last = |links: &[Arc<Status>]| links.last().map(Arc::as_ptr);
                if chains.iter().all(|chain| last(&chain.links) != last(&links)) {
                    chains.push(Chain { links, end: end.unwrap_or(ChainEnd::Cut) });
                }
            }
            Sample { status: Arc::clone(&statuses[node]), chains }
        };
        (0..network.len())
            .filter_map(|node| Some((statuses[node].actor.tid?, sample(node))))
            .collect()
    }
}

/// For each node that is a root, why chains end there.
fn ends(network: &Network, deadlock_roots: Vec<usize>) -> Vec<Option<ChainEnd>> {
    let end = |node: usize| match network.look(node) {
        _ if !network.holders(node).is_empty() => None,
        look if look.awaits_client => Some(ChainEnd::AwaitsClient),
        _ if network.has_unseen_holder(node) => Some(ChainEnd::Cut),
        _ => Some(ChainEnd::Root),
    };
    let mut ends: Vec<_> = (0..network.len()).map(end).collect();
    deadlock_roots.into_iter().for_each(|root| ends[root] = Some(ChainEnd::Deadlock));
    for cycle in cycles::closed(network) {
        if cycle.iter().all(|&node| ends[node].is_none())
            && let Some(root) = network.first_by_actor(&cycle)
        {
            ends[root] = Some(ChainEnd::Cut);
        }
    }
    ends
}

/// A node's status with what the graph has found out about it.
fn status(network: &Network, node: usize, threads: &mut impl Threads) -> Arc<Status> {
    let look = network.look(node);
    let mut status = look.status.clone();
    let is_holder = !network.waiters(node).is_empty();
    status.is_idle &= !is_holder && network.holders(node).is_empty();
    if network.has_unseen_holder(node) {
        status.unknown.get_or_insert_with(|| "a holder has exited, or was not seen in time".into());
    }
    if is_holder
        && look.awaits_client
        && let Some(session) = &mut status.session
        && let Some(client) = threads.client_of(look)
    {
        Arc::make_mut(session).client_process = Some(client);
    }
    threads.share(status)
}
