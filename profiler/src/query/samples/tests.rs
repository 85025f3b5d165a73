//! Tests that the queries of thread samples account for all time, and tell lasting roots from brief ones.

use std::{collections::BTreeMap, sync::Arc};

use clap::ValueEnum;
use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    blockers::Node,
    scenes::{Party, SECOND, START, behind_lock, hot_row, lock_queue, profile},
    *,
};
use crate::model::samples::{Audience, Object, ObjectKind, SessionState, arbitrary::Generator};

/// Random periods of any length up to five seconds, with gaps between some.
fn random(seed: u64) -> Samples {
    let (mut generator, mut start) = (Generator(fastrand::Rng::with_seed(seed)), START);
    let periods = (0..seed % 9).map(|_| {
        let period =
            Period { duration_ns: generator.0.u64(1..5 * SECOND), ..generator.period(start, 6) };
        start = period.end_unix_ns() + generator.0.u64(..2) * 7 * SECOND;
        period
    });
    Samples { periods: periods.collect(), ..Samples::default() }
}

fn busy(samples: &Samples) -> impl Iterator<Item = &(Arc<Sample>, u64)> {
    samples.periods.iter().flat_map(|period| &period.times).filter(|(it, _)| !it.status.is_idle)
}

fn own_ns(node: &Node) -> u64 {
    node.own_ns + node.waiters.iter().map(own_ns).sum::<u64>()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

    #[test]
    fn every_way_of_dividing_the_time_adds_up_to_the_time_that_is_not_idle(seed: u64, limit in 0..4_usize, steps in 1..30_u64) {
        let samples = random(seed);
        let (query, truth) = (SampleQuery::new(&samples), busy(&samples).map(|(_, ns)| ns).sum::<u64>());
        for &dimension in Dimension::value_variants() {
            let totals = query.by(&[dimension, Dimension::Wait]);
            prop_assert!(totals.is_sorted_by(|a, b| a.ns >= b.ns));
            prop_assert_eq!(totals.iter().map(|total| total.ns).sum::<u64>(), truth);
            prop_assert_eq!(query.series(dimension, limit).iter().flat_map(|it| &it.ns).sum::<u64>(), truth);
        }
        let activity = query.activity(Dimension::Wait, limit, steps);
        prop_assert!(activity.covered_ns.len() as u64 <= steps && activity.series.len() <= limit + 1);
        prop_assert_eq!(activity.covered_ns.iter().sum::<u64>(), samples.covered_ns());
        let times = activity.series.iter().flat_map(|level| level.threads.iter().zip(&activity.covered_ns));
        prop_assert!((times.map(|(threads, &ns)| threads * ns as f64).sum::<f64>() - truth as f64).abs() < 1.0);
    }

    #[test]
    fn every_root_is_charged_with_all_the_time_behind_it(seed: u64) {
        let (samples, mut truth) = (random(seed), BTreeMap::<_, u64>::new());
        for (sample, ns) in busy(&samples) {
            for chain in &sample.chains {
                *truth.entry(chain.links.last().unwrap().actor.clone()).or_default() += ns;
            }
        }
        let roots = SampleQuery::new(&samples).blockers();
        prop_assert!(roots.is_sorted_by(|a, b| a.tree.behind_ns >= b.tree.behind_ns));
        prop_assert!(roots.iter().all(|root| own_ns(&root.tree) == root.tree.behind_ns));
        let charged = roots.iter().map(|root| (root.tree.status.actor.clone(), root.tree.behind_ns));
        prop_assert_eq!(BTreeMap::from_iter(charged), truth);
    }
}

fn persistence(periods: impl IntoIterator<Item = Period>) -> Vec<Persistence> {
    let samples = profile(periods).samples;
    SampleQuery::new(&samples).blockers().iter().map(|root| root.course.persistence).collect()
}

#[test]
fn a_root_is_ongoing_only_if_it_still_blocks_at_the_very_end() {
    let queue = lock_queue(&Party::idle(100));
    let quiet = Period { times: vec![(Party::idle(100).behind(&[]), SECOND)], ..Period::default() };
    let just_released =
        Period { sessions: vec![Party::idle(100).blocked_by(&[])], ..queue.clone() };
    assert_eq!(persistence([quiet.clone(), queue.clone()]), [Persistence::Ongoing]);
    assert_eq!(persistence([queue.clone(), Period::default()]), [Persistence::Ongoing]);
    let unsampled = Period { sessions: queue.sessions.clone(), ..quiet.clone() };
    assert_eq!(persistence([queue.clone(), unsampled]), [Persistence::Ongoing]);
    assert_eq!(persistence([queue.clone(), quiet]), [Persistence::Ended]);
    assert_eq!(persistence([queue, just_released]), [Persistence::Ended]);
}

#[test]
fn holders_that_take_turns_are_brief_even_if_the_samples_favour_one() {
    assert_eq!(persistence((0..10).map(hot_row)), [Persistence::Brief; 2]);
}

#[test]
fn a_transaction_whose_waiters_time_out_and_retry_is_lasting() {
    let mut period = lock_queue(&Party::idle(100));
    period.times.iter_mut().for_each(|(_, ns)| *ns /= 5);
    assert_eq!(persistence(vec![period.clone(); 2]), [Persistence::Brief]);
    assert_eq!(persistence(vec![period; 3]), [Persistence::Ongoing]);
}

/// A session whose transaction is 40 ms old at the end of the second with this number.
fn young(second: u64) -> Party {
    let mut party = Party::idle(100);
    party.session.transaction_start_unix_ns = Some(START + (second + 1) * SECOND - 40_000_000);
    party.session.statement_start_unix_ns = party.session.transaction_start_unix_ns;
    party
}

