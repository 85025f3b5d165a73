//! Tests that episodes are found to the second in constructed, noisy load, and that noise alone has none.

use std::sync::Arc;

use super::*;
use crate::{
    model::samples::{Samples, State},
    query::samples::scenes::{self, Party, SECOND, START},
    registry,
};

const LIGHT: [f64; 3] = [0.4, 0.1, 0.2];
const HEAVY: [f64; 3] = [2.0, 4.0, 6.0];
const STORM: [f64; 3] = [2.0, 14.0, 0.5];

enum Load {
    Ordinary([f64; 3]),
    /// Nine threads wait behind one.
    Blocked,
}

fn samples(seed: u64, phases: &[(u64, Load)]) -> Samples {
    let mut random = fastrand::Rng::with_seed(seed);
    let seconds = phases.iter().flat_map(|(length, load)| (0..*length).map(move |_| load));
    let period = |load: &Load| match load {
        Load::Ordinary(threads) => scenes::ordinary(&mut random, *threads),
        Load::Blocked => scenes::lock_queue(&Party::idle(100)),
    };
    scenes::profile(seconds.map(period)).samples
}

/// The first and the last second of each episode, in time order.
fn found(samples: &Samples) -> Vec<[u64; 2]> {
    let empty = scenes::profile([]);
    let stretches = find(&samples.periods, |status| registry::analyse(&empty).class(status));
    let seconds = |it: &Stretch| [it.whole().start, it.whole().end].map(|ns| (ns - START) / SECOND);
    let mut spans: Vec<_> = stretches.iter().map(seconds).collect();
    spans.sort_unstable();
    spans
}

#[track_caller]
fn assert_near(found: &[[u64; 2]], truth: &[[u64; 2]]) {
    let is_near =
        found.as_flattened().iter().zip(truth.as_flattened()).all(|(a, b)| a.abs_diff(*b) <= 1);
    assert!(found.len() == truth.len() && is_near, "{found:?} for {truth:?}");
}

#[test]
fn a_steady_load_has_no_episode_however_heavy_it_is() {
    for (seed, threads) in (0..12).zip([LIGHT, HEAVY, STORM, [0.0; 3]].into_iter().cycle()) {
        let mut samples = samples(seed, &[(300, Load::Ordinary(threads))]);
        assert_near(&found(&samples), &[]);
        samples.condense();
        assert_near(&found(&samples), &[]);
        samples.shrink_to(1000, 30);
        assert_near(&found(&samples), &[]);
    }
    assert_near(&found(&samples(0, &[(60, Load::Blocked)])), &[]);
}

#[test]
fn episodes_keep_their_edges_and_sizes_when_the_samples_are_reduced() {
    for seed in 0..8 {
        let calm = || (150, Load::Ordinary(LIGHT));
        let mut samples = samples(
            seed,
            &[calm(), (20, Load::Blocked), calm(), (20, Load::Ordinary(STORM)), calm()],
        );
        let truth = [[150, 170], [320, 340]];
        assert_near(&found(&samples), &truth);
        samples.condense();
        samples.shrink_to(500, 12);
        assert!(samples.periods.len() <= 12);
        assert_near(&found(&samples), &truth);
        let blocked = find(&samples.periods, |_| Class::Lock)
            .into_iter()
            .find(|it| it.whole().start < START + 160 * SECOND);
        assert_eq!(blocked.unwrap().busy_ns.div_ceil(10 * SECOND + SECOND / 10), 20);
    }
}

#[test]
fn a_block_is_found_though_the_number_of_active_threads_stays_the_same() {
    let busy = || (60, Load::Ordinary([2.0, 3.0, 4.0]));
    assert_near(&found(&samples(1, &[busy(), (20, Load::Blocked), busy()])), &[[60, 80]]);
}

#[test]
fn a_shift_among_the_usual_waits_of_a_fixed_pool_is_an_episode_only_if_the_work_stalls() {
    let with = |running: f64| {
        let steady = |[running, queued, locked]: [f64; 3]| {
            let mut period = scenes::ordinary(&mut fastrand::Rng::with_seed(0), [1.0; 3]);
            for (state, threads) in
                [(State::Running, running), (State::Runnable, queued), (State::Asleep, locked)]
            {
                let count = period.times.iter().filter(|it| it.0.status.state == state).count();
                let own = period.times.iter_mut().filter(|it| it.0.status.state == state);
                own.for_each(|(sample, ns)| {
                    Arc::make_mut(&mut Arc::make_mut(sample).status).is_drawn = true;
                    *ns = (threads * 1e9) as u64 / count as u64;
                });
            }
            period
        };
        let load = |second| {
            if (60..80).contains(&second) { [running, 4.0, 88.0] } else { [2.0, 44.0, 46.0] }
        };
        found(&scenes::profile((0..140).map(|second| steady(load(second)))).samples)
    };
    assert_near(&with(1.8), &[]);
    assert_near(&with(0.3), &[[60, 80]]);
}

#[test]
fn the_rush_after_a_block_is_an_episode_of_its_own() {
    let calm = || (60, Load::Ordinary(LIGHT));
    let phases = [calm(), (20, Load::Blocked), (15, Load::Ordinary(HEAVY)), calm()];
    assert_near(&found(&samples(2, &phases)), &[[60, 80], [80, 95]]);
}

#[test]
fn an_episode_is_found_within_a_long_rise_and_at_the_ends_of_a_span() {
    let day = || (100, Load::Ordinary([1.9, 1.0, 1.0]));
    let phases = [(200, Load::Ordinary([0.0; 3])), day(), (20, Load::Ordinary(STORM)), day()];
    assert_near(&found(&samples(3, &phases)), &[[200, 420], [300, 320]]);
    let phases = [(10, Load::Blocked), (25, Load::Ordinary(LIGHT)), (20, Load::Ordinary(STORM))];
    assert_near(&found(&samples(4, &phases)), &[[0, 10], [35, 55]]);
}

#[test]
fn drawn_samples_make_no_holder_of_a_hot_row_a_lasting_blocker() {
    let mut samples = samples(5, &[(30, Load::Ordinary([1.5, 10.0, 85.0]))]);
    samples.condense();
    assert!(samples.periods.iter().all(|period| period.times.len() < 60));
    let roots = crate::query::samples::SampleQuery::new(&samples).blockers();
    assert!(roots.iter().all(|root| root.course.lasted_ns == 0) && !roots.is_empty());
}

#[test]
fn any_periods_give_episodes_that_lie_within_them() {
    for seed in 0..60 {
        let mut generator =
            crate::model::samples::arbitrary::Generator(fastrand::Rng::with_seed(seed));
        let periods: Vec<_> = (0..seed)
            .map(|second| {
                generator.period(START + second * SECOND, (second % 20 / 10 * 30) as usize)
            })
            .collect();
        let end = periods.iter().map(Period::end_unix_ns).max();
        for stretch in find(&periods, |status| Class::of(status, |_| None)) {
            assert!(START <= stretch.whole().start && Some(stretch.whole().end) <= end);
        }
    }
}
