//! Decides which recordings to delete, so that the history stays within its limits of age and size.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use super::{name::Name, space::Reserve};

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
    /// Picks the recordings to delete. The size limit never deletes the newest recording, and the
    /// age limit never deletes one for which `is_exempt` is true.
    pub(super) fn excess(
        self,
        sizes: &BTreeMap<Name, u64>,
        is_exempt: impl Fn(&Name) -> bool,
        now: SystemTime,
    ) -> Excess {
        let (too_old, mut kept): (Vec<Name>, Vec<Name>) = sizes.keys().partition(|name| {
            now.duration_since(name.end()).is_ok_and(|age| age > self.age) && !is_exempt(name)
        });
        let mut bytes: u64 = kept.iter().map(|name| sizes[name]).sum();
        kept.pop();
        let is_too_large = |name: &Name| {
            let is_over = bytes > self.bytes;
            bytes -= sizes[name];
            is_over
        };
        Excess { too_old, too_large: kept.into_iter().take_while(is_too_large).collect() }
    }
}
