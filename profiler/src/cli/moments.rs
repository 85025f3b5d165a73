//! Parses points in time as people write them, such as `03:00`, `yesterday` or `1h`.
//!
//! jiff reads the dates, times, offsets and zones. This module only brings the text into the form that jiff
//! expects, and resolves the result against the clock.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{
    Timestamp, ToSpan, ZonedDateTime, civil,
    fmt::temporal::{Pieces, PiecesOffset},
    tz::TimeZone,
};

use super::options::parse_duration;

const FORMS: &str = "write 03:00, yesterday, 2026-01-31, '2026-01-31 03:00', '2026-01-31 03:00 UTC', \
    1h (ago) or now";
/// The date that stands in for a missing one, because jiff reads a zone only after a date.
const ANY_DATE: &str = "2000-01-01";
/// The words for days, with their distance from today.
const DAYS: [(&str, i64); 3] = [("yesterday", -1), ("today", 0), ("tomorrow", 1)];

/// A point in time as the user wrote it, before it is resolved against the clock and the time zone.
#[derive(Clone, Debug)]
pub enum Moment {
    Ago(Duration),
    Clock(Day, civil::Time, Zone),
}

#[derive(Clone, Copy, Debug)]
pub enum Day {
    Date(civil::Date),
    /// A number of days after today.
    Relative(i64),
    Unstated,
}

#[derive(Clone, Debug)]
pub enum Zone {
    Local,
    Given(TimeZone),
    /// An abbreviation such as CEST. Several zones can share one, so the local zone's meaning comes first.
    Abbreviated(String),
}

impl Moment {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("now") {
            return Ok(Self::Ago(Duration::ZERO));
        }
        let ago = text.strip_suffix(" ago").or(text.strip_prefix('-')).unwrap_or(text);
        parse_duration(ago).map_or_else(|| Self::parse_clock(text), |ago| Ok(Self::Ago(ago)))
    }

    /// Parses a day, a time of day or both, with an optional zone after them.
    fn parse_clock(text: &str) -> Result<Self, String> {
        let (text, brackets) = text.split_at(text.find('[').unwrap_or(text.len()));
        let mut words: Vec<_> = text.split_whitespace().collect();
        let is_name = |word: &mut &str| word.starts_with(char::is_alphabetic);
        let name =
            if words.len() > 1 && brackets.is_empty() { words.pop_if(is_name) } else { None };
        let first = words.first().ok_or(FORMS)?;
        let day = match DAYS.iter().find(|(word, _)| first.eq_ignore_ascii_case(word)) {
            Some(&(_, days)) => {
                words[0] = ANY_DATE;
                Some(Day::Relative(days))
            }
            None if matches!(first.find(':'), Some(1 | 2)) => {
                words.insert(0, ANY_DATE);
                Some(Day::Unstated)
            }
            None => None,
        };
        let strict = strict_form(&words).ok_or(FORMS)? + brackets;
        let pieces = Pieces::parse(&strict).map_err(|_| FORMS)?;
        let (day, time) =
            (day.unwrap_or(Day::Date(pieces.date())), pieces.time().unwrap_or_default());
        let annotated = pieces.to_time_zone().map_err(|_| unknown_zone(brackets))?;
        let zone = match (pieces.offset(), annotated, name) {
            (Some(_), _, Some(name)) => return Err(format!("give an offset or {name}, not both")),
            (None, None, None) => Zone::Local,
            (None, None, Some(name)) if !name.contains('/') => Zone::Abbreviated(name.to_owned()),
            (None, None, Some(name)) => {
                Zone::Given(TimeZone::get(name).map_err(|_| unknown_zone(name))?)
            }
            (None, Some(zone), _) => Zone::Given(zone),
            (Some(offset), annotated, None) => {
                // RFC 9557 lets any zone follow a time in UTC that is marked with Z.
                let can_conflict = annotated.is_some()
                    && matches!((offset, day), (PiecesOffset::Numeric(_), Day::Date(_)));
                if can_conflict && strict.parse::<ZonedDateTime>().is_err() {
                    return Err(format!(
                        "{brackets} has another offset at that time; give only one"
                    ));
                }
                Zone::Given(TimeZone::fixed(offset.to_numeric_offset()))
            }
        };
        Ok(Self::Clock(day, time, zone))
    }

    /// Turns the moment into a timestamp. A time of day means its first occurrence after `after`, or, if
    /// `after` is `None`, its most recent occurrence.
    pub fn resolve(&self, now: &ZonedDateTime, after: Option<Timestamp>) -> Result<Timestamp> {
        match self {
            Self::Ago(ago) => now.timestamp().checked_sub(*ago).context(OUT_OF_RANGE),
            Self::Clock(day, time, zone) => {
                let resolve_in = |zone: &TimeZone| {
                    let date = day.date(*time, zone, now.timestamp(), after)?;
                    let both = zone.to_ambiguous_timestamp(date.to_datetime(*time));
                    Ok::<_, jiff::Error>([both.compatible()?, both.later()?])
                };
                let name = match zone {
                    Zone::Local => return Ok(resolve_in(now.time_zone()).context(OUT_OF_RANGE)?[0]),
                    Zone::Given(zone) => return Ok(resolve_in(zone).context(OUT_OF_RANGE)?[0]),
                    Zone::Abbreviated(name) => name,
                };
                if name.eq_ignore_ascii_case("z") {
                    return Ok(resolve_in(&TimeZone::UTC).context(OUT_OF_RANGE)?[0]);
                }
                // When the clocks go back, the abbreviation tells apart the two moments with the same time.
                let mut fitting = Vec::new();
                for zone in [now.time_zone().clone()].into_iter().chain(TimeZone::get(name).ok()) {
                    let fits = |moment: &Timestamp| {
                        zone.to_offset_info(*moment).abbreviation().eq_ignore_ascii_case(name)
                    };
                    fitting.extend(resolve_in(&zone).context(OUT_OF_RANGE)?.into_iter().find(fits));
                }
                ensure!(
                    !fitting.is_empty(),
                    "{name} is not the local time zone at that time; {ZONE_FORMS}"
                );
                Ok(fitting[0])
            }
        }
    }
}

