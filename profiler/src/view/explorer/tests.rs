//! Tests the explorer's data on constructed slices and samples. `tests/kernel/page.rs` tests the script.

use std::sync::Arc;

use proptest::{prelude::*, test_runner::RngSeed};

use super::{Slices, build, columns::MAX_COLUMNS};
use crate::{
    document::explorer::{Explorer, Stacks},
    model::{
        Activity, Context, Frame, Gaps, GroupId, Histogram, Ledger, Mode, Names, Origin, Profile,
        Sampling, Weight, arbitrary, collector,
        families::{SOFTIRQS, SYSCALLS},
        samples::{MAX_ENTRIES, MAX_PERIODS, Period, Statement},
    },
    query::{
        flame::Flame,
        samples::scenes::{self, Party, SECOND, START, hot_row, lock_queue},
    },
    registry, render, words,
};

fn explore(sum: &Profile, slices: &Slices) -> Explorer {
    build(registry::analyse(sum), slices, &[], Mode::System)
}

/// A slice in which everything was traced, and nothing happened yet.
fn slice(start_second: u64, seconds: u64) -> Profile {
    let names = [collector::TIME, collector::SCHEDULER, collector::SOFTIRQS, SYSCALLS.collector];
    let context = Context {
        collectors: names.map(|name| (name.to_owned(), None)).into(),
        sampling: Some(Sampling { mode: Mode::Wall, frequency_hz: 99, by_cycles: true }),
        ..Context::default()
    };
    let start = words::moment(START + start_second * SECOND);
    Profile { duration_ns: seconds * SECOND, ..Profile::new(start, context) }
}

/// Adds measured time of one process, all of which was sampled in one stack of kernel functions.
fn spend(slice: &mut Profile, activity: Activity, path: &[&str], ns: u64) {
    let mut time = Ledger::default();
    time[activity] = ns;
    slice.groups.add_ledger(&GroupId::Other, &Names::other(), &time);
    let frames = Vec::from_iter(path.iter().map(|name| Frame::new(name, Origin::Kernel)));
    slice.stacks.add_stack(&GroupId::Other, activity, &frames, Weight { ns, samples: 1 });
}

fn call(slice: &mut Profile, name: &'static str, latencies: &[u64], blocked_ns: u64) {
    slice.groups.update(&GroupId::Other, &Names::other(), SYSCALLS.key(name), |row| {
        (row.latency, row.blocked_ns) = (Histogram::of(latencies), blocked_ns);
    });
}

/// The time in microseconds of a mode's stacks whose frames, from the innermost, pass a test.
fn width(stacks: &Stacks, mode: Mode, test: impl Fn(&[&str]) -> bool) -> u64 {
    let flag = stacks.modes.iter().find(|it| it.name == mode.name()).unwrap().flag;
    let step = |node: u32| node.checked_sub(1).map(|index| stacks.nodes[index as usize]);
    let passes = Vec::from_iter(stacks.stacks.iter().map(|&(node, flags, ..)| {
        let path = std::iter::successors(step(node), |&(parent, _)| step(parent));
        flags & flag != 0 && test(&Vec::from_iter(path.map(|(_, it)| &*stacks.frames[it].0)))
    }));
    let times = stacks.columns.iter().flat_map(|column| &column.times);
    times.filter(|&&(stack, _)| passes[stack]).map(|(_, us)| us).sum()
}

#[test]
fn a_lasting_root_has_a_tree_of_its_own_and_brief_holders_share_one() {
    let profile = scenes::profile(vec![lock_queue(&Party::idle(100)); 2]);
    let threads = explore(&profile, &Slices::default()).threads.unwrap();
    assert_eq!(threads.blockers[0].title, "client backend (PID 100)");
    let steps = Vec::from_iter(threads.steps.iter().map(|step| (step.parent, &*step.text)));
    let expected = [
        (None, "idle in transaction"),
        (Some(0), "lock on relation 16400 in shop (AccessExclusiveLock)"),
        (Some(1), "lock on relation 16400 in shop (AccessShareLock)"),
    ];
    assert_eq!(steps, expected);
    let is_reader = |sample: usize| threads.samples[sample][threads.dimensions.len()..] == [2];
    let readers = threads.periods[0].times.iter().filter(|&&(sample, _)| is_reader(sample));
    assert_eq!(readers.map(|(_, us)| us).sum::<u64>(), 8_000_000);

    let profile = scenes::profile((0..5).map(hot_row));
    let threads = explore(&profile, &Slices::default()).threads.unwrap();
    let roots = Vec::from_iter(threads.blockers.iter().map(|root| &*root.title));
    assert_eq!(roots, ["client backend, in brief turns"]);
}

