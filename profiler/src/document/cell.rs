//! The typed values in a table's cells, and how each is written for people.

use std::fmt;

use crate::{
    model::{Profile, ROUGH_PERCENT, Row},
    words,
};

/// One value in a table. It keeps its type until a renderer draws it.
#[derive(Clone)]
pub enum Cell {
    /// Any text. It may come from a traced program, so renderers escape it.
    Text(String),
    /// Text such as a query, which a terminal cuts short if the table would not fit otherwise.
    Excerpt(String),
    Count(u64),
    Bytes(u64),
    /// A time in nanoseconds.
    Time(u64),
    /// A p99 in nanoseconds that rests on too few operations or windows. It is marked, and its table explains the mark.
    RoughP99(u64),
    /// A time in nanoseconds per second or per unit of work, which can be a fraction.
    ScaledTime(f64),
    /// A change in a time per second or per unit of work, which is written with its sign.
    Change(f64),
    /// A number of events, which is written as a rate per second.
    Rate {
        count: u64,
        duration_ns: u64,
    },
    /// A fraction, which is written as a percentage.
    Share {
        part: u64,
        whole: u64,
    },
    /// A fraction, which is written as a decimal number.
    Ratio {
        part: u64,
        whole: u64,
    },
    Bar(Bar),
    /// A value that was not measured or does not exist, which is different from zero.
    Missing,
}

/// A horizontal stacked bar in a table, whose segments stand for times.
#[derive(Clone)]
pub struct Bar {
    /// The bar's segments from left to right. A terminal draws only their total length.
    pub segments: Vec<Segment>,
    /// The time that would fill the bar's whole width.
    pub full_ns: u64,
}

#[derive(Clone)]
pub struct Segment {
    pub title: String,
    /// A CSS colour.
    pub colour: &'static str,
    pub ns: u64,
}

impl Cell {
    /// The p99 of one of a profile's rows, or of a sum of them.
    pub fn p99(profile: &Profile, row: &Row) -> Self {
        let is_rough = profile.p99_interval(row).is_some_and(|interval| interval.is_rough);
        row.latency
            .percentile(990)
            .map_or(Self::Missing, if is_rough { Self::RoughP99 } else { Self::Time })
    }

    /// The line that explains the value's mark, if it has one.
    pub fn footnote(&self) -> Option<String> {
        matches!(self, Self::RoughP99(_)).then(|| {
            format!("~ This p99 rests on too few operations or windows, and may be off by over {ROUGH_PERCENT}%.")
        })
    }

    /// A bar with a single segment.
    pub fn bar(title: &str, colour: &'static str, ns: u64, full_ns: u64) -> Self {
        Self::Bar(Bar { segments: vec![Segment { title: title.to_owned(), colour, ns }], full_ns })
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

/// Writes a table cell's value without escaping it. A bar has no text, because each renderer draws its own.
impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Text(ref text) | Self::Excerpt(ref text) => f.write_str(text),
            Self::Count(count) => f.write_str(&words::count(count)),
            Self::Bytes(size) => f.write_str(&words::bytes(size)),
            Self::Time(ns) => f.write_str(&words::duration(ns)),
            Self::RoughP99(ns) => write!(f, "~{}", words::duration(ns)),
            Self::ScaledTime(ns) => f.write_str(&words::scaled_duration(ns)),
            Self::Change(ns) => {
                write!(f, "{}{}", if ns < 0.0 { '-' } else { '+' }, words::scaled_duration(ns))
            }
            Self::Rate { count, duration_ns } => {
                f.write_str(&words::per_second(count, duration_ns))
            }
            Self::Share { part, whole } => f.write_str(&words::percent(part, whole)),
            Self::Ratio { part, whole } => {
                f.write_str(&words::rounded(part as f64 / whole.max(1) as f64, 2))
            }
            Self::Bar(_) => Ok(()),
            Self::Missing => f.write_str("-"),
        }
    }
}
