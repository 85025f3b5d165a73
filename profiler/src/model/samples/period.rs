//! A period: the sum of the sampler's looks during about one second.

use std::{cmp::Reverse, ops::Range, sync::Arc};

use indexmap::IndexMap;

use super::{
    session::{OldestSnapshot, SessionState, SessionStatus},
    status::{Sample, State, Status},
};

/// A period that reaches less far than this into a span, in nanoseconds, is left out of it, unless the span is as short.
const SLIVER_NS: u64 = 100_000_000;

/// A wait is lasting if it takes this percentage of its period. That is a little less than the share from which
/// a wait counts as evidence of an unbroken block.
const LASTING_PERCENT: u64 = 70;

/// One thread's wait on one object and behind one root, which took most of a period.
pub struct LastingWait {
    /// The heaviest of the wait's samples, which differ in what the holders were doing.
    pub sample: Arc<Sample>,
    pub ns: u64,
    /// The indexes of those samples in [`Period::times`].
    pub(super) places: Vec<usize>,
}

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

    /// The lasting waits, the longest first. Waits for a CPU are left out, since the scheduler shares CPUs out.
    pub fn lasting_waits(&self) -> Vec<LastingWait> {
        let mut waits = IndexMap::<_, Vec<usize>, foldhash::fast::RandomState>::default();
        for (place, (sample, _)) in self.times.iter().enumerate() {
            let Status { actor, state, is_idle, is_drawn, event, syscall, object, .. } =
                &*sample.status;
            if !(*is_idle || *is_drawn || matches!(state, State::Running | State::Runnable)) {
                let root = sample.root();
                let on = (object.as_ref().map(|it| &it.name), root.map(|it| it.actor.pid));
                let own = (actor.tid, state, event, syscall, sample.status.statement);
                waits.entry((own, on)).or_default().push(place);
            }
        }
        let least_ns = (self.duration_ns / 100 * LASTING_PERCENT).max(1);
        let lasting = |places: Vec<usize>| {
            let entries = places.iter().map(|&place| &self.times[place]);
            let ns = Some(entries.clone().map(|it| it.1).sum()).filter(|&ns| ns >= least_ns)?;
            Some(LastingWait { sample: entries.max_by_key(|it| it.1)?.0.clone(), ns, places })
        };
        let mut waits: Vec<_> = waits.into_values().filter_map(lasting).collect();
        waits.sort_by_key(|wait| Reverse(wait.ns));
        waits
    }

    /// Cuts the period down to its part inside a span, and returns whether it has one. Its time is taken to be spread evenly.
    pub fn cut_to(&mut self, unix_ns: &Range<u64>) -> bool {
        if unix_ns.start <= self.start_unix_ns && self.end_unix_ns() <= unix_ns.end {
            return true;
        }
        let start = self.start_unix_ns.max(unix_ns.start);
        let inside_ns = self.end_unix_ns().min(unix_ns.end).saturating_sub(start);
        let whole = u128::from(self.duration_ns.max(1));
        let part = |amount: u64| (u128::from(amount) * u128::from(inside_ns) / whole) as u64;
        self.times.iter_mut().for_each(|(_, ns)| *ns = part(*ns));
        (self.start_unix_ns, self.duration_ns, self.passes) = (start, inside_ns, part(self.passes));
        inside_ns > SLIVER_NS.min(unix_ns.end.saturating_sub(unix_ns.start) / 3)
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