#[test]
fn waits_that_find_no_room_in_the_trees_still_count_behind_their_root() {
    let root = Party::idle(100);
    let mut period = lock_queue(&root);
    period.times.extend((0..4000).map(|number| {
        (Party::waiter(1000 + number, &format!("mode {number}"), 3).behind(&[&root]), SECOND)
    }));
    let threads = explore(&scenes::profile([period]), &Slices::default()).threads.unwrap();
    let is_behind = |sample: usize| threads.samples[sample].len() > threads.dimensions.len();
    let behind = threads.periods[0].times.iter().filter(|&&(sample, _)| is_behind(sample));
    assert_eq!(behind.map(|(_, us)| us).sum::<u64>(), 4009 * 1_000_000);
    assert!(threads.blockers.len() == 1 && threads.steps.len() < 3010);
    assert!(threads.notes.concat().contains("blocking trees are summed"));
}

#[test]
fn the_time_of_several_clusters_is_kept_apart() {
    let times = [("main", 3), ("archive", 1)].map(|(cluster, seconds)| {
        let party = Party::waiter(7, "", 1).with_actor(|it| it.cluster = Some(cluster.into()));
        (party.behind(&[]), seconds * SECOND)
    });
    let profile = scenes::profile([Period { times: times.into(), ..Period::default() }]);
    let threads = explore(&profile, &Slices::default()).threads.unwrap();
    let index = threads.dimensions.iter().position(|it| it.name == "cluster").unwrap();
    let title =
        |sample: usize| &*threads.dimensions[index].labels[threads.samples[sample][index]].title;
    let times = Vec::from_iter(threads.periods[0].times.iter().map(|&(it, us)| (title(it), us)));
    assert_eq!(times, [("main", 3_000_000), ("archive", 1_000_000)]);
}

#[test]
fn any_number_of_slices_fits_the_columns_and_keeps_its_counts_and_its_gaps() {
    let (mut slices, mut sum) = (Slices::default(), slice(0, 0));
    for second in (0..1500).chain(3000..4500) {
        let mut slice = slice(second, 1);
        call(&mut slice, "fsync", &[1500, 1500, 3_000_000], 0);
        let softirq = slice.cpus.entry(3).or_default().rows.entry(SOFTIRQS.key("NET_RX"));
        softirq.latency = Histogram::of(&[250_000]);
        slices.add(&slice);
        sum.add(&slice);
    }
    let explorer = explore(&sum, &slices);
    assert_eq!(explorer.span.end_ms - explorer.span.start_ms, 4_500_000);
    let (latency, softirqs) = (explorer.latency.unwrap(), explorer.softirqs.unwrap());
    assert!(latency.columns.len() <= MAX_COLUMNS && latency.notes[0].contains("16.0 s"));
    let covered_ms = latency.columns.iter().map(|it| it.span.end_ms - it.span.start_ms);
    assert_eq!(covered_ms.sum::<u64>(), 3_000_000);
    let map = &latency.maps[0];
    let row = |row: usize| (&*map.rows[row].1, map.cells.iter().map(|cells| cells[row]).sum());
    assert_eq!(row(0), ("1.02 us to 2.05 us", 6000_u64));
    assert_eq!(row(map.rows.len() - 1), ("2.10 ms to 4.19 ms", 3000));
    let map = &softirqs.maps[0];
    assert_eq!((&*map.rows[0].0, map.cells.iter().flatten().sum()), ("CPU 3", 3000 * 250_u64));
}

#[test]
fn one_slice_or_none_gives_the_same_flamegraph_and_no_heatmap() {
    let (mut only, mut slices) = (slice(0, 2), Slices::default());
    spend(&mut only, Activity::Syscall, &["vfs_read"], SECOND);
    call(&mut only, "read", &[SECOND], 0);
    slices.add(&only);
    for explorer in [explore(&only, &slices), explore(&only, &Slices::default())] {
        assert!(explorer.latency.is_none() && explorer.softirqs.is_none());
        let is_read = |path: &[&str]| path[0] == "vfs_read";
        assert_eq!(width(&explorer.stacks.unwrap(), Mode::System, is_read), 1_000_000);
    }
}

