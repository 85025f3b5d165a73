//! Tells a root that holds others up for long from one of many that take brief turns, as on a hot row.
//!
//! Someone may end the session of a lasting root, so a root counts as lasting only on evidence that chance
//! cannot give. A period sums its samples and loses their order, so the evidence is judged period by period.

use std::sync::Arc;

use foldhash::HashMap;

use super::{
    SampleQuery,
    evidence::{self, Evidence, Sessions, identity},
};
use crate::model::samples::{Actor, ChainEnd, Period, SessionStatus, Status};

/// A root is lasting once it has blocked for this long without a break, in nanoseconds.
pub const LASTING_NS: u64 = 900_000_000;
/// In a selection that is shorter than [`LASTING_NS`], a root must block throughout. One that is shorter than
/// this many nanoseconds has too few samples to show anything lasting.
const LEAST_SELECTION_NS: u64 = 250_000_000;
/// How many passes must have seen a block that the root's session does not confirm. In a selection with fewer, all
/// must have, and one is never enough.
const NEEDED_PASSES: u64 = 5;

/// Whether a root held others up for long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Persistence {
    /// The root blocked without a break for long, and still did at the end of the selection.
    Ongoing,
    /// The root blocked without a break for long, but not at the end of the selection.
    Ended,
    /// The root blocked only for moments, or held only a CPU, which the scheduler shares out.
    #[default]
    Brief,
}

impl Persistence {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ongoing => "ongoing",
            Self::Ended => "ended",
            Self::Brief => "brief",
        }
    }
}

