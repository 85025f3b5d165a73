//! Queries the samples for what the screen shows. The results own their text, so they are kept between frames.
//!
//! The text is not escaped. `draw/` does that.

mod blockers;
mod choice;
pub mod details;
mod history;
mod sessions;
mod subject;
mod table;
mod tabs;

use std::ops::Range;

pub use self::{
    blockers::{Blocker, MAX_LISTED},
    choice::{Choice, Source, Step, Tab},
    history::History,
    subject::{Subject, age, one_line, threads},
    table::{Column, Table},
};
use super::{mix::Mix, timeline};
use crate::query::samples::Value;

/// All that the screen shows of the selected span.
#[derive(Default)]
pub struct Contents {
    /// The time that the span's periods cover, in nanoseconds since the Unix epoch.
    pub span: Range<u64>,
    /// Whether any thread was sampled, even an idle one.
    pub has_threads: bool,
    /// The mean number of active threads.
    pub active: Mix,
    /// The mean number of looks at each thread in a second.
    pub frequency_hz: f64,
    /// The numbers of sessions by state.
    pub sessions: Option<String>,
    pub oldest_snapshot: Option<String>,
    /// The names of the steps by which the view is narrowed.
    pub breadcrumb: Vec<String>,
    /// The details of the session or the query that the view was last narrowed to.
    pub details: Vec<details::Fact>,
    pub blockers: Vec<Blocker>,
    pub table: Table,
}

impl Contents {
    pub fn new(subject: &Subject, choice: &Choice) -> Self {
        let mut table = tabs::table(subject, choice);
        table.arrange(choice.order, &choice.search);
        let periods = subject.query.periods;
        let passes: u64 = periods.iter().map(|period| period.passes).sum();
        Self {
            active: subject.mix(subject.query.summed()),
            frequency_hz: subject.threads(passes) * 1e9,
            sessions: sessions::by_state(subject),
            oldest_snapshot: sessions::oldest_snapshot(subject),
            span: timeline::extent(periods),
            has_threads: periods.iter().any(|period| !period.times.is_empty()),
            breadcrumb: choice.steps.iter().map(|step| subject.name(step)).collect(),
            details: details::brief(subject),
            blockers: blockers::all(subject),
            table,
        }
    }

    /// What each blocker, or else each row of the table, stands for.
    pub fn values(&self, of_blockers: bool) -> Vec<&Value> {
        match of_blockers {
            true => self.blockers.iter().map(|blocker| &blocker.value).collect(),
            false => self.table.rows.iter().map(|row| &row.value).collect(),
        }
    }
}
