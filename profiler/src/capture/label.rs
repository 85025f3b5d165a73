//! The names of what the table's cells time.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use profiler_common::table::Kind;

use super::{faults, futex, interrupts, postgres, stalls, syscalls};
use crate::{
    model::{Family, Key, OTHER, families},
    postgres::Servers,
};

/// A row, and perhaps one of its parts.
#[derive(Clone)]
pub struct Label {
    pub operation: Key,
    pub part: Option<Cow<'static, str>>,
}

impl Label {
    pub fn new(family: &'static Family, label: impl Into<crate::model::Label>) -> Self {
        Self { operation: family.key(label), part: None }
    }

    pub fn with_part(self, part: impl Into<Cow<'static, str>>) -> Self {
        Self { part: Some(part.into()), ..self }
    }

    /// The row for what found the table full.
    pub fn overflow(kind: Kind) -> Self {
        let section = match kind {
            Kind::Syscall => &families::SYSCALLS,
            Kind::Futex => &families::FUTEXES,
            Kind::Fault => &families::FAULTS,
            Kind::Stall => &families::STALLS,
            Kind::Wait => &crate::postgres::families::WAITS,
            Kind::Query => &crate::postgres::families::QUERIES,
            Kind::Softirq => &families::SOFTIRQS,
            Kind::Hardirq => &families::HARDIRQS,
        };
        Self::new(section, OTHER)
    }
}

pub struct Labels {
    has_fault_kinds: bool,
    pub servers: Arc<Servers>,
    /// A device's name takes a file to read, and must not change within a capture.
    hardirqs: HashMap<u64, Label>,
}

impl Labels {
    pub fn new(has_fault_kinds: bool, servers: Arc<Servers>) -> Self {
        Self { has_fault_kinds, servers, hardirqs: HashMap::new() }
    }

    pub fn of(&mut self, kind: Kind, subject: u64) -> Label {
        match kind {
            Kind::Syscall => syscalls::label(subject),
            Kind::Futex => futex::label(subject),
            Kind::Fault => faults::label(subject, self.has_fault_kinds),
            Kind::Stall => stalls::label(subject),
            Kind::Wait => Label::new(&crate::postgres::families::WAITS, self.servers.wait(subject)),
            Kind::Query => postgres::query_label(subject, 0),
            Kind::Softirq => interrupts::softirq_label(subject),
            Kind::Hardirq => self
                .hardirqs
                .entry(subject)
                .or_insert_with(|| interrupts::hardirq_label(subject))
                .clone(),
        }
    }
}
