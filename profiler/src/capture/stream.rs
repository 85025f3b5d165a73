//! Streams: how a collector declares one kind of timed operation, and the rows that it goes into.
//!
//! A probe records an operation as a stream id and a 64-bit subject. The loader numbers the streams of
//! the running collectors, and each stream's declaration turns a subject into a row of the profile.

use std::borrow::Cow;

use crate::model::{Family, Key, Label};

/// One kind of operation that a collector's probes add to the table.
pub struct Stream {
    /// The name of the global that the probe module declares with `stream!`.
    pub global: &'static str,
    /// The family of the stream's rows. It also says whether threads or CPUs own them.
    pub family: &'static Family,
    pub rows: Rows,
}

/// How the subjects of a stream are turned into rows.
#[derive(Clone, Copy)]
pub enum Rows {
    /// The function is called for every cell that is read from the table.
    Computed(fn(Subject) -> RowId),
    /// The function is called once for each subject, because it is slow or its answer could change.
    Cached(fn(Subject) -> RowId),
    /// The capture's enricher is asked.
    FromEnricher,
}

/// What a probe recorded to say which operation it timed.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub value: u64,
    /// The number that the probe gave to `Tag::with_part`, or zero.
    pub part: u32,
    /// The names of the collectors that are running. A refinement can add meaning to a subject.
    pub collectors: &'a [&'static str],
}

/// Identifies a row of a profile, and optionally one of the row's parts.
#[derive(Clone)]
pub struct RowId {
    pub key: Key,
    pub part: Option<Cow<'static, str>>,
}

impl RowId {
    pub fn new(family: &'static Family, label: impl Into<Label>) -> Self {
        Self { key: family.key(label), part: None }
    }

    pub fn with_part(self, part: impl Into<Cow<'static, str>>) -> Self {
        Self { part: Some(part.into()), ..self }
    }
}
