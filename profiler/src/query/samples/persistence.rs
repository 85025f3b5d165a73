//! Tells a root that holds others up for long from one of many that take brief turns, as on a hot row.
//!
//! Someone may end the session of a lasting root, so a root counts as lasting only on evidence that chance
//! cannot give. A period sums its samples and loses their order, so the evidence is judged period by period.

use std::sync::Arc;

use foldhash::HashMap;

use super::SampleQuery;
use crate::model::samples::{Actor, ChainEnd, ObjectKind, Period, SessionStatus, Status};

/// A root is lasting once it has blocked for this long without a break, in nanoseconds.
pub const LASTING_NS: u64 = 900_000_000;
/// In a selection that is shorter than [`LASTING_NS`], a root must block throughout. One that is shorter than
/// this many nanoseconds has too few samples to show anything lasting.
const LEAST_SELECTION_NS: u64 = 250_000_000;
/// The share of a period for which one statement must wait behind a root, for the period to count as unbroken.
const STATEMENT_SHARE: f64 = 0.75;
/// The same share for a waiter whose statements are unknown, and which may therefore have waited many times.
const THREAD_SHARE: f64 = 0.89;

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
    /// The length of the current unbroken block, and the index of the period after it.
    run: (u64, usize),
    /// How many consecutive periods had a wait behind the root, and the index of the period after them.
    streak: (usize, usize),
    /// The index of the period after the latest lasting block.
    lasting_end: usize,
}

/// The waits behind one root in one period.
#[derive(Default)]
struct Waits<'a> {
    /// The time of each waiter, without waits that ended at a CPU.
    by_waiter: HashMap<&'a Actor, u64>,
    /// The root's status and the chain's end in the longest sample, with that sample's time.
    longest: Option<(&'a Arc<Status>, ChainEnd, u64)>,
    holds_database_lock: bool,
    is_deadlocked: bool,
}

impl<'a> SampleQuery<'a> {
    /// The course of every root that the selected threads waited behind.
    pub(super) fn courses(&self) -> HashMap<&'a Actor, Course<'a>> {
        let mut courses = HashMap::<_, Course>::default();
        let covered_ns = self.covered_ns();
        let needed_ns = covered_ns.clamp(LEAST_SELECTION_NS, LASTING_NS);
        // A capture can end with a sliver of a period that no pass fell in.
        let count = self.periods.iter().rposition(|it| !it.times.is_empty()).map_or(0, |at| at + 1);
        for (index, period) in self.periods[..count].iter().enumerate() {
            let roots = self.waits_by_root(period);
            if roots.is_empty() {
                continue;
            }
            let sessions: HashMap<_, _> =
                period.sessions.iter().map(|status| (identity(&status.actor), &**status)).collect();
            let named: foldhash::HashSet<_> = period
                .sessions
                .iter()
                .flat_map(|it| &it.blocked_by)
                .map(|it| identity(it))
                .collect();
            for (root, waits) in roots {
                let course = courses.entry(root).or_default();
                let session = sessions.get(&identity(root)).copied();
                let is_named = named.contains(&identity(root));
                let streak = if course.streak.1 == index { course.streak.0 + 1 } else { 1 };
                course.streak = (streak, index + 1);
                // Waiters that time out and retry never fill a period. The root's transaction shows the
                // block instead, if it blocked in three periods in a row and spans the last two.
                let is_one_transaction = streak >= 3
                    && waits.holds_database_lock
                    && session
                        .and_then(|session| session.transaction_start_unix_ns)
                        .is_some_and(|start| start <= self.periods[index - 1].start_unix_ns);
                let is_unbroken = is_one_transaction || waits.fills(period, &sessions);
                if is_unbroken || waits.is_deadlocked {
                    let earlier_ns = if course.run.1 == index { course.run.0 } else { 0 };
                    course.run = (earlier_ns + period.duration_ns, index + 1);
                    if course.run.0 >= needed_ns || waits.is_deadlocked {
                        course.persistence = Persistence::Ended;
                        (course.lasted_ns, course.lasting_end) = course.run;
                        course.latest = waits.longest.map(|(status, end, _)| (status, end));
                    }
                }
                let is_relevant = is_unbroken || course.persistence == Persistence::Brief;
                if (is_named && is_relevant) || (is_unbroken && !course.is_session_confirmed) {
                    course.session = session.map(|session| (session, period.end_unix_ns()));
                    course.is_session_confirmed = is_named;
                }
                course.until_unix_ns = period.end_unix_ns();
                course.was_deadlocked |= waits.is_deadlocked;
                // The sessions are read at the period's very end, so they show a lock that was just released.
                let knows_locks = waits.holds_database_lock && !period.sessions.is_empty();
                let is_still_held = !knows_locks || is_named;
                if index + 1 == count && course.lasting_end == count && is_still_held {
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

    fn waits_by_root(&self, period: &'a Period) -> HashMap<&'a Actor, Waits<'a>> {
        let mut roots = HashMap::<_, Waits>::default();
        for (sample, ns) in self.in_period(period) {
            for chain in &sample.chains {
                let Some((root, between)) = chain.links.split_last() else { continue };
                let held = between.last().unwrap_or(&sample.status).object.as_ref();
                let kind = held.map(|object| object.kind);
                let waits = roots.entry(&*root.actor).or_default();
                if kind != Some(ObjectKind::Cpu) && sample.status.actor.pid.is_some() {
                    *waits.by_waiter.entry(&sample.status.actor).or_default() += ns;
                }
                if waits.longest.is_none_or(|(.., longest_ns)| ns > longest_ns) {
                    waits.longest = Some((root, chain.end, ns));
                }
                waits.holds_database_lock |= kind == Some(ObjectKind::DatabaseLock);
                waits.is_deadlocked |= chain.end == ChainEnd::Deadlock;
            }
        }
        roots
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

impl Waits<'_> {
    /// Whether one wait behind the root lasted nearly the whole period.
    fn fills(&self, period: &Period, sessions: &HashMap<Identity, &SessionStatus>) -> bool {
        let part_ns = |share: f64| (period.duration_ns as f64 * share) as u64;
        self.by_waiter.iter().any(|(waiter, &ns)| {
            match sessions.get(&identity(waiter)).and_then(|it| it.statement_start_unix_ns) {
                Some(start) => {
                    let least_ns = part_ns(STATEMENT_SHARE);
                    ns >= least_ns && period.end_unix_ns().saturating_sub(start) >= least_ns
                }
                None => ns >= part_ns(THREAD_SHARE),
            }
        })
    }
}

/// A PID, or the name of a holder that has none.
type Identity<'a> = Result<u32, &'a str>;

fn identity(actor: &Actor) -> Identity<'_> {
    actor.pid.ok_or(&actor.name)
}
