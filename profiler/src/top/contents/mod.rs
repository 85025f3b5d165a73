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

pub use self::{
    blockers::{Blocker, MAX_LISTED},
    choice::{Choice, Source, Step, Tab},
    history::History,
    subject::{Subject, age, one_line, threads},
    table::{Column, Table},
};
use super::mix::Mix;
use crate::query::samples::Value;

/// All that the screen shows of the selected span.
#[derive(Default)]
pub struct Contents {
    /// The mean number of active threads.
    pub active: Mix,
    /// The mean number of looks at each thread in a second.
    pub frequency_hz: f64,
    /// The sessions by state and the oldest snapshots, as phrases.
    pub sessions: Vec<String>,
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
        let passes: u64 = subject.query.periods.iter().map(|period| period.passes).sum();
        Self {
            active: subject.mix(subject.query.summed()),
            frequency_hz: subject.threads(passes) * 1e9,
            sessions: sessions::summary(subject),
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
