//! Follows the lasting blockers from second to second, so that the length of a block is known however long it lasts.
//!
//! Whether a root is lasting is judged as everywhere else, from the blocking trees of the last few seconds. Those
//! are built only once a cheap test has found a suspect, which a hot row does not give.

use std::{mem, sync::Arc};

use foldhash::HashMap;

use super::LATEST_PERIODS;
use crate::{
    model::samples::{Actor, Audience, Chain, Period, Sample, Samples, State, Status},
    query::samples::{Persistence, SampleQuery, Tenure, blockers::Blocker, labels::Labels, root},
};

/// The most blocks that are followed.
const MAX_BLOCKS: usize = 64;
/// For how long a block is remembered while the samples do not show it, in nanoseconds. One reading of a server's
/// locks can fail.
const GRACE_NS: u64 = 1_500_000_000;

/// A root blocker's unbroken hold on others.
pub struct Block {
    pub root: Arc<Actor>,
    /// The start and the end of the periods in which the root has blocked, in nanoseconds since the Unix epoch.
    pub since_unix_ns: u64,
    pub seen_unix_ns: u64,
    /// How many threads have waited behind the root in the last few seconds.
    pub waiters: usize,
    /// Who the root is, what it does and what it holds. It has no text of a statement.
    pub description: String,
    /// When the root's session began its transaction or its last statement, which identifies its hold on a lock.
    hold: Option<u64>,
}

impl Block {
    fn new(blocker: &Blocker, samples: &Samples, seen_unix_ns: u64) -> Self {
        let (status, session) = (blocker.tree.status, blocker.course.session.map(|it| it.0));
        let labels = Labels { samples, audience: Audience::Stored };
        let owner = session.and_then(|it| root::owner(&it.session)).map(|it| format!(" ({it})"));
        let held = root::holds(blocker, labels).map(|held| format!(", which holds the {held}"));
        let parts = [Some(root::headline(blocker)), owner, held];
        Self {
            root: Arc::clone(&status.actor),
            since_unix_ns: seen_unix_ns.saturating_sub(blocker.course.lasted_ns),
            seen_unix_ns,
            waiters: blocker.tree.waiter_count(),
            description: parts.into_iter().flatten().collect(),
            hold: session
                .and_then(|it| it.transaction_start_unix_ns.or(it.statement_start_unix_ns)),
        }
    }

    pub fn length_ns(&self) -> u64 {
        self.seen_unix_ns.saturating_sub(self.since_unix_ns)
    }

    /// Whether a sample waits behind this block.
    pub fn holds_up(&self, sample: &Sample) -> bool {
        let ends_here = |chain: &Chain| chain.links.last().is_some_and(|it| it.actor == self.root);
        sample.chains.iter().any(|chain| ends_here(chain) && can_be_block(sample, chain))
    }

    fn continues(&self, earlier: &Self) -> bool {
        self.since_unix_ns < earlier.seen_unix_ns
            || (self.hold.is_some() && self.hold == earlier.hold)
    }
}

#[derive(Default)]
pub struct Blocks(Vec<Block>);

impl Blocks {
    pub fn current(&self) -> &[Block] {
        &self.0
    }

    /// Brings the blocks up to the end of the samples.
    pub fn update(&mut self, samples: &Samples) {
        let Some(last) = samples.periods.last() else { return };
        let (now, mut earlier) = (last.end_unix_ns(), mem::take(&mut self.0));
        earlier.retain(|block| block.seen_unix_ns <= now);
        let mut suspects = suspects(last);
        if let [.., previous, _] = &samples.periods[..]
            && !suspects.is_empty()
        {
            let before = self::suspects(previous);
            suspects.retain(|root| {
                before.contains(root) || earlier.iter().any(|it| *it.root == **root)
            });
        }
        if !suspects.is_empty() {
            let mut query = SampleQuery::new(samples);
            query.periods = &query.periods[query.periods.len().saturating_sub(LATEST_PERIODS)..];
            let is_block = |it: &&Blocker| {
                it.course.persistence == Persistence::Ongoing
                    && suspects.contains(&&*it.tree.status.actor)
            };
            for blocker in query.blockers().iter().filter(is_block).take(MAX_BLOCKS) {
                let mut block = Block::new(blocker, samples, now);
                let place = earlier.iter().position(|it| it.root == block.root);
                if let Some(known) =
                    place.map(|at| earlier.remove(at)).filter(|it| block.continues(it))
                {
                    block.since_unix_ns = known.since_unix_ns;
                }
                self.0.push(block);
            }
        }
        self.0.extend(earlier.into_iter().filter(|block| now - block.seen_unix_ns <= GRACE_NS));
    }
}

/// Whether a chain can be a block: a wait for a lock, or a server's wait for a process that is stopped. Waits for
/// pipes, sockets and children are otherwise how programs work together.
fn can_be_block(Sample { status, .. }: &Sample, chain: &Chain) -> bool {
    let is_stopped = |root: &Arc<Status>| matches!(root.state, State::Stopped | State::Frozen);
    status.object.as_ref().is_some_and(|object| object.kind.is_lock())
        || (status.actor.role.is_some() && chain.links.last().is_some_and(is_stopped))
}

/// The roots that may have held others up throughout a period.
fn suspects(period: &Period) -> Vec<&Actor> {
    // Each root has the time that was waited behind it, and whether it can let go before its transaction ends.
    let mut roots = HashMap::<&Actor, (u64, bool)>::default();
    for (sample, ns) in period.times.iter().filter(|(sample, _)| !sample.status.is_idle) {
        for chain in sample.chains.iter().filter(|chain| can_be_block(sample, chain)) {
            let Some((root, between)) = chain.links.split_last() else { continue };
            let tenure =
                between.last().unwrap_or(&sample.status).object.as_deref().and_then(Tenure::of);
            let (total_ns, is_at_will) = roots.entry(&root.actor).or_default();
            *total_ns += ns;
            *is_at_will |= tenure.is_none_or(|tenure| tenure == Tenure::AtWill);
        }
    }
    let is_suspect = |&(root, (ns, is_at_will)): &(&Actor, (u64, bool))| {
        let session =
            period.sessions.iter().find(|it| root.pid.is_some() && it.actor.pid == root.pid);
        match session.filter(|it| it.state.is_some()) {
            Some(it)
                if it.transaction_start_unix_ns.is_some_and(|at| at <= period.start_unix_ns) =>
            {
                true
            }
            Some(_) if !is_at_will => false,
            Some(_) | None => root.pid.is_none() || ns >= period.duration_ns / 2,
        }
    };
    roots.into_iter().filter(is_suspect).map(|(root, _)| root).collect()
}