/// What the periods show of one root over time.
#[derive(Default)]
pub struct Course<'a> {
    pub persistence: Persistence,
    /// The length of the latest unbroken block that was lasting.
    pub lasted_ns: u64,
    /// The end of the last period in which anyone waited behind the root.
    pub until_unix_ns: u64,
    /// Whether the root was ever part of a deadlock.
    pub was_deadlocked: bool,
    /// The root's session when it was last seen to block, and that moment in nanoseconds since the Unix epoch.
    pub session: Option<(&'a SessionStatus, u64)>,
    /// What the root did in the last period of its lasting block, and why the chains ended at it.
    pub(super) latest: Option<(&'a Arc<Status>, ChainEnd)>,
    /// Whether `session` is from a moment at which another session named the root as its blocker.
    is_session_confirmed: bool,
    /// The latest unbroken block.
    run: Run,
    /// How many consecutive periods had a wait behind the root, and the index of the period after them.
    streak: (usize, usize),
    /// The index of the period after the latest lasting block.
    lasting_end: usize,
}

/// Consecutive periods in which a root blocked without a break.
#[derive(Clone, Copy, Default)]
struct Run {
    ns: u64,
    passes: u64,
    /// The index of the period after the last.
    end: usize,
    /// When the transaction that blocks began, in nanoseconds since the Unix epoch.
    transaction_start: Option<u64>,
}

impl Run {
    /// Adds the period with an index, or starts anew with it after a gap or with another transaction.
    fn extend(&mut self, index: usize, period: &Period, transaction_start: Option<u64>) {
        let starts = self.transaction_start.zip(transaction_start);
        if self.end != index || starts.is_some_and(|(earlier, later)| earlier != later) {
            *self = Self::default();
        }
        *self = Self {
            ns: self.ns + period.duration_ns,
            passes: self.passes + period.passes,
            end: index + 1,
            transaction_start: transaction_start.or(self.transaction_start),
        };
    }
}

impl<'a> SampleQuery<'a> {
    /// The course of every root that the selected threads waited behind.
    pub(super) fn courses(&self) -> HashMap<&'a Actor, Course<'a>> {
        let mut courses = HashMap::<_, Course>::default();
        let needed_ns = self.covered_ns().clamp(LEAST_SELECTION_NS, LASTING_NS);
        // A capture can end with a sliver of a period that no pass fell in.
        let count = self.periods.iter().rposition(|it| !it.times.is_empty()).map_or(0, |at| at + 1);
        let periods = &self.periods[..count];
        let needed_passes = periods.iter().map(|it| it.passes).sum::<u64>().clamp(2, NEEDED_PASSES);
        for (index, period) in periods.iter().enumerate() {
            if self.in_period(period).all(|(sample, _)| sample.chains.is_empty()) {
                continue;
            }
            let sessions: Sessions =
                period.sessions.iter().map(|status| (identity(&status.actor), &**status)).collect();
            let named: foldhash::HashSet<_> = period
                .sessions
                .iter()
                .flat_map(|it| &it.blocked_by)
                .map(|it| identity(it))
                .collect();
            for (root, seen) in Evidence::by_root(self.in_period(period), &sessions) {
                let course = courses.entry(root).or_default();
                let is_named = named.contains(&identity(root));
                let streak = if course.streak.1 == index { course.streak.0 + 1 } else { 1 };
                course.streak = (streak, index + 1);
                // Waiters that time out and retry never fill a period. The root's session shows the block
                // instead, if it blocked in three periods in a row and kept its locks through the last two.
                let is_one_hold =
                    streak >= 3 && seen.has_kept_locks_since(periods[index - 1].start_unix_ns);
                let is_unbroken = is_one_hold || seen.fills(period, &sessions);
                if is_unbroken || seen.is_deadlocked {
                    course.run.extend(index, period, seen.transaction_start());
                    let is_certain = course.run.passes >= needed_passes
                        || (is_named && seen.has_kept_locks_since(evidence::latest_start(period)));
                    if (course.run.ns >= needed_ns && is_certain) || seen.is_deadlocked {
                        course.persistence = Persistence::Ended;
                        (course.lasted_ns, course.lasting_end) = (course.run.ns, index + 1);
                        course.latest = seen.longest.map(|(status, end, _)| (status, end));
                    }
                }
                let is_relevant =
                    course.lasting_end == index + 1 || course.persistence == Persistence::Brief;
                if is_relevant && (is_named || (is_unbroken && !course.is_session_confirmed)) {
                    course.session = seen.session.map(|session| (session, period.end_unix_ns()));
                    course.is_session_confirmed = is_named;
                }
                course.until_unix_ns = period.end_unix_ns();
                course.was_deadlocked |= seen.is_deadlocked;
                // The sessions are read at the period's very end, so they show a lock that was just released.
                let knows_locks =
                    || period.sessions.iter().any(|it| Some(it.session.server) == seen.server);
                if index + 1 == count && course.lasting_end == count && (is_named || !knows_locks())
                {
                    course.persistence = Persistence::Ongoing;
                }
            }
        }
        if let Some(last) = count.checked_sub(1).map(|index| &self.periods[index]) {
            let recent = courses.iter_mut().filter(|(_, course)| course.lasting_end + 1 == count);
            recent.for_each(|(root, course)| course.confirm(root, last));
        }
        courses
    }
}

impl<'a> Course<'a> {
    /// Marks a block that lasted up to the `last` period as ongoing, if sessions still wait for the same
    /// transaction at that period's end. A short last period may have too few samples to show the block itself.
    fn confirm(&mut self, root: &Actor, last: &'a Period) {
        let is_root = |actor: &Arc<Actor>| identity(actor) == identity(root);
        let is_named = last.sessions.iter().any(|session| session.blocked_by.iter().any(is_root));
        let session = last.sessions.iter().find(|session| is_root(&session.actor));
        let start = session.and_then(|session| session.transaction_start_unix_ns);
        let earlier_start = self.session.and_then(|(session, _)| session.transaction_start_unix_ns);
        if self.persistence == Persistence::Ended
            && !self.was_deadlocked
            && is_named
            && start == earlier_start
        {
            self.persistence = Persistence::Ongoing;
            self.session = session.map(|session| (&**session, last.end_unix_ns()));
        }
    }
}
