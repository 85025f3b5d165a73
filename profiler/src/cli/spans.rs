//! Parses spans of time, such as `03:00..03:10`.

use std::{
    ops::Range,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};

use super::{exit::wrong_usage, moments::Moment};

/// A time range of `watch`'s history. If its start or end is `None`, the range is open on that side.
pub struct Span(pub Option<Moment>, pub Option<Moment>);

impl Span {
    /// Parses a time range that is written as `SINCE..UNTIL`.
    pub fn parse(text: &str) -> Result<Self> {
        let end = |end: &str| (!end.trim().is_empty()).then(|| Moment::parse(end)).transpose();
        let ends =
            text.split_once("..").ok_or("write a span such as 03:00..03:10 or 2h..1h".to_owned());
        ends.and_then(|(since, until)| Ok(Self(end(since)?, end(until)?)))
            .map_err(|advice| wrong_usage(format!("invalid span '{text}': {advice}")))
    }

    fn resolve(&self, now: &ZonedDateTime) -> Result<[Timestamp; 2]> {
        let since = self.0.as_ref().map(|since| since.resolve(now, None)).transpose()?;
        let until = self.1.as_ref().map(|until| until.resolve(now, since)).transpose()?;
        Ok([since.unwrap_or(Timestamp::UNIX_EPOCH), until.unwrap_or(Timestamp::MAX)])
    }

    /// The moments at which the span starts and ends. Fails unless it starts first.
    pub fn moments(&self) -> Result<Range<SystemTime>> {
        let now = ZonedDateTime::try_from(SystemTime::now())?;
        let ends = self.resolve(&now).map_err(|error| wrong_usage(error.to_string()))?;
        let [since, until] =
            ends.map(|end| SystemTime::try_from(end).unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH));
        if ends[0] >= ends[1] {
            return Err(wrong_usage(format!(
                "the span must start before it ends, and is from {} to {}",
                local(since),
                local(until)
            )));
        }
        Ok(since..until)
    }

    /// The ends that the user gave, as in " from 2026-01-31 03:00:00 CET".
    pub fn describe(&self, moments: &Range<SystemTime>) -> String {
        let from = self.0.as_ref().map(|_| format!(" from {}", local(moments.start)));
        let to = self.1.as_ref().map(|_| format!(" until {}", local(moments.end)));
        from.unwrap_or_default() + &to.unwrap_or_default()
    }
}

/// A moment as the local clock showed it.
pub fn local(time: SystemTime) -> String {
    let local = Timestamp::try_from(time).map(|time| time.to_zoned_datetime(TimeZone::system()));
    local.map_or_else(|_| "?".to_owned(), |time| time.strftime("%F %T %Z").to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Resolves a time range as if it were 09:30 in Berlin on the morning after the clocks went
    /// forward, and formats it in UTC.
    fn span(text: &str) -> String {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = jiff::civil::date(2026, 3, 29).at(9, 30, 0, 0).to_zoned_datetime(zone).unwrap();
        Span::parse(text)
            .unwrap()
            .resolve(&now)
            .unwrap()
            .map(|end| end.strftime("%d %R").to_string())
            .join(" to ")
    }

    #[test]
    fn fuzz_spans() {
        let now = ZonedDateTime::try_from(UNIX_EPOCH).unwrap();
        let seeds = [
            "3:00..03:10:05",
            "2h ago..now",
            "2026-03-20 03:00..2026-03-21T03:00:00.5-05:00",
            "9999-12-01..00:10",
            "yesterday 3:00 CET..2026-03-21 03:00 +01:00 [Europe/Berlin]",
            ".5h..today UTC",
        ];
        crate::fuzz::run(&seeds, 1, |bytes| {
            Span::parse(&String::from_utf8_lossy(bytes))
                .is_ok_and(|span| span.resolve(&now).is_ok())
        });
    }

    #[test]
    fn each_form_means_what_a_person_would() {
        for (text, utc) in [
            ("03:00..3:10", "29 01:00 to 29 01:10"),
            ("23:50..00:10", "28 22:50 to 28 23:10"),
            ("09:00..10:00:00", "29 07:00 to 29 08:00"),
            ("90m..now", "29 06:00 to 29 07:30"),
            ("2h ago..-1h", "29 05:30 to 29 06:30"),
            ("2026-03-20..2026-03-20 03:00", "19 23:00 to 20 02:00"),
            ("2026-03-20 03:00..03:10", "20 02:00 to 20 02:10"),
            ("2026-03-20T03:00:00Z..2026-03-20T03:00:00.5-05:00", "20 03:00 to 20 08:00"),
        ] {
            assert_eq!(span(text), utc, "{text}");
        }
    }
}
