//! Tests the comparison of profiles and `diff --max-regression` on constructed profiles.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    model::*,
    query::{Query, cost},
};

/// One second of one process. Each syscall is given as its name, its count, and each call's time on a CPU
/// and in idle sleep.
fn profile(pid: u32, entry_ns: u64, calls: &[(&'static str, usize, u64, u64)]) -> Profile {
    let collectors = [collector::SYSCALLS, collector::SCHEDULER, collector::TIME]
        .map(|name| (name.to_owned(), None))
        .into();
    let context =
        Context { collectors, prices: Prices { entry_ns, ..<_>::default() }, ..<_>::default() };
    let mut profile = Profile::new(std::time::UNIX_EPOCH, context);
    profile.duration_ns = 1_000_000_000;
    let (id, names) = (GroupId::Process(TaskId { id: Some(pid), started_ns: 0 }), Names::default());
    for &(name, count, ns, idle_ns) in calls {
        let operation = families::SYSCALLS.key(name);
        profile.groups.update(&id, &names, operation, |row| {
            row.latency = Histogram::of(&vec![ns + idle_ns; count]);
            row.blocked_ns = idle_ns * count as u64;
        });
        profile.groups.add_time(&id, &names, &[0, ns * count as u64, 0, 0, 0, 0, 0, 0, 0, 0]);
    }
    profile
}

fn real(old: &Profile, new: &Profile) -> Vec<Difference> {
    Diff::new([old, new], [], None, None)
        .comparison
        .differences
        .into_iter()
        .filter(|difference| !difference.noise)
        .collect()
}

fn failures(old: &Profile, new: &Profile, work: Option<[f64; 2]>, limit: f64) -> Vec<&'static str> {
    let regressions = Diff::new([old, new], [], work, Some(limit)).comparison.regressions.unwrap();
    regressions.iter().map(|regression| regression.measure).collect()
}

#[test]
fn more_calls_are_told_from_slower_calls_whatever_the_pid() {
    let old = profile(1, 100, &[("read", 1000, 1000, 0), ("openat", 1000, 1000, 0)]);
    let new = profile(2, 100, &[("read", 3000, 1000, 0), ("openat", 1000, 5000, 0)]);
    let parts: Vec<_> = real(&old, &new)
        .into_iter()
        .map(|it| (it.name, it.from_count_ns, it.from_cost_ns))
        .collect();
    assert_eq!(
        parts,
        [("openat".into(), Some(0.0), Some(4e6)), ("read".into(), Some(2e6), Some(0.0))]
    );
}

#[test]
fn a_round_trip_time_is_compared_by_its_mean_however_many_segments_were_sent() {
    let connection = |segments, round_trip_ns| {
        let mut profile = profile(1, 100, &[]);
        profile.context.collectors.insert(collector::NET.to_owned(), None);
        let peer = families::OUTGOING.key(Label::Endpoint { host: "::1".into(), port: 5432 });
        profile.groups.update(&GroupId::Other, &Names::default(), peer, |row| {
            row.latency = Histogram::of(&vec![round_trip_ns; segments])
        });
        profile
    };
    let old = connection(100, 1_000_000);
    let added_ns = |new: Profile| -> Vec<f64> {
        let differences =
            &Diff::new([&old, &new], [], None, None).comparison.breakdowns["connections"];
        differences.iter().filter(|it| !it.noise).map(|it| it.added_ns).collect()
    };
    assert_eq!(added_ns(connection(9000, 1_200_000)), [0.0; 0]);
    assert_eq!(added_ns(connection(20, 5_000_000)), [4e6]);
}

#[test]
fn idle_waiting_and_a_small_wobble_are_not_ranked() {
    let old = profile(1, 100, &[("epoll_wait", 1000, 1000, 1000), ("read", 1000, 1000, 0)]);
    let new = profile(1, 110, &[("epoll_wait", 1000, 1000, 900_000), ("read", 1020, 1100, 0)]);
    assert!(real(&old, &new).is_empty() && failures(&old, &new, None, 0.01).is_empty());
}

#[test]
fn cost_that_moved_from_one_syscall_to_another_is_shown_so() {
    let old = profile(1, 100, &[("pwrite64", 1000, 21_000, 0), ("fdatasync", 1000, 280_000, 0)]);
    let new = profile(1, 100, &[("pwrite64", 1000, 302_000, 0)]);
    let moved = real(&old, &new).remove(0).moved_from.unwrap();
    assert_eq!((moved.name.as_str(), moved.time_ns), ("fdatasync", 280e6));
}

#[test]
fn the_gate_has_three_measures_and_ignores_an_operation_with_a_tiny_share() {
    let base = profile(1, 100, &[("read", 1000, 10_000, 0), ("brk", 20, 100, 0)]);
    let with = |entry_ns, reads, read_ns, brk_ns| {
        profile(1, entry_ns, &[("read", reads, read_ns, 0), ("brk", 20, brk_ns, 0)])
    };
    assert_eq!(failures(&base, &with(300, 1000, 10_000, 100), None, 1.0), ["entry_price"]);
    assert_eq!(failures(&base, &with(100, 1000, 21_000, 100), None, 1.0), ["mean_latency"]);
    assert!(failures(&base, &with(100, 1000, 19_000, 1000), None, 1.0).is_empty());
    let busier = with(100, 3000, 10_000, 100);
    assert!(
        failures(&base, &busier, None, 0.1).is_empty()
            && failures(&base, &busier, Some([1.0, 3.0]), 0.1).is_empty()
    );
    assert_eq!(failures(&base, &busier, Some([1.0, 1.0]), 0.1), ["system_time"]);
}

#[test]
fn a_few_long_stalls_a_hung_write_and_a_longer_lock_each_fail_the_gate() {
    let worse = |name: &'static str, change: fn(&mut Row)| {
        let old = profile(1, 100, &[(name, 1000, 1000, 20_000)]);
        let (mut new, id) = (old.clone(), old.groups.iter().next().unwrap().0);
        new.groups.update(id, &Names::default(), families::SYSCALLS.key(name), change);
        failures(&old, &new, None, 1.0)
    };
    assert_eq!(
        worse("fdatasync", |row| row.latency.add(&Histogram::of(&[2_000_000_000; 2]))),
        ["mean_latency"]
    );
    assert_eq!(worse("pwrite64", |row| row.unfinished.add(1, 900_000_000)), ["mean_latency"]);
    assert_eq!(
        worse("futex", |row| {
            row.latency.add(&Histogram::of(&[450_000_000; 9]));
            row.blocked_ns += 9 * 450_000_000
        }),
        ["mean_latency"]
    );
}

