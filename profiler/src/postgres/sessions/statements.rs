//! Identifies the statement that a session runs, and normalises each statement's text only once.

use std::{hash::BuildHasher, num::NonZeroUsize};

use lru::LruCache;

use super::shared::Activity;
use crate::{
    model::samples::{Statement, Text},
    postgres::statement::{self, skeleton},
};

/// The most statements whose normalised texts are remembered for one cluster.
const CACHED_TEXTS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// A statement, with its text without literals and comments.
pub type Identified = (Statement, Text);

pub struct Statements {
    texts: LruCache<Statement, Text>,
    /// The statements without a query id, by the hashes of their skeletons.
    by_skeleton: LruCache<u64, Identified>,
    hasher: foldhash::quality::RandomState,
    skeleton: Vec<u8>,
}

impl Default for Statements {
    fn default() -> Self {
        let (texts, by_skeleton) = (LruCache::new(CACHED_TEXTS), LruCache::new(CACHED_TEXTS));
        Self { texts, by_skeleton, hasher: <_>::default(), skeleton: Vec::new() }
    }
}

impl Statements {
    /// A session's current or last statement. It has a query id only if the server computes those, and only once
    /// the statement has been parsed and has locked its tables.
    pub fn identify(&mut self, activity: &Activity) -> Option<Identified> {
        let raw = Some(&*activity.secret_text).filter(|raw| !raw.is_empty())?;
        if activity.entry.query_id != 0 {
            return Some(self.with_text(Statement::Id(activity.entry.query_id), raw));
        }
        skeleton::write(raw, &mut self.skeleton);
        let hash = self.hasher.hash_one(&self.skeleton);
        if let Some(known) = self.by_skeleton.get(&hash) {
            return Some(known.clone());
        }
        let identified = self.with_text(Statement::Fingerprint(statement::fingerprint(raw)), raw);
        if skeleton::is_sufficient(raw) {
            self.by_skeleton.put(hash, identified.clone());
        }
        Some(identified)
    }

    fn with_text(&mut self, key: Statement, raw: &[u8]) -> Identified {
        (key, self.texts.get_or_insert(key, || statement::normalise(raw).into()).clone())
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