#[test]
fn a_wait_for_work_ends_in_another_frame_than_a_wait_for_a_lock() {
    let mut slice = slice(0, 5);
    for (name, ns) in [("epoll_wait", 3 * SECOND), ("flock", 2 * SECOND)] {
        spend(&mut slice, Activity::Blocked, &[&format!("__x64_sys_{name}")], ns);
        call(&mut slice, name, &[ns], ns);
    }
    // Half of the sleep in this syscall is for a disk, and a stack does not show which half.
    spend(&mut slice, Activity::Blocked, &["__x64_sys_read"], SECOND);
    call(&mut slice, "read", &[SECOND], SECOND);
    slice.groups.update(&GroupId::Other, &Names::other(), SYSCALLS.key("read"), |row| {
        row.uninterruptible_ns = SECOND / 2;
    });
    let stacks = explore(&slice, &Slices::default()).stacks.unwrap();
    let ending = |frames: [&str; 2]| width(&stacks, Mode::Offcpu, |it| it.starts_with(&frames));
    assert_eq!(ending(["[idle]", "__x64_sys_epoll_wait"]), 3_000_000);
    assert_eq!(ending(["[blocked]", "__x64_sys_flock"]), 2_000_000);
    assert_eq!(ending(["[blocked or idle]", "__x64_sys_read"]), 1_000_000);
    let shade = |name| stacks.frames.iter().find(|it| it.0 == name).map(|it| stacks.shades[it.1].1);
    assert_ne!(shade("[idle]"), shade("[blocked]"));

    let mut page = Vec::new();
    let analysis = registry::analyse(&slice);
    render::html::write_report(&mut page, analysis, &Slices::default(), Mode::Wall).unwrap();
    let page = String::from_utf8(page).unwrap();
    let colour =
        |title: &str| page.split_once(title).unwrap().0.rsplit_once("background:").unwrap().1;
    assert_ne!(colour(r#"title="idle: 3.50 s"#), colour(r#"title="blocked: 2.50 s"#));
}

/// The largest samples that a profile can hold, in which no two entries are alike, and slices of deep stacks that
/// never repeat but for a narrow function in each.
#[test]
fn the_most_varied_hour_stays_under_five_megabytes_and_keeps_its_totals() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut sum = scenes::profile((0..MAX_PERIODS).map(|_| {
        let times = (0..MAX_ENTRIES / MAX_PERIODS).map(|_| {
            let waiter = Party::waiter(random.u32(1000..4000), "ShareLock", random.u64(..2000));
            (waiter.behind(&[]), SECOND)
        });
        Period { times: times.collect(), ..Period::default() }
    }));
    let text = |number| (Statement::Fingerprint(number), Arc::from(format!("{number:x<2000}")));
    (sum.samples.texts, sum.samples.keeps_texts) = ((0..2000).map(text).collect(), true);
    sum.context = slice(0, 0).context;
    let mut slices = Slices::default();
    for number in 0..225 {
        let mut slice = slice(16 * number, 16);
        for _ in 0..600 {
            let path = [9, 9, 9, 5000].map(|choices| format!("function_{}", random.u32(..choices)));
            spend(&mut slice, Activity::User, &path.each_ref().map(|it| &**it), 2_000_000);
        }
        spend(&mut slice, Activity::User, &["narrow"], 1_000_000);
        slices.add(&slice);
    }
    let explorer = explore(&sum, &slices);
    let bytes = serde_json::to_vec(&explorer).unwrap().len();
    assert!(bytes < 4_500_000, "{bytes}");

    let (threads, stacks) = (explorer.threads.unwrap(), explorer.stacks.unwrap());
    let times = threads.periods.iter().flat_map(|period| &period.times);
    let entries = MAX_ENTRIES / MAX_PERIODS * MAX_PERIODS;
    assert_eq!(times.map(|(_, us)| us).sum::<u64>(), entries as u64 * 1_000_000);
    assert!(threads.notes.concat().contains("1,500 by query and 1,500 by process"));
    assert_eq!(width(&stacks, Mode::Cpu, |_| true), 225 * 1_201_000);
    let narrow_us = width(&stacks, Mode::Cpu, |path| path[0] == "narrow");
    assert!((170_000..280_000).contains(&narrow_us), "{narrow_us} of 225000");
    assert_eq!(stacks.notes.iter().filter(|note| note.contains("keep the page small")).count(), 2);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

    #[test]
    fn each_mode_is_as_wide_as_its_own_flamegraph(mut profile in arbitrary::profile(), has_gaps: bool) {
        profile.context.sampling = slice(0, 0).context.sampling;
        profile.gaps = has_gaps.then_some(Gaps { windows: 1, total_ns: SECOND });
        let stacks = explore(&profile, &Slices::default()).stacks.unwrap();
        for mode in [Mode::System, Mode::Cpu, Mode::Offcpu, Mode::Wall] {
            let (found, truth) = (width(&stacks, mode, |_| true), Flame::new(&profile, mode).total_ns() / 1000);
            // Each stack is rounded to a microsecond.
            prop_assert!(found.abs_diff(truth) <= stacks.stacks.len() as u64, "{} for {}", found, truth);
        }
    }
}
