//! Finds the start of a server's shared memory, and reads the index of its allocations.
//!
//! The index is the hash table behind the view `pg_shmem_allocations`. It gives the address and the size of the
//! arrays that the server keeps in variables that it does not export.

use std::{collections::HashMap, ops::Range};

use super::layout::{header, index_entry};
use crate::postgres::sessions::{
    memory::{Fields, Memory, Span},
    unknown::{Result, Unknown, check_layout},
};

const WHAT: &str = "index of shared memory";
/// The smallest size of a page, to which the segment is aligned.
const PAGE_BYTES: u64 = 4096;
/// The most pages that are searched for the segment's header. The semaphores of the highest possible
/// `max_connections` fit in them.
const MAX_PAGES: u64 = 8448;
/// The size of the free lists that start a hash table's header. Only numbers follow them in the header.
const FREE_LIST_BYTES: u64 = 768;
/// The number of buckets in each segment of a hash table.
const BUCKETS: usize = 256;
/// The size of the link and the hash that precede each entry of a hash table.
const ELEMENT_BYTES: usize = 16;
/// The most allocations that are read from the index.
const MAX_ENTRIES: usize = 4096;

pub struct Index {
    /// The addresses of the whole segment.
    pub bounds: Range<u64>,
    allocations: HashMap<Vec<u8>, Span>,
}

/// Whether a segment that the given postmaster created starts at an address.
pub fn is_header(memory: &impl Memory, address: u64, postmaster: u32) -> Result<bool> {
    let is_match = |fields: Fields| {
        [fields.get::<u32>(0), fields.get(header::CREATOR)] == [header::MAGIC_NUMBER, postmaster]
    };
    memory.read(address, header::SIZE, is_match)
}

impl Index {
    /// Reads the index, given the address of one of the segment's first allocations.
    pub fn read(memory: &impl Memory, early_address: u64, postmaster: u32) -> Result<Self> {
        let start = find_header(memory, early_address, postmaster)?;
        let size: u64 = memory.value(start + header::SIZE as u64)?;
        let table: u64 = memory.value(start + header::INDEX as u64)?;
        check_layout(start < 1 << 57 && size < 1 << 57, WHAT)?;
        let bounds = start..start + size;
        check_layout(bounds.contains(&table), WHAT)?;

        // The directory of the table's segments follows its header, whose size differs between versions.
        let words: [u64; 32] = memory.value(table + FREE_LIST_BYTES)?;
        let is_pointer = |word: &u64| bounds.contains(word);
        let mut elements = Vec::new();
        for segment in words.into_iter().skip_while(|word| !is_pointer(word)).take_while(is_pointer)
        {
            elements.extend(memory.value::<[u64; BUCKETS]>(segment)?);
        }
        let (mut allocations, mut visited) = (HashMap::new(), 0);
        while let Some(element) = elements.pop() {
            if element == 0 {
                continue;
            }
            visited += 1;
            check_layout(is_pointer(&element) && visited <= MAX_ENTRIES, WHAT)?;
            memory.read(element, ELEMENT_BYTES + index_entry::SIZE + 8, |fields| {
                let name = fields.string(ELEMENT_BYTES, index_entry::LOCATION).unwrap_or_default();
                let address = fields.get(ELEMENT_BYTES + index_entry::LOCATION);
                let bytes = fields.get(ELEMENT_BYTES + index_entry::SIZE);
                allocations.insert(name.to_vec(), Span { address, bytes });
                elements.push(fields.get(0));
            })?;
        }
        Ok(Self { bounds, allocations })
    }

    /// The allocation with this name, which is known to lie inside the segment.
    pub fn find(&self, name: &'static str) -> Result<Span> {
        let is_inside = |span: &&Span| {
            self.bounds.contains(&span.address)
                && span.bytes as u64 <= self.bounds.end - span.address
        };
        self.allocations
            .get(name.as_bytes())
            .filter(is_inside)
            .copied()
            .ok_or(Unknown::Layout(WHAT))
    }
}

fn find_header(memory: &impl Memory, early_address: u64, postmaster: u32) -> Result<u64> {
    for page in (0..=early_address / PAGE_BYTES).rev().take(MAX_PAGES as usize) {
        if is_header(memory, page * PAGE_BYTES, postmaster)? {
            return Ok(page * PAGE_BYTES);
        }
    }
    Err(Unknown::Layout(WHAT))
}
