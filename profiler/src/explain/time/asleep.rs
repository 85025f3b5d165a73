//! Cuts the sleep that is not idle into pieces.
//!
//! The totals are those of the wait events, syscalls and faults, as `query::idle` judges them. Some sleep that
//! tracing takes for idle is not: thread samples show a thread that is stopped, or stuck behind someone. In an
//! estimate, the thread samples give all totals.

use std::rc::Rc;

use indexmap::IndexMap;

use super::{
    delays,
    piece::{Piece, Sleep, spread},
    sources::Source,
    stack::Stack,
};
use crate::{
    model::{
        Activity, Family, Label,
        families::{FAULTS, SYSCALLS},
        family::{Accounting, Idleness},
        samples::{ObjectKind, State},
    },
    query::{
        cost::{self, Costs},
        idle::Judge,
    },
};

/// What a total of sleep is measured by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'a> {
    Event(&'a str),
    Syscall(&'a str),
    Fault,
    Stopped,
    /// A server's sleep under no wait event.
    Rest,
}

pub(super) fn add<'a>(source: &Source<'a>, out: &mut Vec<Piece<'a>>) {
    let processes = &source.processes;
    let judge = Judge::new(&source.blank.names, processes, |name| processes.context().has(name));
    let key_of = |piece: &Piece<'a>| match (
        piece.sample.map(|it| it.status.state),
        piece.event,
        piece.syscall,
    ) {
        (Some(State::Stopped | State::Frozen), ..) => Key::Stopped,
        (_, Some(event), _) if judge.reasons.is_some() => Key::Event(event),
        (Some(State::Uninterruptible), _, None) => Key::Fault,
        (None, _, None) if piece.stack.has_kernel_frame(&["fault"]) => Key::Fault,
        (.., Some(syscall)) if judge.reasons.is_none() => Key::Syscall(syscall),
        _ => Key::Rest,
    };
    let is_estimate = processes.profile.is_estimate;
    let measured = if is_estimate { Vec::new() } else { traced(source, &judge) };
    let mut totals: IndexMap<_, (u64, Vec<_>)> =
        measured.into_iter().map(|(key, ns)| (key, (ns, Vec::new()))).collect();
    for sample in source.samples.iter().filter(|sample| sample.is_asleep()) {
        let key = key_of(sample);
        let (ns, samples) = totals.entry(key).or_default();
        *ns += if is_estimate && !is_for_work(sample, key, &judge) { sample.ns } else { 0 };
        samples.push(sample);
    }
    for (key, (mut ns, mut samples)) in totals {
        // A session that waits for its client is where chains end. Its waiters' time is the cost.
        let is_on_channel = |it: &Piece| {
            it.event.is_none() && (it.is_on(ObjectKind::Pipe) || it.is_on(ObjectKind::Socket))
        };
        let is_certain =
            |it: &&Piece| key == Key::Stopped || it.chain().is_some() || is_on_channel(it);
        let certain_ns: u64 = samples.iter().copied().filter(is_certain).map(|it| it.ns).sum();
        if certain_ns / 2 > ns {
            ns = certain_ns;
            samples.retain(is_certain);
        }
        let stacks: Vec<_> =
            source.stacks.iter().filter(|it| it.is_asleep() && key_of(it) == key).collect();
        let start = out.len();
        // A server's stacks without a wait event include those in which it waits for work.
        let is_ambiguous = key == Key::Rest && !judge.is_always_working();
        let pools = [samples, if is_ambiguous { Vec::new() } else { stacks.clone() }];
        let pool = pools.into_iter().find(|pool| !pool.is_empty()).unwrap_or(vec![&source.blank]);
        spread(ns, &pool, out, |piece| label(piece, key));
        add_common_stacks(&mut out[start..], &stacks);
        // A wait event for a lock or a message says more than the code that reports it, or the syscall that it sleeps in.
        for piece in
            out[start..].iter_mut().filter(|piece| piece.event.is_some() && !piece.waits_for_disk())
        {
            let phases = piece
                .stack
                .phases
                .iter()
                .copied()
                .filter(|_| piece.event.is_some_and(|it| it.starts_with("IO:")));
            (piece.stack, piece.syscall) =
                (Rc::new(Stack { phases: phases.collect(), ..Stack::default() }), None);
        }
    }
    if let Some(delay) = delays::find(processes, &source.blank.names) {
        let key = delay.wait.map_or(Key::Rest, |name| {
            if judge.reasons.is_some() { Key::Event(name) } else { Key::Syscall(name) }
        });
        spread(delay.total_ns, &[&source.blank], out, |piece| {
            label(piece, key);
            piece.sleep = Sleep::Delay;
        });
    }
}

