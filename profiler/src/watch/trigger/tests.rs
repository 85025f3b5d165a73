//! Tests of the triggers on the targets, with constructed thread samples.

use super::*;
use crate::{
    model::samples::{Period, Samples, State},
    query::samples::scenes::{Party, SECOND, behind_lock, hot_row, lock_queue, profile},
};

/// Gives the triggers one period each second, and returns each cause with the second in which it fired.
fn firings(seconds: u64, period: impl Fn(u64) -> Period) -> Vec<(u64, Cause)> {
    let (mut triggers, mut recent) = (Triggers::default(), Recent::default());
    let all = profile((0..seconds).map(period)).samples;
    let observe = |(second, period): (u64, &Period)| {
        let (texts, periods) = (all.texts.clone(), vec![period.clone()]);
        recent.add(&Samples { periods, texts, keeps_texts: true, ..Samples::default() });
        let causes = triggers.observe(&Load::default(), Duration::from_secs(1), &recent);
        causes.into_iter().map(move |cause| (second, cause))
    };
    (0..).zip(&all.periods).flat_map(observe).collect()
}

fn times(firings: &[(u64, Cause)]) -> Vec<(u64, &str)> {
    firings.iter().map(|(second, cause)| (*second, cause.trigger)).collect()
}

/// A second in which some backends each spend this time in one state.
fn threads(count: u64, state: State, ns: u64) -> Period {
    let time = |pid| {
        let mut party = Party::waiter(pid as u32 + 1, "", 3);
        (party.status.state, party.status.event, party.status.object) = (state, None, None);
        (party.behind(&[]), ns)
    };
    Period { times: (0..count).map(time).collect(), ..Period::default() }
}

#[test]
fn each_pile_up_fires_once_as_a_jump_and_once_as_a_block_and_names_its_root_but_no_query_text() {
    let found = firings(700, |second| match second {
        300..320 | 500..700 => lock_queue(&Party::idle(100)),
        _ => hot_row(second),
    });
    assert_eq!(
        times(&found),
        [(302, "active_threads"), (304, "blocker"), (502, "active_threads"), (504, "blocker")]
    );
    let [jump, block] = [0, 1].map(|at| found[at].1.in_full());
    assert!(jump.contains("more in Lock:relation (mostly client backend, fingerprint 0"), "{jump}");
    assert!(block.starts_with("a blocker has held up 9 threads for 5.00 s: "), "{block}");
    for text in [jump, block] {
        assert!(text.contains("client backend (PID 100), idle in transaction"), "{text}");
        assert!(!text.contains("select"), "{text}");
    }
}

#[test]
fn a_hot_row_brief_blocks_and_steady_periodic_or_small_load_do_not_fire() {
    let busy = |count| threads(count, State::Running, SECOND);
    let loads: [&dyn Fn(u64) -> Period; 5] = [
        &hot_row,
        &|second| match second % 10 {
            ..3 => behind_lock(&Party::idle(100), "relation", SECOND),
            _ => Period::default(),
        },
        &|second| busy(60 + second * 7 % 40),
        &|second| busy(if second % 20 < 5 { 30 } else { 2 }),
        &|second| busy(if second < 100 { 0 } else { 3 }),
    ];
    for load in loads {
        assert_eq!(firings(200, load), []);
    }
}

#[test]
fn waiters_that_time_out_and_retry_do_not_hide_a_blocker() {
    let found = firings(30, |_| behind_lock(&Party::idle(100), "relation", SECOND / 5));
    assert_eq!(times(&found), [(6, "blocker")]);
}

#[test]
fn an_unbroken_uninterruptible_sleep_fires_once_and_a_thread_that_ever_runs_does_not() {
    let found = firings(60, |_| threads(2, State::Uninterruptible, SECOND));
    assert_eq!(times(&found), [(4, "stuck_thread")]);
    assert_eq!(
        found[0].1.in_full(),
        "2 threads have been in uninterruptible sleep for 5.00 s: client backend (PID 1)"
    );
    assert_eq!(firings(60, |_| threads(2, State::Uninterruptible, SECOND - 20_000)), []);
}

#[test]
fn a_large_jump_does_not_hide_a_smaller_one_soon_after_and_a_load_that_turns_periodic_stops_firing()
{
    let busy = |count| threads(count, State::Running, SECOND);
    let found = firings(200, |second| match second {
        60..100 => busy(100),
        130..150 => busy(10),
        _ => busy(1),
    });
    assert_eq!(times(&found), [(62, "active_threads"), (132, "active_threads")]);
    let found = firings(1000, |second| busy(if second >= 30 && second % 30 < 10 { 30 } else { 2 }));
    assert_eq!(times(&found), [(32, "active_threads"), (62, "active_threads")]);
}

#[test]
fn the_minute_of_samples_has_every_second_and_is_condensed_but_for_its_end() {
    let mut recent = Recent::default();
    for period in
        profile((0..100).map(|_| threads(500, State::Running, SECOND / 500))).samples.periods
    {
        recent.add(&Samples { periods: vec![period], ..Samples::default() });
    }
    let sizes: Vec<_> = recent.samples().periods.iter().map(|it| it.times.len()).collect();
    assert!(sizes.len() == 60 && sizes[..54].iter().all(|&size| size < 60), "{sizes:?}");
    assert_eq!(sizes[54..], [500; 6]);
}
