//! The file names of recordings in the history, such as `watch-20261225T030000.004Z-60s.kprof`.
//!
//! A name gives the recording's kind, its start in UTC and its length.

use std::{
    fs, io,
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use crate::model::Profile;

/// A recording ends a moment after its minute does, so one that overlaps a requested time range by
/// no more than this gives that range only its thread samples.
pub(super) const OVERLAP_TOLERANCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A regular recording. Regular recordings follow each other with no gap or overlap.
    Period,
    /// A full capture, the longer trace that an incident triggers. Its counts are also in the
    /// regular recording that covers the same time.
    Incident,
    /// A few seconds of the regular recording in progress, which replaces its parts when it is saved. Parts
    /// that a killed `watch` left behind count as regular recordings.
    Part,
    /// The thinned sum of this many recordings, which stay in the folder too. It only makes long spans quick to read.
    Summary(u32),
}

/// The parts of a recording's file name. Names sort by their start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    /// When the recording starts, rounded down to a millisecond.
    pub start: SystemTime,
    pub(super) seconds: u32,
    pub kind: Kind,
}

impl Name {
    pub fn of(profile: &Profile, kind: Kind) -> Self {
        let millis = profile.started_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let seconds = Duration::from_nanos(profile.span_ns()).as_secs_f64().round().max(1.0) as u32;
        Self { start: UNIX_EPOCH + Duration::from_millis(millis as u64), seconds, kind }
    }

    /// Accepts only a name that is spelled exactly as `watch` writes it, so no other file is ever
    /// deleted.
    fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once('-')?;
        let (rest, ending) = rest.split_once('s')?;
        let (time, seconds) =
            rest.split_once('-').filter(|(time, _)| time.len() == 20 && time.is_ascii())?;
        let time = format!(
            "{}-{}-{}:{}:{}",
            &time[..4],
            &time[4..6],
            &time[6..11],
            &time[11..13],
            &time[13..]
        );
        let kind = match kind {
            "watch" => Kind::Period,
            "part" => Kind::Part,
            "summary" => {
                Kind::Summary(ending.strip_prefix('-')?.strip_suffix(".cache")?.parse().ok()?)
            }
            _ => Kind::Incident,
        };
        let name = Self {
            start: humantime::parse_rfc3339(&time).ok()?,
            seconds: seconds.parse().ok()?,
            kind,
        };
        (name.to_string() == text).then_some(name)
    }

    pub fn end(self) -> SystemTime {
        self.start + Duration::from_secs(self.seconds.into())
    }

    pub(super) fn middle(self) -> SystemTime {
        self.start + Duration::from_secs(self.seconds.into()) / 2
    }

    /// How much of the recording lies in the span from `since` to `until`.
    pub fn shared(self, since: SystemTime, until: SystemTime) -> Duration {
        self.end().min(until).duration_since(self.start.max(since)).unwrap_or_default()
    }

    /// Whether the recording's traced counts and stacks belong in a report on the span from `since` to `until`.
    pub fn overlaps(self, since: SystemTime, until: SystemTime) -> bool {
        let length = |from: SystemTime, to: SystemTime| to.duration_since(from).unwrap_or_default();
        self.shared(since, until)
            > OVERLAP_TOLERANCE.min(length(self.start, self.end()).min(length(since, until)) / 2)
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let time = humantime::format_rfc3339_millis(self.start).to_string().replace(['-', ':'], "");
        let seconds = self.seconds;
        match self.kind {
            Kind::Period => write!(f, "watch-{time}-{seconds}s.kprof"),
            Kind::Incident => write!(f, "incident-{time}-{seconds}s.kprof"),
            Kind::Part => write!(f, "part-{time}-{seconds}s.kprof"),
            // The ending keeps a summary out of `*.kprof`, whose sum would count its time twice.
            Kind::Summary(count) => write!(f, "summary-{time}-{seconds}s-{count}.cache"),
        }
    }
}

/// Lists the recordings in a folder, the oldest first. Only regular files count.
pub fn list(folder: &Path) -> io::Result<Vec<Name>> {
    let name = |entry: fs::DirEntry| {
        Name::parse(entry.file_name().to_str()?)
            .filter(|_| entry.file_type().is_ok_and(|kind| kind.is_file()))
    };
    let mut names: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(name).collect();
    names.sort_unstable();
    Ok(names)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn at(millis: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(millis)
    }

    #[test]
    fn fuzz_only_its_own_spelling_is_a_name() {
        crate::fuzz::run(&["incident-20261225T030000.004Z-60s.kprof"], 1, |bytes| {
            let text = String::from_utf8_lossy(bytes);
            Name::parse(&text)
                .inspect(|name| assert!(name.to_string() == text && name.end() >= name.start))
                .is_some()
        });
    }

    #[test]
    fn ten_minutes_are_ten_recordings_though_each_ends_late() {
        let minutes = (0..30).map(|minute| Name {
            start: at(minute * 60_000 + 900),
            seconds: 60,
            kind: Kind::Period,
        });
        let count = |since, until| {
            minutes.clone().filter(|name| name.overlaps(at(since), at(until))).count()
        };
        assert_eq!(
            [count(300_000, 900_000), count(310_000, 311_000), count(350_000, 370_000)],
            [10, 1, 2]
        );
    }

    #[test]
    fn a_name_that_is_nearly_ours_is_not() {
        assert!(Name::parse("watch-20261225T030000.004Z-60s.kprof").is_some());
        for text in [
            "keep-20261225T030000.004Z-60s.kprof",
            "watch-20261225T030000.004Z-060s.kprof",
            "watch-20261225T030000.004Z-60s.kprof.bak",
            "watch-2026é25T030000.004Z-60s.kprof",
        ] {
            assert_eq!(Name::parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn a_name_reads_back(millis in 0..1_u64 << 44, seconds: u32, is_incident: bool) {
            let name = Name { start: at(millis), seconds, kind: if is_incident { Kind::Incident } else { Kind::Period } };
            prop_assert_eq!(Name::parse(&name.to_string()), Some(name));
        }
    }
}
