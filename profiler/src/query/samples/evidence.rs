//! What one period shows of the waits behind one root, and whether that is one long block or many short ones.
//!
//! A few looks can catch the same root by chance. For a lock in a database, the starts of the waiter's statement
//! and of the root's transaction are exact, and so can confirm or refute what the looks suggest.

use std::sync::Arc;

use foldhash::HashMap;

use crate::model::samples::{
    Actor, ActorKind, Chain, ChainEnd, Object, ObjectKind, Period, Sample, SessionState,
    SessionStatus, Status,
};

/// The share of a period for which one statement must wait behind a root, for the period to count as unbroken.
const STATEMENT_SHARE: f64 = 0.75;
/// The same share for a waiter whose statements are unknown, and which may therefore have waited many times.
const THREAD_SHARE: f64 = 0.89;

/// For how long the holder of a lock in a database keeps it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tenure {
    /// The lock is taken for one step of a statement, such as adding a page, and is taken again for the next.
    Step,
    /// The lock is kept until the transaction ends.
    Transaction,
    /// The client can release the lock at any time, or keep it beyond its transaction.
    AtWill,
}

impl Tenure {
    /// Returns `None` for an object that is no lock in a database.
    pub fn of(object: &Object) -> Option<Self> {
        (object.kind == ObjectKind::DatabaseLock).then(|| match object.name.split(' ').next() {
            Some("relation" | "transaction" | "virtual" | "object") => Self::Transaction,
            Some("extension" | "page" | "tuple" | "speculative" | "frozen") => Self::Step,
            _ => Self::AtWill,
        })
    }
}

/// A PID, or the name and the start of a holder that has none.
pub(super) type Identity<'a> = Result<u32, (&'a str, u64)>;

pub(super) fn identity(actor: &Actor) -> Identity<'_> {
    actor.pid.ok_or((&actor.name, actor.started_ns))
}

/// The sessions at the end of a period.
pub(super) type Sessions<'a> = HashMap<Identity<'a>, &'a SessionStatus>;

/// A waiter, with the name and the tenure of the root's lock if that is in a database.
type Wait<'a> = (&'a Actor, Option<(&'a str, Tenure)>);

/// The waits behind one root in one period.
pub(super) struct Evidence<'a> {
    root: &'a Actor,
    /// The root's session at the period's end.
    pub session: Option<&'a SessionStatus>,
    /// The time of each wait, without those that ended at a CPU.
    times: HashMap<Wait<'a>, u64>,
    /// The root's status and the chain's end in the longest sample, with that sample's time.
    pub longest: Option<(&'a Arc<Status>, ChainEnd, u64)>,
    /// The server in which the root holds a lock.
    pub server: Option<u32>,
    pub is_deadlocked: bool,
}

impl<'a> Evidence<'a> {
    /// The evidence on each root that some samples of a period waited behind.
    pub fn by_root(
        samples: impl Iterator<Item = (&'a Arc<Sample>, u64)>,
        sessions: &Sessions<'a>,
    ) -> impl Iterator<Item = (&'a Actor, Self)> {
        let mut roots = HashMap::default();
        for (sample, ns) in samples {
            for chain in &sample.chains {
                let Some(root) = chain.links.last().map(|root| &*root.actor) else { continue };
                let new = || Self {
                    root,
                    session: sessions.get(&identity(root)).copied(),
                    times: HashMap::default(),
                    longest: None,
                    server: None,
                    is_deadlocked: false,
                };
                roots.entry(root).or_insert_with(new).add(&sample.status, chain, ns);
            }
        }
        roots.into_iter()
    }

    fn add(&mut self, waiter: &'a Status, chain: &'a Chain, ns: u64) {
        let Some((root, between)) = chain.links.split_last() else { return };
        let nearest = between.last().map_or(waiter, Arc::as_ref);
        let held = nearest.object.as_deref();
        let lock = held.and_then(|object| Some((&*object.name, Tenure::of(object)?)));
        if held.is_none_or(|object| object.kind != ObjectKind::Cpu) && waiter.actor.pid.is_some() {
            // A drawn sample shows what the root held, but not for how long.
            *self.times.entry((&waiter.actor, lock)).or_default() +=
                if waiter.is_drawn { 0 } else { ns };
        }
        if self.longest.is_none_or(|(.., longest_ns)| ns > longest_ns) {
            self.longest = Some((root, chain.end, ns));
        }
        self.server = self.server.or(lock.and(nearest.session.as_ref()).map(|it| it.server));
        self.is_deadlocked |= chain.end == ChainEnd::Deadlock;
    }

    fn holds(&self, tenure: Tenure) -> bool {
        self.times.keys().any(|(_, lock)| lock.is_some_and(|(_, it)| it == tenure))
    }

    /// When the root's transaction began, if the root holds a lock that is kept until that transaction ends.
    pub fn transaction_start(&self) -> Option<u64> {
        match self.root.kind {
            ActorKind::PreparedTransaction => Some(self.root.started_ns),
            _ => {
                self.session?.transaction_start_unix_ns.filter(|_| self.holds(Tenure::Transaction))
            }
        }
    }

    /// Whether the root cannot have let go of its locks since a moment, because it has been in one transaction,
    /// or has sent no statement.
    pub fn has_kept_locks_since(&self, unix_ns: u64) -> bool {
        let idle = self.session.filter(|it| is_idle(it) && self.holds(Tenure::AtWill));
        let starts = [self.transaction_start(), idle.and_then(|it| it.statement_start_unix_ns)];
        starts.into_iter().flatten().any(|start| start <= unix_ns)
    }

    /// Whether the root's session, if it is known, began the transaction that it is in after a moment, or is in none.
    fn has_ended_transaction_since(&self, unix_ns: u64) -> bool {
        match (self.root.kind, self.session) {
            (ActorKind::PreparedTransaction, _) => self.root.started_ns > unix_ns,
            (_, Some(it)) => it.transaction_start_unix_ns.map_or(is_idle(it), |at| at > unix_ns),
            (_, None) => false,
        }
    }

    /// Whether one wait behind the root lasted nearly the whole period.
    pub fn fills(&self, period: &Period, sessions: &Sessions) -> bool {
        let latest_start = latest_start(period);
        let is_refuted = self.has_ended_transaction_since(latest_start);
        self.times.iter().any(|(&(waiter, lock), &ns)| {
            match sessions.get(&identity(waiter)).and_then(|it| it.statement_start_unix_ns) {
                _ if is_refuted && lock.is_some_and(|(_, it)| it != Tenure::AtWill) => false,
                Some(start) => ns >= part_ns(period, STATEMENT_SHARE) && start <= latest_start,
                None => ns >= part_ns(period, THREAD_SHARE),
            }
        })
    }
}

fn is_idle(session: &SessionStatus) -> bool {
    use SessionState::*;
    matches!(session.state, Some(Idle | IdleInTransaction | IdleInAbortedTransaction))
}

fn part_ns(period: &Period, share: f64) -> u64 {
    (period.duration_ns as f64 * share) as u64
}

/// The latest moment at which a wait can begin and yet fill a period, in nanoseconds since the Unix epoch.
pub(super) fn latest_start(period: &Period) -> u64 {
    period.end_unix_ns().saturating_sub(part_ns(period, STATEMENT_SHARE))
}
