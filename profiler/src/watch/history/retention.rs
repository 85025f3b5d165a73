//! Decides which recordings to delete.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use super::Name;

#[derive(Clone, Copy)]
pub struct Limits {
    pub age: Duration,
    /// Whether `age` spares the recordings that are in the folder at the start.
    pub spares_inherited: bool,
    pub bytes: u64,
}

/// The recordings that each limit rules out, the oldest first.
pub struct Excess {
    pub too_old: Vec<Name>,
    pub too_large: Vec<Name>,
}

impl Limits {
    /// The newest recording is never too large, and those that pass `is_ageless` are never too old.
    pub(super) fn excess(
        self,
        sizes: &BTreeMap<Name, u64>,
        is_ageless: impl Fn(&Name) -> bool,
        now: SystemTime,
    ) -> Excess {
        let (too_old, mut kept): (Vec<Name>, Vec<Name>) = sizes.keys().partition(|name| {
            now.duration_since(name.end()).is_ok_and(|age| age > self.age) && !is_ageless(name)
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
