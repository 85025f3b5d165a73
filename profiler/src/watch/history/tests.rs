//! Tests that a history covers each moment once, however far its roll-up has got.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use super::*;
use crate::{
    model::{Gaps, Profile, counter, file},
    query::samples::{SampleQuery, scenes},
    registry, words,
};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// A moment, in seconds from the start of a six-hour summary that lies in the past.
fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(80_000 * 6 * 3600 + seconds)
}

fn recording(start: SystemTime, seconds: u64) -> Profile {
    let mut random = fastrand::Rng::with_seed(words::unix_ns(start));
    let mut profile =
        scenes::profile((0..seconds).map(|_| scenes::ordinary(&mut random, [0.1, 0.0, 0.05])));
    for period in &mut profile.samples.periods {
        period.start_unix_ns = period.start_unix_ns - scenes::START + words::unix_ns(start);
    }
    let gaps = Some(Gaps { windows: 0, total_ns: seconds * scenes::SECOND });
    Profile { started_at: start, duration_ns: 0, gaps, ..profile }
}

fn open(path: &Path) -> Folder {
    let limits = Limits {
        age: HOUR * 24 * 36_500,
        keeps_existing: false,
        bytes: u64::MAX,
        reserve: Reserve::Bytes(0),
    };
    Folder::open(path, limits).unwrap()
}

fn save(path: &Path, profile: &Profile, kind: Kind) -> Name {
    let name = Name::of(profile, kind);
    fs::write(path.join(name.to_string()), file::save_for_history(profile, true).unwrap()).unwrap();
    name
}

fn load(path: &Path, name: Name) -> Profile {
    file::load(File::open(path.join(name.to_string())).unwrap(), registry::catalog()).unwrap()
}

/// The number of files that cover a span, and their sampled time and thread time.
fn totals(path: &Path, span: std::ops::Range<SystemTime>, longest: Duration) -> (usize, [u64; 2]) {
    let contents = Contents::new(list(path).unwrap());
    let (choices, mut sums) = (contents.covering(&span, longest), [0; 2]);
    for choice in &choices {
        let mut samples = load(path, choice.name).samples;
        samples.keep_span(&(words::unix_ns(span.start)..words::unix_ns(span.end)));
        sums = [sums[0] + samples.covered_ns(), sums[1] + SampleQuery::new(&samples).total_ns()];
    }
    (choices.len(), sums)
}

fn files(path: &Path) -> BTreeMap<Name, Vec<u8>> {
    list(path)
        .unwrap()
        .into_iter()
        .map(|name| (name, fs::read(path.join(name.to_string())).unwrap()))
        .collect()
}

#[test]
fn a_roll_up_that_starts_anew_after_every_step_changes_no_total_and_no_file_of_version_1() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    for minute in 0..75 {
        let profile = recording(at(60 * minute), 60);
        let name = save(path, &profile, Kind::Period);
        if minute < 5 {
            file::save(&mut File::create(path.join(name.to_string())).unwrap(), &profile).unwrap();
        }
    }
    let (before, all) = (files(path), at(0)..at(75 * 60));
    let (count, truth) = totals(path, all.clone(), HOUR);
    assert_eq!((count, truth[0]), (75, 75 * 60 * scenes::SECOND));

    // The first twelve minutes are over 48 hours old. A crash leaves at most a half-written draft.
    let now = at(12 * 60 + 30) + 48 * HOUR;
    while RollUp::default().step(&mut open(path), now).unwrap() {
        fs::write(path.join(".watch-draft"), "half").unwrap();
        assert_eq!(totals(path, all.clone(), HOUR).1, truth);
    }
    // One hour, ten minutes and five single minutes cover the span.
    assert_eq!(totals(path, all.clone(), HOUR), (7, truth));
    assert_eq!(totals(path, all, Duration::ZERO), (75, truth));
    let after = files(path);
    for ((name, bytes), minute) in before.iter().zip(0..) {
        let (is_thinned, profile) = ((5..12).contains(&minute), load(path, *name));
        assert_eq!(after[name] != *bytes, is_thinned, "minute {minute}");
        assert_eq!(profile.counter(counter::THINNED), u64::from(is_thinned));
        assert_eq!(profile.samples.periods.len() < 60, is_thinned);
    }
    let part = at(14 * 60 + 7)..at(47 * 60 + 31);
    let (quick, full) = (totals(path, part.clone(), HOUR), totals(path, part, Duration::ZERO));
    assert_eq!((quick.0, quick.1, full.1[0]), (16, full.1, 2004 * scenes::SECOND));
}

#[test]
fn a_summary_is_made_again_when_its_recordings_change_and_says_what_it_could_not_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let names: Vec<_> =
        (0..10).map(|minute| save(path, &recording(at(60 * minute), 60), Kind::Period)).collect();
    let roll_up = || while RollUp::default().step(&mut open(path), at(700)).unwrap() {};
    roll_up();
    fs::remove_file(path.join(names[4].to_string())).unwrap();
    assert_eq!(totals(path, at(0)..at(600), HOUR).0, 9);
    fs::write(path.join(names[5].to_string()), "damaged").unwrap();
    roll_up();
    let summaries: Vec<_> =
        list(path).unwrap().into_iter().filter(|it| it.kind != Kind::Period).collect();
    assert_eq!(Vec::from_iter(summaries.iter().map(|name| name.kind)), [Kind::Summary(9)]);
    let summary = load(path, summaries[0]);
    assert_eq!((summary.span_ns(), summary.lost.values().sum()), (480 * scenes::SECOND, 1_u64));
}

#[test]
fn parts_count_until_their_recording_replaces_them() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    // A killed `watch` left two parts, and the next has written two of its own.
    for start in [0, 8, 30, 38] {
        save(path, &recording(at(start), 8), Kind::Part);
    }
    let covered = || totals(path, at(0)..at(0) + MINUTE, HOUR).1[0] / scenes::SECOND;
    assert_eq!(covered(), 32);
    let whole = recording(at(30), 30);
    let name = save(path, &whole, Kind::Period);
    assert_eq!(covered(), 46);
    open(path).write(name, &file::save_for_history(&whole, false).unwrap()).unwrap();
    assert_eq!((covered(), list(path).unwrap().len()), (46, 3));
}
