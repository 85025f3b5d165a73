//! A period: the sum of the sampler's looks during about one second.

use std::sync::Arc;

use super::{
    session::{OldestSnapshot, SessionState, SessionStatus},
    status::Sample,
};

/// The samples of a short span of time. Old periods are merged into longer ones when a profile grows large.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Period {
    /// When the period began, in nanoseconds since the Unix epoch.
    pub start_unix_ns: u64,
    pub duration_ns: u64,
    /// How many times the sampler looked at all target threads.
    pub passes: u64,
    /// The thread time of each distinct sample, in nanoseconds. The times add up to all time of all
    /// target threads. Idle threads that share a name and a role are summed under one actor.
    pub times: Vec<(Arc<Sample>, u64)>,
    /// The database sessions at the period's end. Only the latest period keeps the idle ones.
    pub sessions: Vec<Arc<SessionStatus>>,
    /// What holds back the oldest snapshot of each database server at the period's end.
    pub oldest_snapshots: Vec<OldestSnapshot>,
}

impl Period {
    pub fn end_unix_ns(&self) -> u64 {
        self.start_unix_ns.saturating_add(self.duration_ns)
    }

    /// Forgets the sessions that are idle and hold nobody up. A server can have thousands of them.
    pub(super) fn drop_idle_sessions(&mut self) {
        let links =
            self.times.iter().flat_map(|(sample, _)| &sample.chains).flat_map(|chain| &chain.links);
        let holders: foldhash::HashSet<_> = links.filter_map(|status| status.actor.pid).collect();
        self.sessions.retain(|session| {
            !matches!(session.state, None | Some(SessionState::Idle))
                || session.actor.pid.is_some_and(|pid| holders.contains(&pid))
        });
        self.sessions.shrink_to_fit();
    }

    pub(super) fn magnitude(&self) -> u128 {
        // A sample's time is charged once to its thread, and once more to the root of each chain.
        let charged =
            |(sample, ns): &(Arc<Sample>, u64)| u128::from(*ns) * (1 + sample.chains.len() as u128);
        self.times.iter().map(charged).sum::<u128>()
            + u128::from(self.duration_ns)
            + u128::from(self.passes)
    }
}