/// Whether a sampled sleep is a wait for work, which the sampler kept only because the thread held others up.
fn is_for_work(sample: &Piece, key: Key, judge: &Judge) -> bool {
    let is_idle = |family: &'static Family, name: &str| {
        judge.idleness(&family.key(Label::Name(name.to_owned().into()))) == Idleness::Usually
    };
    let is_asleep = sample.sample.is_some_and(|it| it.status.state == State::Asleep);
    is_asleep
        && match key {
            Key::Event(name) => judge.reasons.is_some_and(|reasons| is_idle(reasons, name)),
            Key::Syscall(name) => is_idle(&SYSCALLS, name),
            Key::Rest => judge.reasons.is_some() && !judge.is_always_working(),
            Key::Fault | Key::Stopped => false,
        }
}

fn label<'a>(piece: &mut Piece<'a>, key: Key<'a>) {
    piece.line = Activity::Blocked;
    match key {
        Key::Event(name) => piece.event = Some(name),
        Key::Syscall(name) => piece.syscall = Some(name),
        Key::Fault => piece.sleep = Sleep::InFault,
        Key::Stopped => (piece.sleep, piece.event, piece.syscall) = (Sleep::Stopped, None, None),
        Key::Rest => {}
    }
}

/// The measured totals of the sleep that is not idle.
fn traced<'a>(source: &Source<'a>, judge: &Judge) -> Vec<(Key<'a>, u64)> {
    let (processes, duration_ns) = (&source.processes, source.processes.profile.duration_ns);
    let mut totals = IndexMap::<_, u64>::new();
    for (key, row) in processes.by_key() {
        let (name, open_ns) = (key.label.name(), row.in_progress.time_within_ns(duration_ns));
        let is_cost = cost::is_cost(key.family) && key.family.accounting != Accounting::Nested;
        let own = match judge.reasons {
            Some(reasons) if key.family == reasons && judge.idleness(key) != Idleness::Usually => {
                *totals.entry(Key::Event(name)).or_default() +=
                    row.blocked_ns + row.unfinished.time_ns + open_ns;
                continue;
            }
            _ if key.family.list == FAULTS.list => Key::Fault,
            None if is_cost && key.family.list == SYSCALLS.list => Key::Syscall(name),
            _ => continue,
        };
        let cost = judge.cost(key, &row);
        *totals.entry(own).or_default() +=
            cost.asleep_ns + cost.in_progress.time_within_ns(duration_ns);
    }
    let costs = Costs::of(processes);
    let rest_ns = (costs.asleep_ns() + costs.in_progress_ns(duration_ns))
        .saturating_sub(totals.values().sum());
    totals.into_iter().chain([(Key::Rest, rest_ns)]).collect()
}

/// Gives each piece that came from a thread sample the frames that most `stacks` of its syscall and statement share.
fn add_common_stacks<'a>(pieces: &mut [Piece<'a>], stacks: &[&Piece<'a>]) {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for stack in stacks {
        for key in [(stack.syscall, Some(stack.statement)), (stack.syscall, None)] {
            groups.entry(key).or_default().push((&*stack.stack, stack.ns));
        }
    }
    let common: IndexMap<_, _> = groups
        .into_iter()
        .map(|(key, stacks)| (key, Rc::new(Stack::common(stacks.into_iter(), 50))))
        .collect();
    for piece in pieces.iter_mut().filter(|piece| piece.sample.is_some()) {
        let keys = [(piece.syscall, Some(piece.statement)), (piece.syscall, None)];
        piece.stack = keys.iter().find_map(|key| common.get(key)).cloned().unwrap_or_default();
    }
}