/// One second of a server whose backends made these waits, each given as its event, its count and its length.
/// Its checkpointer wakes up ten times, which takes `wake_ns` on a CPU each time.
fn server(wake_ns: u64, waits: &[(&'static str, usize, u64)]) -> Profile {
    use crate::postgres::families::{COLLECTOR, WAITS, role};
    let mut profile = profile(1, 100, &[("epoll_wait", 10, wake_ns, 90_000_000)]);
    profile.context.catalog = crate::registry::catalog();
    profile.context.collectors.insert(COLLECTOR.to_owned(), None);
    let in_role = |name| Names { role: Some(role(name)), ..Names::default() };
    profile.regroup(|id, _| (id.clone(), in_role("checkpointer")));
    for &(event, count, ns) in waits {
        let id = GroupId::Name("backends".to_owned());
        for key in [families::SYSCALLS.key("epoll_wait"), WAITS.key(event)] {
            profile.groups.update(&id, &in_role("client backend"), key, |row| {
                row.latency.add(&Histogram::of(&vec![ns; count]));
                row.blocked_ns += ns * count as u64;
            });
        }
    }
    profile
}

#[test]
fn a_wait_event_fails_the_gate_when_it_is_new_longer_or_far_more_frequent() {
    const MS: u64 = 1_000_000;
    let with = |event, count, ns| server(15_000, &[("Lock:tuple", 100, MS), (event, count, ns)]);
    let old = with("Client:ClientRead", 100, MS);
    for (new, measures) in [
        (with("Client:ClientWrite", 1, 900 * MS), &["new_wait"][..]),
        (with("Lock:tuple", 100, 9 * MS), &["mean_latency"]),
        (with("Lock:tuple", 2000, MS), &["wait_time"]),
        (with("Lock:tuple", 100, MS), &[]),
        (with("Client:ClientRead", 100, 500 * MS), &[]),
    ] {
        assert_eq!(failures(&old, &new, None, 0.1), measures);
    }
}

#[test]
fn the_wake_ups_of_an_idle_server_do_not_fail_the_gate() {
    assert!(failures(&server(15_000, &[]), &server(25_000, &[]), None, 0.1).is_empty());
}

#[test]
fn a_lock_whose_waits_grow_as_long_as_an_idle_pools_is_still_a_lock() {
    let [brief, long, longer] =
        [1, 200, 600].map(|ms| profile(1, 100, &[("futex", 20, 1000, ms * 1_000_000)]));
    assert_eq!(failures(&brief, &long, None, 1.0), ["mean_latency"]);
    assert!(failures(&long, &longer, None, 1.0).is_empty());
}

#[test]
fn the_gate_does_not_pass_what_it_could_not_compare() {
    let old = profile(1, 100, &[("read", 1000, 1000, 0)]);
    let [mut renamed, mut partial] = [old.clone(), old.clone()];
    renamed.regroup(|id, _| (id.clone(), Names { process: "another".into(), ..Names::default() }));
    partial.uncovered_ns.insert(collector::SYSCALLS.into(), 5);
    assert_eq!(
        [&old, &renamed, &partial]
            .map(|new| Diff::new([&old, new], [], None, Some(0.1)).why_inconclusive().is_some()),
        [false, true, true]
    );
}

#[test]
fn a_measurement_that_wobbles_is_no_change_and_a_setting_that_appears_is_one() {
    let [mut old, mut new] = [100, 130].map(|entry_ns| profile(1, entry_ns, &[]));
    old.context.settings.insert("kernel.cmdline".into(), "ro mitigations=off".into());
    new.context.settings.extend([
        ("kernel.cmdline".into(), "ro pti=on".into()),
        ("thp.enabled".into(), "always".into()),
    ]);
    let changes: Vec<_> = changes::between(&old, &new).iter().map(Change::shortened).collect();
    assert_eq!(changes, [["... mitigations=off", "... pti=on"], ["(absent)", "always"]]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

    #[test]
    fn a_profile_differs_from_itself_in_nothing(profile in arbitrary::profile()) {
        let diff = Diff::new([&profile, &profile], [], None, Some(0.0));
        prop_assert!(diff.changes.is_empty() && !diff.has_regression());
        prop_assert!(diff.comparison.differences.iter().all(|difference| difference.noise && difference.added_ns == 0.0));
    }

    #[test]
    fn what_a_sum_adds_to_one_part_is_the_other(a in arbitrary::profile(), b in arbitrary::profile()) {
        let mut sum = a.clone();
        sum.add(&b);
        let differences = Diff::new([&a, &sum], [], Some([1.0; 2]), None).comparison.differences;
        let costs = cost::Costs::of(&Query::threads(&b)).items;
        // Sleep with no wait event is itself a difference of two sums, and is never below zero.
        for difference in differences.into_iter().filter(|it| it.name != family::NO_REASON) {
            let names = Names { process: difference.process, role: difference.role.as_deref().map(crate::postgres::families::role), ..Names::default() };
            let truth = costs.get(&cost::Item { names, kind: difference.kind, title: difference.name }).map_or(0, |cost| cost.ns);
            prop_assert_eq!(difference.added_ns, truth as f64);
        }
    }
}
