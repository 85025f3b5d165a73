//! Reads a prepared transaction, which keeps its locks and its transaction id without a process.

use super::{
    activity::unix_ns,
    layout::prepared,
    segment::{Array, Segment},
};
use crate::postgres::sessions::{
    memory::{Fields, Memory},
    unknown::{Result, Unknown, check_layout},
};

const WHAT: &str = "table of prepared transactions";
/// The size of the fields that precede the list of pointers in `TwoPhaseStateData`.
const HEADER_BYTES: usize = 16;

/// What `pg_prepared_xacts` shows of a prepared transaction.
#[derive(Debug, PartialEq)]
pub struct Prepared {
    /// The identifier that `PREPARE TRANSACTION` was given.
    pub name: String,
    pub prepared_unix_ns: Option<u64>,
    /// The OIDs of the database and the owner.
    pub database: u32,
    pub owner: u32,
}

impl<M: Memory> Segment<M> {
    /// Reads the prepared transaction in a slot, provided that it still has the given transaction id.
    pub fn read_prepared(&self, slot: u32, xid: u32) -> Result<Prepared> {
        // The table has a header, a pointer for each transaction, and then the transactions in the order of their slots.
        let (table, count) =
            (self.index.find("Prepared Transaction Table")?, self.globals.max_prepared);
        let offset = HEADER_BYTES + 8 * count as usize;
        check_layout(table.bytes == offset + prepared::BYTES * count as usize, WHAT)?;
        let array = Array { start: table.address + offset as u64, stride: prepared::BYTES, count };
        let address = array
            .span(slot.checked_sub(self.auxiliary_slots.end).ok_or(Unknown::Changing)?)
            .address;

        let read = || {
            let proc = self.read_procs(&[slot])?.pop().unwrap_or_default();
            let parse = |fields: Fields| {
                check_layout(fields.get::<u32>(prepared::SLOT) == slot, WHAT)?;
                let found: [u32; 3] =
                    [fields.get(prepared::XID), proc.xid, fields.get(prepared::OWNER)];
                let name = fields.string(prepared::NAME, prepared::NAME_BYTES);
                let name =
                    name.filter(|_| found == [xid, xid, proc.user]).ok_or(Unknown::Changing)?;
                Ok(Prepared {
                    name: String::from_utf8_lossy(name).into_owned(),
                    prepared_unix_ns: unix_ns(fields.get(prepared::TIME)),
                    database: proc.database,
                    owner: proc.user,
                })
            };
            self.memory.read(address, prepared::BYTES, parse)?
        };
        let first = read()?;
        (first == read()?).then_some(first).ok_or(Unknown::Changing)
    }
}
