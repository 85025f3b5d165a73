//! Finds threads that wait for each other in a cycle of locks, whether or not a server breaks it in time.

use foldhash::HashSet;

use crate::{
    explain::{Facts, Found, Level, Need, Piece, Rule, facts::reaches},
    model::{Row, collector, family::Accounting, samples::ChainEnd},
    query::samples::labels,
    words::duration,
};

pub const RULE: Rule = Rule {
    id: "deadlock",
    title: "Threads deadlock",
    level: Level::Cause,
    is_fault: true,
    needs: &[Need::Samples, Need::collector(collector::TIME)],
    settings: &[],
    explained_by: &[],
    check,
};

/// The most links in a chain that is taken for a cycle. A longer one may have been cut for its length.
const MAX_LINKS: usize = 8;
/// A cycle that is not seen to last is believed only if some wait for a lock took this many nanoseconds. Readings
/// that were made at different moments can also show one.
const LONG_WAIT_NS: u64 = 500_000_000;

fn check(facts: &Facts) -> Option<Found> {
    let ends_in = |piece: &Piece, end| {
        piece.is_asleep()
            && piece.chain().is_some_and(|it| it.end == end && it.links.len() <= MAX_LINKS)
    };
    // A chain is also cut at a holder whose own holder could not be looked at.
    let wants_lock = |piece: &Piece| {
        let root = piece
            .root()
            .filter(|root| root.unknown.is_none() && facts.owners.of(&root.actor).is_some());
        root.and_then(|root| root.object.as_ref()).is_some_and(|it| it.kind.is_lock())
    };
    let lasting = facts
        .time()
        .only(|piece| piece.chain().is_some_and(|chain| chain.end == ChainEnd::Deadlock));
    let broken = facts.time().only(|piece| ends_in(piece, ChainEnd::Cut) && wants_lock(piece));
    let event = broken.usual(|piece| piece.event).map(str::to_owned);
    let waits = facts.threads.matching(move |key| {
        key.family.accounting == Accounting::Reasons && Some(key.label.name()) == event.as_deref()
    });
    let is_long = |row: &Row| row.latency.max_ns >= LONG_WAIT_NS;
    // No wait that long fits into a short tracing window, so an estimate goes by how long a cycle was sampled.
    let is_long_in_samples = || {
        let in_cycles: HashSet<_> = broken.iter().filter_map(|piece| piece.sample).collect();
        let mut times = facts.profile.samples.periods.iter().flat_map(|period| &period.times);
        times.any(|(sample, ns)| {
            *ns >= LONG_WAIT_NS && !sample.status.is_drawn && in_cycles.contains(&**sample)
        })
    };
    let is_believed = waits.rows().any(|(_, row)| is_long(row))
        || (facts.profile.is_estimate && is_long_in_samples());
    let time = lasting.and(&broken.only(|_| is_believed));
    let (root, _) = time.top(|piece| Some(&piece.root()?.actor))?;
    let is_lasting = reaches(lasting.ns(), 50, time.ns());
    let (what, advice) = match is_lasting {
        true => (
            "and nothing breaks it",
            "End one of them. Then have the program take its locks in one fixed order.",
        ),
        false => (
            "again and again, until the server cancels one of them",
            "Have every transaction lock its rows in the same order, as by sorting their keys. The server's log has the statements of each deadlock.",
        ),
    };
    let sentence = format!(
        "Threads deadlock: they wait for each other's locks in a cycle, {what}, in {}.",
        facts.who(&time)
    );
    (reaches(time.ns(), 25, facts.busy_ns) || reaches(lasting.ns(), 80, facts.profile.duration_ns))
        .then(|| Found {
            evidence: format!(
                "{sentence} {} of waiting is in or behind cycles, such as one with {}.",
                duration(time.ns()),
                labels::actor(root)
            ),
            verdict: sentence,
            advice: advice.to_owned(),
            commands: vec![format!("profiler waits {}-d 10s", facts.target_option(&time))],
            ..Found::claiming(facts, &time)
        })
}
