//! What the user has chosen to see: the source of the samples, a table with its order and its filter, and the
//! rows that the view is narrowed to.

use crate::query::samples::{Dimension, Value};

/// Where the samples come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Live,
    /// The samples came from a capture that has ended, because its targets exited.
    Ended,
    Recording,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    /// The rows that the view is narrowed to, in the order in which they were chosen.
    pub steps: Vec<Step>,
    pub tab: Tab,
    /// The title of the column that orders the table, or `None` for the order by time.
    pub order: Option<&'static str>,
    /// The text that each row of the table must contain.
    pub search: String,
    /// Whether the table of sessions includes the idle ones.
    pub shows_idle: bool,
}

/// Narrows the view to the samples that have one value in one dimension.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub dimension: Dimension,
    pub value: Value,
}

impl Step {
    pub fn blocker(value: Value) -> Self {
        Self { dimension: Dimension::Blocker, value }
    }
}

/// One of the tables.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tab {
    #[default]
    Waits,
    Queries,
    Sessions,
    Objects,
    Cpus,
    Stacks,
}

impl Tab {
    pub const ALL: [Self; 6] =
        [Self::Waits, Self::Queries, Self::Sessions, Self::Objects, Self::Cpus, Self::Stacks];

    pub fn title(self) -> &'static str {
        match self {
            Self::Waits => "Waits",
            Self::Queries => "Queries",
            Self::Sessions => "Sessions",
            Self::Objects => "Objects",
            Self::Cpus => "CPUs",
            Self::Stacks => "Stacks",
        }
    }

    /// The dimension whose values are the table's rows.
    pub fn dimension(self) -> Dimension {
        match self {
            Self::Waits => Dimension::Wait,
            Self::Queries => Dimension::Query,
            Self::Sessions => Dimension::Session,
            Self::Objects => Dimension::Object,
            Self::Cpus => Dimension::Cpu,
            Self::Stacks => Dimension::Stack,
        }
    }

    /// The step that narrows the view to one of the table's rows.
    pub fn step(self, value: Value) -> Step {
        Step { dimension: self.dimension(), value }
    }

    /// The table that is this many places further on, counting round from the last to the first.
    pub fn after(self, places: usize) -> Self {
        Self::ALL[(self as usize + places) % Self::ALL.len()]
    }
}
