//! A compact index from code addresses to the entries that describe them in a file.
//!
//! An entry is a symbol, an unwind table, or a DWARF unit or function. The index holds only where each
//! starts, so the caller reads the entry from the file and checks that it reaches the address.

use std::ops::Range;

use super::budget::{Budget, Buffer, NoRoom};

pub struct AddressIndex {
    /// The addresses of the binary's code. Linkers leave entries for discarded code at other addresses.
    code: Range<u64>,
    /// Each entry's start, counted from the start of the code, and its position in the file's table.
    entries: Buffer<(u32, u32)>,
}

impl AddressIndex {
    /// Creates an index with room for `capacity` entries. Call [`Self::sort`] after adding them.
    pub fn new(code: &Range<u64>, capacity: usize, budget: &Budget) -> Result<Self, NoRoom> {
        Ok(Self { code: code.clone(), entries: Buffer::with_capacity(capacity, budget)? })
    }

    /// Adds an entry, unless it starts outside the code.
    pub fn add(&mut self, start: u64, position: usize) -> Result<(), NoRoom> {
        match self.offset_of(start) {
            Some(start) => self.entries.push((start, position.try_into().map_err(|_| NoRoom)?)),
            None => Ok(()),
        }
    }

    /// Sorts the entries, and merges neighbours that have the same position.
    pub fn sort(&mut self) {
        self.entries.finish(|entries| {
            entries.sort_unstable();
            entries.dedup_by_key(|entry| entry.1);
        });
    }

    /// Returns the positions, in ascending order, of the entries with the last start at or before an address.
    pub fn find(&self, address: u64) -> impl Iterator<Item = usize> {
        let offset = self.offset_of(address);
        let before = &self.entries[..self.entries.partition_point(|it| Some(it.0) <= offset)];
        let first = before.partition_point(|it| Some(it.0) < before.last().map(|last| last.0));
        before[first..].iter().map(|entry| entry.1 as usize)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.entries)
    }

    fn offset_of(&self, address: u64) -> Option<u32> {
        self.code.contains(&address).then(|| (address - self.code.start).try_into().ok())?
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn an_address_finds_the_entries_that_start_last_before_it(starts in vec(0..60_u64, 0..30)) {
            let code = 10..50;
            let mut index = AddressIndex::new(&code, 0, &Budget::new(1000)).unwrap();
            starts.iter().enumerate().for_each(|(position, &start)| index.add(start, position).unwrap());
            index.sort();
            for address in 0..60 {
                let fits = |start: &&u64| code.contains(&address) && (10..=address).contains(*start);
                let last = starts.iter().filter(fits).max();
                let expected = (0..starts.len()).filter(|&position| Some(&starts[position]) == last);
                prop_assert!(index.find(address).eq(expected));
            }
        }
    }
}
