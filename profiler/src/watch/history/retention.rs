//! Decides which recordings to delete, so that the history stays within its limits of age and size.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use super::{
    name::{Kind, Name},
    space::Reserve,
};

/// The most files that are exempt from the size limit: a recording, and the parts of the next minute.
const MAX_SPARED: usize = 9;

/// The limits that `--max-age`, `--max-size` and `--min-free` set on the history.
#[derive(Clone, Copy)]
pub struct Limits {
    pub age: Duration,
    /// Whether recordings that were already in the folder at start-up are exempt from the age
    /// limit.
    pub keeps_existing: bool,
    pub bytes: u64,
    pub reserve: Reserve,
}

/// The recordings to delete under the age limit and under the size limit, the oldest first.
pub struct Excess {
    pub too_old: Vec<Name>,
    pub too_large: Vec<Name>,
}

impl Limits {
    /// Picks the recordings to delete. The size limit never deletes the newest recording or a minute of parts after it, and the
    /// age limit never deletes one for which `is_exempt` is true.
    pub(super) fn excess(
        self,
        sizes: &BTreeMap<Name, u64>,
        is_exempt: impl Fn(&Name) -> bool,
        now: SystemTime,
    ) -> Excess {
        let (too_old, mut kept): (Vec<Name>, Vec<Name>) = sizes.keys().partition(|name| {
            // A summary must not keep what its oldest recording no longer does.
            let time = if matches!(name.kind, Kind::Summary(_)) { name.start } else { name.end() };
            now.duration_since(time).is_ok_and(|age| age > self.age) && !is_exempt(name)
        });
        let mut bytes: u64 = kept.iter().map(|name| sizes[name]).sum();
        let newest = kept.iter().rposition(|name| name.kind != Kind::Part).unwrap_or(0);
        kept.truncate(newest.max(kept.len().saturating_sub(MAX_SPARED)));
        let is_too_large = |name: &Name| {
            let is_over = bytes > self.bytes;
            bytes -= sizes[name];
            is_over
        };
        Excess { too_old, too_large: kept.into_iter().take_while(is_too_large).collect() }
    }
}
