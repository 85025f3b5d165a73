//! What a PostgreSQL lock is on, in which mode it is wanted, and which modes conflict.

use crate::{
    model::samples::{Object, ObjectKind, Relation, RelationId},
    postgres::sessions::memory::Fields,
};

/// The name of each lock mode from one, with the modes that it conflicts with. Mode `n` is bit `n` of a mask.
const MODES: [(&str, u32); 8] = [
    ("AccessShareLock", 0b1_0000_0000),
    ("RowShareLock", 0b1_1000_0000),
    ("RowExclusiveLock", 0b1_1110_0000),
    ("ShareUpdateExclusiveLock", 0b1_1111_0000),
    ("ShareLock", 0b1_1101_1000),
    ("ShareRowExclusiveLock", 0b1_1111_1000),
    ("ExclusiveLock", 0b1_1111_1100),
    ("AccessExclusiveLock", 0b1_1111_1110),
];

/// A valid `LOCKMODE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(usize);

impl Mode {
    pub fn new(number: u32) -> Option<Self> {
        (1..=MODES.len()).contains(&(number as usize)).then_some(Self(number as usize))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (1..=MODES.len()).map(Self)
    }

    pub fn number(self) -> usize {
        self.0
    }

    pub fn bit(self) -> u32 {
        1 << self.0
    }

    /// Whether this mode conflicts with any mode in a mask.
    pub fn conflicts_with(self, mask: u32) -> bool {
        MODES[self.0 - 1].1 & mask != 0
    }
}

/// A `LOCKTAG`, which says what a lock is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    numbers: [u32; 3],
    last_number: u16,
    kind: u8,
}

impl Tag {
    /// Parses the tag that starts a `LOCK`. Only two lock methods exist, and both have the same modes.
    pub fn parse(fields: Fields) -> Option<Self> {
        let tag =
            Self { numbers: fields.get(0), last_number: fields.get(12), kind: fields.get(14) };
        (tag.kind <= 11 && matches!(fields.get::<u8>(15), 1 | 2)).then_some(tag)
    }

    /// The lock as a waiter's object. `server` is the PID of the postmaster.
    pub fn object(self, mode: Mode, server: u32) -> Object {
        let Self { numbers: [first, second, third], last_number: last, kind } = self;
        let database = if first == 0 { String::new() } else { format!(" in database {first}") };
        let (name, is_on_relation) = match kind {
            0 => ("relation".to_owned(), true),
            1 => ("extension".to_owned(), true),
            2 => (format!("frozen ids{database}"), false),
            3 => (format!("page {third}"), true),
            4 => (format!("tuple ({third},{last})"), true),
            5 => (format!("transaction {first}"), false),
            6 => (format!("virtual transaction {}/{second}", first as i32), false),
            7 => (format!("speculative token {second} of transaction {first}"), false),
            8 => (format!("object {third} of class {second}{database}"), false),
            9 => (format!("user lock ({first},{second},{third},{last})"), false),
            10 if last == 2 => {
                (format!("advisory key ({},{}){database}", second as i32, third as i32), false)
            }
            10 => (
                format!("advisory key {}{database}", i64::from(second) << 32 | i64::from(third)),
                false,
            ),
            _ => (format!("remote transaction {third} of subscription {second}{database}"), false),
        };
        let relation = Relation { server, database: first, id: RelationId::Oid(second) };
        Object {
            mode: Some(MODES[mode.0 - 1].0.into()),
            relation: is_on_relation.then_some(relation),
            ..Object::new(ObjectKind::DatabaseLock, name)
        }
    }
}