#[test]
fn a_young_transaction_is_not_lasting_even_if_every_look_finds_its_session_in_the_way() {
    let seconds = |lock| (0..5).map(move |second| behind_lock(&young(second), lock, SECOND));
    for lock in ["relation", "transaction 7", "tuple (0,1)"] {
        assert_eq!(persistence(seconds(lock)), [Persistence::Brief], "{lock}");
    }
    assert_eq!(persistence(seconds("advisory key 1")), [Persistence::Ongoing]);
    let prepared =
        |second: u64| Party::prepared("reused", START + (second + 1) * SECOND - 40_000_000);
    let seconds = (0..5).map(|second| behind_lock(&prepared(second), "relation", SECOND));
    assert_eq!(persistence(seconds), [Persistence::Brief; 5]);
}

#[test]
fn the_next_transaction_of_a_lasting_root_does_not_inherit_its_block() {
    let first = behind_lock(&Party::idle(100), "relation", SECOND);
    let mut next = Party::idle(100);
    next.session.transaction_start_unix_ns = Some(START + SECOND);
    let mut samples = profile([first, behind_lock(&next, "relation", SECOND / 25)]).samples;
    samples.periods[1].duration_ns = SECOND / 25;
    let course = SampleQuery::new(&samples).blockers().remove(0).course;
    assert_eq!(course.persistence, Persistence::Ended);
    assert_eq!(course.session.unwrap().0.transaction_start_unix_ns, Some(START - 250 * SECOND));
}

#[test]
fn at_one_look_a_second_a_block_needs_five_looks_or_the_word_of_the_sessions() {
    let slowly = |periods: Vec<Period>| {
        let mut samples = profile(periods).samples;
        samples.periods.iter_mut().for_each(|period| period.passes = 1);
        SampleQuery::new(&samples).blockers()[0].course.persistence
    };
    let known = behind_lock(&Party::idle(100), "relation", SECOND);
    let unknown = Period { sessions: Vec::new(), ..known.clone() };
    let after_quiet = |count| [vec![Period::default(); 5], vec![unknown.clone(); count]].concat();
    assert_eq!(slowly(vec![known]), Persistence::Ongoing);
    assert_eq!(slowly(vec![unknown.clone()]), Persistence::Brief);
    assert_eq!([4, 5].map(after_quiet).map(slowly), [Persistence::Brief, Persistence::Ongoing]);
}

#[test]
fn short_waits_show_a_lasting_root_only_if_it_cannot_have_let_go_in_between() {
    let (mut busy, mut outside) = (Party::idle(100), Party::idle(100));
    busy.session.state = Some(SessionState::Active);
    (outside.session.state, outside.session.transaction_start_unix_ns) =
        (Some(SessionState::Idle), None);
    for (root, lock, expected) in [
        (&busy, "relation", Persistence::Ongoing),
        (&busy, "extension", Persistence::Brief),
        (&busy, "advisory key 1", Persistence::Brief),
        (&outside, "advisory key 1", Persistence::Ongoing),
        (&Party::prepared("a", 1), "relation", Persistence::Ongoing),
    ] {
        assert_eq!(persistence(vec![behind_lock(root, lock, SECOND / 5); 3]), [expected], "{lock}");
    }
}

#[test]
fn the_holder_of_a_cpu_is_never_lasting() {
    let mut starved = Party::waiter(1, "", 1);
    starved.status.object = Some(Object::new(ObjectKind::Cpu, "0").into());
    let period =
        Period { times: vec![(starved.behind(&[&Party::idle(2)]), SECOND)], ..Period::default() };
    assert_eq!(persistence(vec![period; 5]), [Persistence::Brief]);
}

#[test]
fn a_span_and_a_filter_select_their_own_time() {
    let root = Party::idle(100);
    let samples = profile([hot_row(0), lock_queue(&root), hot_row(2)]).samples;
    let query = SampleQuery::new(&samples);
    assert_eq!(query.during(START + SECOND..START + 2 * SECOND).total_ns(), 10 * SECOND);
    let behind_root = query.with(Dimension::Blocker, Value::Actor(root.status.actor));
    assert_eq!(behind_root.total_ns(), 9 * SECOND);
}

#[test]
fn ephemeral_numbers_are_left_out_of_names() {
    let labels = labels::Labels { samples: &Samples::default(), audience: Audience::Stored };
    for (kind, name, stable) in [
        (ObjectKind::Socket, "tcp 10.0.0.7:40112", "socket tcp 10.0.0.7:*"),
        (ObjectKind::Socket, "tcp 10.0.0.7:5432", "socket tcp 10.0.0.7:5432"),
        (ObjectKind::File, "/pg2024/wal/00000001000000000000002F", "file /pg2024/wal/*"),
        (ObjectKind::Pipe, "81234", "pipe"),
        (ObjectKind::Futex, "0x7f00a010", "futex"),
    ] {
        assert_eq!(labels.stable_object(&Object::new(kind, name)), stable);
    }
}

#[test]
fn a_process_that_gains_a_role_stays_one_session() {
    let backend = Party::idle(100);
    let starting = backend.clone().with_actor(|actor| actor.role = None);
    let times = [&starting, &backend].map(|party| (party.behind(&[]), SECOND / 2)).into();
    let samples = profile([Period { times, ..Period::default() }]).samples;
    let totals = SampleQuery::new(&samples).by(&[Dimension::Session]);
    assert_eq!((&totals[0].values[0], totals[0].ns), (&Value::Actor(backend.status.actor), SECOND));
}
