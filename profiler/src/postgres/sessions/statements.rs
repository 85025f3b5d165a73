//! Identifies the statement that a session runs, and normalises each statement's text only once.

use std::num::NonZeroUsize;

use lru::LruCache;

use super::shared::Activity;
use crate::{
    model::samples::{Statement, Text},
    postgres::statement,
};

/// The most statements whose normalised texts are remembered for one cluster.
const CACHED_TEXTS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// A statement, with its text without literals and comments.
pub type Identified = (Statement, Text);

pub struct Statements(LruCache<Statement, Text>);

impl Default for Statements {
    fn default() -> Self {
        Self(LruCache::new(CACHED_TEXTS))
    }
}

impl Statements {
    /// A session's current or last statement. It has a query id only if the server computes those, and only once
    /// the statement has been parsed and has locked its tables.
    pub fn identify(&mut self, activity: &Activity) -> Option<Identified> {
        let raw = Some(&*activity.secret_text).filter(|raw| !raw.is_empty())?;
        let key = match activity.entry.query_id {
            0 => Statement::Fingerprint(statement::fingerprint(raw)),
            id => Statement::Id(id),
        };
        Some((key, self.0.get_or_insert(key, || statement::normalise(raw).into()).clone()))
    }
}

/// A statement as the client sent it, without any incomplete character at the place where it was cut off.
pub fn secret_text(raw: &[u8]) -> Option<Text> {
    let end = match str::from_utf8(raw) {
        Err(error) if error.error_len().is_none() => error.valid_up_to(),
        _ => raw.len(),
    };
    (end != 0).then(|| String::from_utf8_lossy(&raw[..end]).into())
}
