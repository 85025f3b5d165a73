//! The one shape of every timed thing.

use std::{borrow::Cow, collections::BTreeMap};

use super::Histogram;

/// The name of what could not be kept apart.
pub const OTHER: &str = "[other]";

/// The list that a row belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Syscalls(Abi),
}

/// The table that a syscall's number refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Abi {
    Native,
    /// 32-bit.
    Compat,
}

/// What a row times.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Operation {
    pub section: Section,
    pub name: Cow<'static, str>,
}

/// Operations that have no latency, because their start or their end was not seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Partial {
    pub count: u64,
    pub time_ns: u64,
}

impl Partial {
    pub fn add(&mut self, count: u64, time_ns: u64) {
        self.count += count;
        self.time_ns = self.time_ns.saturating_add(time_ns);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// Of the operations that ran from start to end inside the capture, failed ones included.
    pub latency: Histogram,
    /// By errno; zero where it is not known.
    pub errors: BTreeMap<u16, u64>,
    pub restarts: u64,
    /// Those that crossed an edge of the capture, with their time inside it.
    pub unfinished: Partial,
    /// Those still open at the end of an interval, with their time so far. A later interval counts
    /// them, so this part of a row is never added to another.
    pub in_progress: Partial,
}

impl Row {
    pub fn add(&mut self, other: &Self) {
        self.latency.add(&other.latency);
        for (&errno, &count) in &other.errors {
            self.add_errors(errno, count);
        }
        self.restarts += other.restarts;
        self.unfinished.add(other.unfinished.count, other.unfinished.time_ns);
    }

    pub fn add_errors(&mut self, errno: u16, count: u64) {
        if count != 0 {
            *self.errors.entry(errno).or_default() += count;
        }
    }

    /// Whether [`Self::add`] would take anything from this row.
    pub fn has_ended_operations(&self) -> bool {
        self.latency.count() + self.restarts + self.unfinished.count != 0 || !self.errors.is_empty()
    }

    /// What rows are ranked by.
    pub fn time_ns(&self) -> u64 {
        self.latency
            .total_ns
            .saturating_add(self.unfinished.time_ns)
            .saturating_add(self.in_progress.time_ns)
    }
}