const OUT_OF_RANGE: &str = "that time is out of range";
const ZONE_FORMS: &str = "write UTC, an offset such as +01:00, or a name such as [Europe/Berlin]";

fn unknown_zone(name: &str) -> String {
    format!("there is no time zone {name}; {ZONE_FORMS}")
}

/// Joins a date, a time and an offset into ISO 8601, which has two digits for the hour and no spaces.
fn strict_form(words: &[&str]) -> Option<String> {
    let parts: Vec<_> = words.iter().flat_map(|word| word.splitn(2, ['T', 't'])).collect();
    let (date, time, offset) = match parts[..] {
        [date] => return Some(date.to_owned()),
        [date, time] => (date, time, ""),
        [date, time, offset] if offset.starts_with(['+', '-']) => (date, time, offset),
        _ => return None,
    };
    Some(format!("{date}T{}{time}{offset}", if time.find(':') == Some(1) { "0" } else { "" }))
}

impl Day {
    /// The date in `zone` that this day stands for, when it comes with `time`.
    fn date(
        self,
        time: civil::Time,
        zone: &TimeZone,
        now: Timestamp,
        after: Option<Timestamp>,
    ) -> Result<civil::Date, jiff::Error> {
        let date_at = |moment: Timestamp| moment.to_zoned_datetime(zone.clone()).date();
        match self {
            Self::Date(date) => Ok(date),
            Self::Relative(days) => date_at(now).checked_add(days.days()),
            Self::Unstated => {
                let date = date_at(after.unwrap_or(now));
                let moment = zone.to_ambiguous_timestamp(date.to_datetime(time)).compatible()?;
                let days = match after {
                    Some(after) => i64::from(moment <= after),
                    None => -i64::from(moment > now),
                };
                date.checked_add(days.days())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    /// Resolves a moment as if it were 00:30 in Berlin on 30 December 2026, and formats it in UTC.
    fn utc(text: &str) -> Result<String, String> {
        let now = "2026-12-30T00:30[Europe/Berlin]".parse().unwrap();
        let moment = Moment::parse(text)?.resolve(&now, None).map_err(|error| error.to_string())?;
        Ok(moment.strftime("%m-%d %R").to_string())
    }

    #[test]
    fn days_times_and_zones_are_read_as_people_type_them() {
        for (text, expected) in [
            ("today", "12-29 23:00"),
            ("Yesterday", "12-28 23:00"),
            ("yesterday 3:00", "12-29 02:00"),
            ("today UTC", "12-29 00:00"),
            ("2026-12-29 3:00", "12-29 02:00"),
            ("2026-12-29T3:00", "12-29 02:00"),
            ("20261229T030000.004Z", "12-29 03:00"),
            ("2026-12-29 03:00:00 UTC", "12-29 03:00"),
            ("2026-12-29  03:00:00.123 gmt", "12-29 03:00"),
            ("2026-12-29 03:00 Z", "12-29 03:00"),
            ("2026-12-29 03:00:00 +0530", "12-28 21:30"),
            ("2026-12-29 03:00:00-05", "12-29 08:00"),
            ("2026-12-29 03:00 EST", "12-29 08:00"),
            ("2026-10-25 02:30 CEST", "10-25 00:30"),
            ("2026-10-25 02:30 CET", "10-25 01:30"),
            ("2026-12-29 03:00[Asia/Tokyo]", "12-28 18:00"),
            ("2026-12-29 3:00 [Asia/Tokyo]", "12-28 18:00"),
            ("2026-12-29 03:00 Asia/Tokyo", "12-28 18:00"),
            ("2026-12-29[Asia/Tokyo]", "12-28 15:00"),
            ("2026-12-29T03:00+09:00[Asia/Tokyo]", "12-28 18:00"),
            ("2026-12-29T03:00Z[Asia/Tokyo]", "12-29 03:00"),
            ("3:00[Asia/Tokyo]", "12-29 18:00"),
            ("23:45 UTC", "12-28 23:45"),
            ("03:00+02", "12-29 01:00"),
            (".5h ago", "12-29 23:00"),
            ("NOW", "12-29 23:30"),
        ] {
            assert_eq!(utc(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_refused_with_its_cause() {
        for text in ["", "3", "0300", "25:00", "2026-02-30", "[UTC]", "2026-12-29 03:00 04:00"] {
            assert_eq!(utc(text), Err(FORMS.to_owned()), "{text}");
        }
        for (text, cause) in [
            ("2026-12-29 03:00[Europe/Bern]", "there is no time zone [Europe/Bern]"),
            ("2026-12-29 03:00+02:00[Europe/Berlin]", "has another offset"),
            ("2026-12-29 03:00 IST", "IST is not the local time zone"),
            ("2026-07-01 03:00 CET", "CET is not the local time zone"),
            ("2026-12-29 03:00+01 UTC", "not both"),
        ] {
            assert!(utc(text).is_err_and(|error| error.contains(cause)), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn every_time_that_the_profiler_prints_reads_back(
            second in 1_000_000_000..2_000_000_000_i64,
            zone in select(&["UTC", "Europe/Berlin", "Asia/Kolkata", "Asia/Kathmandu", "America/Sao_Paulo"]),
        ) {
            let moment = Timestamp::from_second(second).unwrap();
            let now = moment.to_zoned_datetime(TimeZone::get(zone).unwrap());
            for text in [now.strftime("%F %T %Z").to_string(), moment.to_string()] {
                prop_assert_eq!(Moment::parse(&text).unwrap().resolve(&now, None).unwrap(), moment);
            }
        }
    }
}
