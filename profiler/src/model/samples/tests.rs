//! Tests that thread samples add up, and stay true when they are reduced to fit their limits.

use std::{collections::BTreeMap, sync::Arc};

use super::{arbitrary::Generator, limits::MAX_ENTRIES, *};

const SECOND_NS: u64 = 1_000_000_000;

fn totals<K: Ord>(periods: &[Period], key: impl Fn(&Status) -> K) -> BTreeMap<K, u64> {
    let mut totals = BTreeMap::new();
    for (sample, ns) in periods.iter().flat_map(|period| &period.times) {
        *totals.entry(key(&sample.status)).or_default() += ns;
    }
    totals
}

#[test]
fn a_long_capture_stays_within_the_limits_and_keeps_its_totals_and_its_lasting_waits() {
    let mut generator = Generator(fastrand::Rng::with_seed(1));
    let stuck = Status {
        actor: Arc::new(Actor { pid: Some(99), ..Actor::default() }),
        ..Status::default()
    };
    let stuck = Arc::new(Sample { status: stuck.into(), chains: Vec::new() });
    let pool: Vec<_> = (0..3000).map(|_| generator.sample().status.clone()).collect();
    let pool: Vec<_> =
        pool.into_iter().map(|status| Arc::new(Sample { status, chains: Vec::new() })).collect();
    let (mut samples, mut all) = (Samples::default(), Vec::new());
    for second in 0..1000 {
        let mut period = generator.period(second * SECOND_NS, 0);
        let random = &mut generator.0;
        period.times.extend(
            (0..100).map(|_| (pool[random.usize(..3000)].clone(), random.u64(1..SECOND_NS / 20))),
        );
        period.times.push((stuck.clone(), SECOND_NS));
        all.push(period.clone());
        samples.push(period);
        assert!(
            samples.periods.iter().map(|period| period.times.len()).sum::<usize>() <= MAX_ENTRIES
        );
    }
    assert!(samples.resolution_ns > 0);
    assert_eq!((samples.covered_ns(), samples.frequency_hz()), (1000 * SECOND_NS, 10.0));
    assert!(samples.periods.windows(2).all(|pair| pair[0].end_unix_ns() == pair[1].start_unix_ns));
    assert_eq!(samples.periods.last(), all.last());
    let wait = |status: &Status| {
        (status.is_idle, status.state, status.event.clone(), status.syscall.clone())
    };
    assert_eq!(totals(&samples.periods, wait), totals(&all, wait));
    let [kept, exact] =
        [&samples.periods, &all].map(|periods| totals(periods, |status| status.actor.pid));
    assert_eq!(kept[&Some(99)], 1000 * SECOND_NS);
    for (pid, &ns) in &exact {
        assert!(kept[pid].abs_diff(ns) < ns / 20, "{pid:?}: {} for {ns}", kept[pid]);
    }
}

#[test]
fn shrinking_to_any_size_keeps_the_total_and_the_latest_sessions() {
    for seed in 0..40 {
        let mut generator = Generator(fastrand::Rng::with_seed(seed));
        let periods: Vec<_> =
            (0..seed % 9).map(|second| generator.period(second * SECOND_NS, 30)).collect();
        let mut samples = Samples { periods: periods.clone(), ..Samples::default() };
        samples.shrink_to(generator.0.usize(..100), generator.0.usize(..12));
        assert_eq!(
            totals(&samples.periods, |status| status.state),
            totals(&periods, |status| status.state)
        );
        let sessions = |periods: &[Period]| periods.last().map(|period| period.sessions.clone());
        assert_eq!(sessions(&samples.periods), sessions(&periods));
    }
}

#[test]
fn samples_that_are_added_out_of_order_are_kept_in_time_order() {
    let mut generator = Generator(fastrand::Rng::with_seed(2));
    let mut at = |second: u64| Samples {
        periods: vec![generator.period(second * SECOND_NS, 2)],
        ..<_>::default()
    };
    let mut sum = at(5);
    [at(1), at(3)].iter().for_each(|samples| sum.add(samples));
    assert_eq!(
        sum.periods.iter().map(|period| period.start_unix_ns / SECOND_NS).collect::<Vec<_>>(),
        [1, 3, 5]
    );
}

#[test]
fn the_texts_of_the_heaviest_statements_outlast_the_limit_on_texts() {
    let mut samples = Samples::default();
    for id in 0..100 {
        let status = Status { statement: Some(Statement::Id(id)), ..Status::default() };
        let sample = Arc::new(Sample { status: status.into(), chains: Vec::new() });
        samples.texts.insert(Statement::Id(id), "x".repeat(100_000).into());
        samples.push(Period { times: vec![(sample, 1000 - id as u64)], ..Period::default() });
    }
    assert!(samples.texts.len() <= 42 && samples.texts.contains_key(&Statement::Id(0)));
}

#[test]
fn past_their_limit_only_the_names_of_databases_in_use_are_kept() {
    let relation = Some(Relation { server: 1, database: 7, id: RelationId::Oid(1) });
    let object = Object { relation, ..Object::new(ObjectKind::DatabaseLock, "relation") };
    let status = Status { object: Some(object.into()), ..Status::default() };
    let sample = Arc::new(Sample { status: status.into(), chains: Vec::new() });
    let database_names = (0..20_000).map(|oid| ((1, oid), "test".into())).collect();
    let mut samples = Samples { database_names, ..Samples::default() };
    samples.push(Period { times: vec![(sample, 1)], ..Period::default() });
    assert_eq!(Vec::from_iter(samples.database_names.keys()), [&(1, 7)]);
}
