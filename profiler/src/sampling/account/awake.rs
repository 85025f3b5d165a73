//! Charges a thread's time on a CPU and in the run queue.
//!
//! A busy thread is charged to the same few samples in pass after pass. Each thread remembers its own, because
//! looking a sample up in the tally costs more than all the rest of the thread's accounting.

use std::{mem, sync::Arc};

use crate::{
    model::samples::{
        Actor, Chain, ChainEnd, Object, Sample, Session, State, Statement, Status, Text,
    },
    sampling::{
        cpus::{CpuShares, Turn},
        tally::Tally,
    },
};

/// The most places that are remembered for one thread, and the most holders for each.
const MAX_KEPT: usize = 8;

/// What is needed to charge the time for which a thread was awake.
pub struct Awake<'a> {
    pub turn: Turn,
    pub cpu: Option<u32>,
    pub cpu_object: &'a Arc<Object>,
    pub shares: &'a CpuShares,
}

/// The samples of a thread on one CPU, with one statement and in one syscall.
struct Place {
    cpu: Option<u32>,
    statement: Option<Statement>,
    syscall: Option<Text>,
    running: Arc<Sample>,
    queued: Option<Arc<Sample>>,
    /// The sample in the run queue behind each holder.
    behind: Vec<(Arc<Status>, Arc<Sample>)>,
}

#[derive(Default)]
pub struct AwakeSamples {
    /// Whose samples these are.
    owner: Option<(Arc<Actor>, Option<Arc<Session>>)>,
    places: Vec<Place>,
    is_recent: bool,
}

impl AwakeSamples {
    /// Charges the time for which a thread ran and was queued. `seen` gives its identity and its session.
    pub fn charge(
        &mut self,
        seen: &Status,
        (statement, syscall): (Option<Statement>, Option<&Text>),
        [ran_ns, queued_ns]: [u64; 2],
        awake: &Awake,
        tally: &mut Tally,
    ) {
        let owner = (&seen.actor, &seen.session);
        if self.owner.as_ref().is_none_or(|(actor, session)| (actor, session) != owner) {
            self.owner = Some((Arc::clone(&seen.actor), seen.session.clone()));
            self.places.clear();
        }
        self.is_recent = true;
        let is_here = |it: &Place| {
            (it.cpu, it.statement, it.syscall.as_ref()) == (awake.cpu, statement, syscall)
        };
        let place = find_or_add(&mut self.places, is_here, || {
            let (cpu, syscall) = (awake.cpu, syscall.cloned());
            let status = Status { statement, syscall: syscall.clone(), ..running(seen, cpu) };
            let running = tally.plain(status);
            Place { cpu, statement, syscall, running, queued: None, behind: Vec::new() }
        });
        tally.charge(&place.running, ran_ns);
        if queued_ns == 0 {
            return;
        }
        let queued = place.queued.get_or_insert_with(|| {
            let (state, object) = (State::Runnable, Some(Arc::clone(awake.cpu_object)));
            tally.plain(Status { state, object, ..Status::clone(&place.running.status) })
        });
        let mut rest_ns = queued_ns;
        for (holder, ns) in awake.shares.holders(awake.turn, queued_ns) {
            let is_same = |(known, _): &_| Arc::ptr_eq(known, holder);
            let (_, sample) = find_or_add(&mut place.behind, is_same, || {
                let chain = Chain { links: vec![Arc::clone(holder)], end: ChainEnd::Root };
                (Arc::clone(holder), tally.behind(queued, vec![chain]))
            });
            let ns = ns.min(rest_ns);
            tally.charge(sample, ns);
            rest_ns -= ns;
        }
        tally.charge(queued, rest_ns);
    }

    /// Forgets the samples if the thread has not been awake in this period.
    pub fn end_period(&mut self) {
        if !mem::take(&mut self.is_recent) {
            *self = Self::default();
        }
    }
}

/// Finds an element of a short list, or else adds it in place of the oldest.
fn find_or_add<T>(
    list: &mut Vec<T>,
    is_it: impl Fn(&T) -> bool,
    make: impl FnOnce() -> T,
) -> &mut T {
    let index = list.iter().position(is_it).unwrap_or_else(|| {
        if list.len() == MAX_KEPT {
            list.remove(0);
        }
        list.push(make());
        list.len() - 1
    });
    &mut list[index]
}

/// The status of a thread on a CPU, given what it was seen to do.
pub fn running(seen: &Status, cpu: Option<u32>) -> Status {
    let (actor, session) = (Arc::clone(&seen.actor), seen.session.clone());
    let (state, statement) = (State::Running, seen.statement);
    Status { actor, state, cpu, session, statement, ..Status::default() }
}
