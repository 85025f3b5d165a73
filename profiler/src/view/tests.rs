//! Tests that the views show constructed profiles as intended.

use super::{
    Options,
    tables::{self, Table},
    timeline::Timeline,
};
use crate::{
    diff::Diff,
    model::{Gaps, GroupId, Loss, Mode, Names, Profile, arbitrary, collector, families, file},
    registry, render,
    report::Report,
};

#[test]
fn the_table_ranks_a_stuck_call_first_and_escapes_a_hostile_name() {
    let (mut profile, mut out) = (arbitrary::sample(b"a\n\x1b[2J\xff"), Vec::new());
    profile.lose(Loss::Unpaired, 3);
    let options = Options { top: 10, errors: true, histograms: true, ..Options::default() };
    let blocks = tables::several(&[Table::Syscalls], registry::analyse(&profile), options);
    render::text::write(&mut out, &blocks).unwrap();
    let expected = r"5 calls in 2.00 s, from 2027-01-15T08:00:00Z

a\n\u{1b}[2J\xff (PID 42): 5 calls, 2.00 s
SYSCALL               CALLS  PER SEC  ERRORS    TOTAL      P50      P99      MAX
futex                     0        -       0        -        -        -        -
    + 1 unfinished, 2.00 s inside the capture
read                      5      2.5       1  9.40 us  1.12 us  5.00 us  5.00 us
    1 EAGAIN
     1.02 us .. 2.05 us            4 |######################################
     2.05 us .. 4.10 us            0 |
     4.10 us .. 8.19 us            1 |##########

Lost: 3 events are missing: the probes saw only the start or only the end
";
    assert_eq!(String::from_utf8(out).unwrap(), expected);
}

#[test]
fn a_p99_of_a_few_calls_is_marked_and_explained_once_only_if_it_comes_from_windows() {
    for gaps in [None, Some(Gaps { windows: 2, total_ns: 60_000_000_000 })] {
        let mut profile = Profile { gaps, ..arbitrary::sample(b"a") };
        profile.context.collectors.insert(collector::SYSCALLS.to_owned(), None);
        let (analysis, options) =
            (registry::analyse(&profile), Options { top: 10, ..Options::default() });
        let (mut text, mut page) = (Vec::new(), Vec::new());
        render::text::write(&mut text, &tables::several(&[Table::Syscalls; 2], analysis, options))
            .unwrap();
        render::html::write_report(&mut page, analysis, &<_>::default(), Mode::System).unwrap();
        let [text, page] = [text, page].map(|out| String::from_utf8(out).unwrap());
        for out in [&text, &page] {
            let marks = ["~5.00 us", "~ This p99"].map(|mark| out.contains(mark));
            assert_eq!(marks, [gaps.is_some(); 2], "{out}");
        }
        assert!(text.matches("~ This p99").count() <= 1, "{text}");
        let report = serde_json::to_value(Report::new(analysis)).unwrap();
        let rows = report["processes"][0]["syscalls"].as_array().unwrap();
        let read = rows.iter().find(|row| row["name"] == "read").unwrap();
        assert_eq!(read.get("p99_is_rough"), gaps.map(|_| true.into()).as_ref());
        assert_eq!(read.get("p99_high_ns"), gaps.map(|_| ().into()).as_ref());
    }
}

#[test]
fn a_new_family_reaches_recordings_and_every_output_through_its_declaration_alone() {
    let [old, new] = [10, 200].map(|naps| {
        let (profile, mut bytes) = (arbitrary::with_invented_family(naps), Vec::new());
        file::save(&mut bytes, &profile).unwrap();
        let without_it = file::load(&bytes[..], registry::catalog()).unwrap();
        assert_eq!(without_it.losses(), [(Loss::Unknown, 1)].into());
        file::load(&bytes[..], profile.context.catalog).unwrap()
    });
    let (analysis, options) = (registry::analyse(&new), Options { top: 10, ..Options::default() });
    let row = &serde_json::to_value(Report::new(analysis)).unwrap()["processes"][0]["naps"][0];
    assert_eq!((&row["name"], &row["count"]), (&"siesta".into(), &200.into()));

    let written = |write: &dyn Fn(&mut Vec<u8>)| {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    };
    let mut recorded = Table::all(new.context.catalog);
    recorded.retain(|table| table.is_in(&new));
    let text = written(&|out| {
        render::text::write(out, &tables::several(&recorded, analysis, options)).unwrap()
    });
    assert!(
        text.contains("cat (PID 42): 200 naps, 1.00 s\nNAP ") && text.contains("\nsiesta "),
        "{text}"
    );
    let page = written(&|out| {
        render::html::write_report(out, analysis, &<_>::default(), Mode::System).unwrap()
    });
    assert!(page.contains("The naps of all processes") && page.contains("cat: siesta"), "{page}");
    assert!(
        written(&|out| render::hlog::write(out, &new, None).unwrap())
            .contains("Tag=cat/42/siesta:nap,")
    );
    let diff = Diff::new([&old, &new], [], None, None);
    let blocks = super::diff::all(&diff, [registry::analyse(&old), analysis], 10);
    let text = written(&|out| render::text::write(out, &blocks).unwrap());
    assert!(text.contains("+475 ms  25.0 ms   500 ms  cat: siesta"), "{text}");
}

#[test]
fn the_timeline_shows_a_wait_for_a_file_lock_while_it_lasts_and_never_an_idle_futex() {
    const SECOND: u64 = 1_000_000_000;
    for (key, busy) in
        [(families::SYSCALLS.key("flock"), "1.00"), (families::FUTEXES.key("0x10"), "0.00")]
    {
        let mut timeline = Timeline::default();
        for second in 1..=3 {
            let mut slice = Profile {
                duration_ns: SECOND,
                ..Profile::new(std::time::UNIX_EPOCH, <_>::default())
            };
            slice.context.collectors.insert(key.family.collector.to_owned(), None);
            slice.groups.update(&GroupId::Other, &Names::other(), key.clone(), |row| {
                if second < 3 { &mut row.in_progress } else { &mut row.unfinished }
                    .add(1, second * SECOND);
            });
            timeline.add(&slice);
        }
        let mut out = Vec::new();
        render::text::write(&mut out, &timeline.table(9)).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert_eq!(text.matches(&format!("{busy} |")).count(), 3, "{text}");
    }
}

#[test]
fn the_timeline_marks_each_coverage_and_shows_a_hung_sync_in_every_slice_that_it_spans() {
    const SECOND: u64 = 1_000_000_000;
    let (mut timeline, mut start) = (Timeline::default(), std::time::UNIX_EPOCH);
    // Each time slice has a length, a gap between tracing windows, and the time of one sync syscall
    // while in progress and once finished.
    for (seconds, gap, in_progress, finished) in
        [(1, 0, 1, 0), (1, 0, 2, 0), (2, 0, 0, 3), (1, 3, 0, 1), (0, 5, 0, 0)]
    {
        let mut slice = Profile::new(start, <_>::default());
        slice.context.collectors.insert(collector::SYSCALLS.to_owned(), None);
        slice.duration_ns = seconds * SECOND;
        slice.gaps = (gap != 0).then_some(Gaps { windows: seconds, total_ns: gap * SECOND });
        slice.groups.update(
            &GroupId::Other,
            &Names::other(),
            families::SYSCALLS.key("fsync"),
            |row| {
                row.in_progress.add(in_progress.min(1), in_progress * SECOND);
                if finished != 0 {
                    row.add_one(None, finished * SECOND);
                }
            },
        );
        timeline.add(&slice);
        start = slice.ended_at();
    }
    let mut out = Vec::new();
    render::text::write(&mut out, &timeline.table(9)[..1]).unwrap();
    let expected = "\
START      LENGTH  COVERAGE         EVENTS  BUSY              LARGEST COST
00:00:00   1.00 s  exact                 0  1.00 |##########  [other]: fsync
00:00:01   1.00 s  exact                 0  1.00 |##########  [other]: fsync
00:00:02   2.00 s  exact                 1  0.50 |#####       [other]: fsync
00:00:04   4.00 s  windowed 25.0%        1  1.00 |##########  [other]: fsync
00:00:08   5.00 s  sampled               -     - |            -
";
    assert_eq!(String::from_utf8(out).unwrap(), expected);
}

#[test]
fn the_timeline_marks_a_slice_whose_losses_matter() {
    let (mut timeline, mut out) = (Timeline::default(), Vec::new());
    for lost in [0, 3] {
        let mut slice = arbitrary::sample(b"cat");
        slice.lose(Loss::Unpaired, lost);
        timeline.add(&slice);
    }
    render::text::write(&mut out, &timeline.table(10)).unwrap();
    assert_eq!(String::from_utf8(out).unwrap().matches("exact, with losses").count(), 1);
}

#[test]
fn the_profilers_share_of_the_cpus_is_right_in_a_span_with_no_reading_of_the_counters() {
    let mut profile = arbitrary::sample(b"a");
    (profile.context.host.cpus, profile.overhead_ns) = (2, 40_000_000);
    let mut text = Vec::new();
    render::text::write(&mut text, &super::machine::counters(&profile)).unwrap();
    assert!(String::from_utf8(text).unwrap().contains(" 1.0% of the CPUs"));
}
