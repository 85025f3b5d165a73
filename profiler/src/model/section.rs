//! The closed list of sections that the reports still match on.

use super::{Family, Key, families::*};
use crate::postgres::families::{QUERIES, WAITS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Syscalls(Abi),
    Faults,
    Stalls,
    Futexes,
    Softirqs,
    Hardirqs,
    Waits,
    Queries,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Native,
    Compat,
}

const SECTIONS: [(Section, &Family); 9] = [
    (Section::Syscalls(Abi::Native), &SYSCALLS),
    (Section::Syscalls(Abi::Compat), &COMPAT_SYSCALLS),
    (Section::Faults, &FAULTS),
    (Section::Stalls, &STALLS),
    (Section::Futexes, &FUTEXES),
    (Section::Softirqs, &SOFTIRQS),
    (Section::Hardirqs, &HARDIRQS),
    (Section::Waits, &WAITS),
    (Section::Queries, &QUERIES),
];

impl Section {
    pub fn key(self, name: &'static str) -> Key {
        SECTIONS.iter().find(|known| known.0 == self).map_or(&STALLS, |known| known.1).key(name)
    }
}

impl Key {
    pub fn section(&self) -> Section {
        SECTIONS
            .iter()
            .find(|known| known.1 == self.family)
            .map_or(Section::Stalls, |known| known.0)
    }
}
