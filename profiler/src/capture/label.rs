//! The names of what the table's cells time.

use std::{borrow::Cow, collections::HashMap};

use profiler_common::table::Kind;

use super::{faults, futex, interrupts, stalls, syscalls};
use crate::profile::{Abi, OTHER, Operation, Section};

/// A row, and perhaps one of its parts.
#[derive(Clone)]
pub struct Label {
    pub operation: Operation,
    pub part: Option<Cow<'static, str>>,
}

impl Label {
    pub fn new(section: Section, name: impl Into<Cow<'static, str>>) -> Self {
        Self { operation: Operation { section, name: name.into() }, part: None }
    }

    pub fn with_part(self, part: impl Into<Cow<'static, str>>) -> Self {
        Self { part: Some(part.into()), ..self }
    }

    /// The row for what found the table full.
    pub fn overflow(kind: Kind) -> Self {
        let section = match kind {
            Kind::Syscall => Section::Syscalls(Abi::Native),
            Kind::Futex => Section::Futexes,
            Kind::Fault => Section::Faults,
            Kind::Stall => Section::Stalls,
            Kind::Softirq => Section::Softirqs,
            Kind::Hardirq => Section::Hardirqs,
        };
        Self::new(section, OTHER)
    }
}

pub struct Labels {
    has_fault_kinds: bool,
    /// A device's name takes a file to read, and must not change within a capture.
    hardirqs: HashMap<u64, Label>,
}

impl Labels {
    pub fn new(has_fault_kinds: bool) -> Self {
        Self { has_fault_kinds, hardirqs: HashMap::new() }
    }

    pub fn of(&mut self, kind: Kind, subject: u64) -> Label {
        match kind {
            Kind::Syscall => syscalls::label(subject),
            Kind::Futex => futex::label(subject),
            Kind::Fault => faults::label(subject, self.has_fault_kinds),
            Kind::Stall => stalls::label(subject),
            Kind::Softirq => interrupts::softirq_label(subject),
            Kind::Hardirq => self
                .hardirqs
                .entry(subject)
                .or_insert_with(|| interrupts::hardirq_label(subject))
                .clone(),
        }
    }
}
