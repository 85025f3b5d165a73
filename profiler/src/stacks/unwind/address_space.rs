//! The executable mappings of one process, which can be searched by address.
//!
//! `address_spaces` keeps one such list for each traced process.

use std::rc::Rc;

use crate::stacks::{
    binary::MappedFile,
    budget::{Budget, Reservation},
    elf::Extent,
    maps::{Backing, MAX_REGIONS, Region},
};

/// The bytes that the allocator and an `Rc` add to the record of a mapped file and to its path.
const FILE_OVERHEAD_BYTES: usize = 48;

/// The executable mappings of a process. A clone shares the list until either copy changes, so a
/// forked child costs no memory for its parent's mappings.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// The mappings, sorted by address and never overlapping.
    regions: Rc<Vec<Region>>,
    /// The memory of the list, which is counted once however many clones share it.
    reservation: Option<Rc<Reservation>>,
}

impl AddressSpace {
    /// Creates an address space from mappings that are sorted by address and do not overlap.
    pub fn new(regions: Vec<Region>) -> Self {
        Self { regions: Rc::new(regions), reservation: None }
    }

    /// Counts the list's memory against a budget, unless that was done since it last changed.
    pub fn charge(&mut self, budget: &Budget) {
        let file_bytes = |region: &Region| match &region.backing {
            Backing::File(file) => {
                size_of::<MappedFile>() + FILE_OVERHEAD_BYTES + file.path.capacity()
            }
            Backing::Vdso | Backing::Anonymous => 0,
        };
        self.reservation.get_or_insert_with(|| {
            let files: usize = self.regions.iter().map(file_bytes).sum();
            Rc::new(budget.charge(self.regions.capacity() * size_of::<Region>() + files))
        });
    }

    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// Returns the mapping that contains an address.
    pub fn find(&self, address: u64) -> Option<&Region> {
        let place = self.regions.partition_point(|region| region.end <= address);
        self.regions.get(place).filter(|region| region.start <= address)
    }

    /// Adds a mapping, and removes the parts of older mappings that it overlaps. The probes do not
    /// report unmapping, so an overlap is the only sign of it.
    pub fn insert(&mut self, new: Region) {
        self.reservation = None;
        let regions = Rc::make_mut(&mut self.regions);
        let first = regions.partition_point(|region| region.end <= new.start);
        let last = regions.partition_point(|region| region.start < new.end).max(first);
        let covered = &regions[first..last];
        let before = covered.first().filter(|old| old.start < new.start);
        let before = before.map(|old| Region { end: new.start, ..old.clone() });
        let after = covered.last().filter(|old| old.end > new.end).map(|old| Region {
            start: new.end,
            offset: old.offset.wrapping_add(new.end - old.start),
            ..old.clone()
        });
        regions.splice(first..last, before.into_iter().chain([new]).chain(after));
        regions.truncate(MAX_REGIONS);
    }

    /// Adds the code segments of a file. `load_bias` is the difference between their addresses in the
    /// process and those in the file's headers.
    pub fn insert_segments(&mut self, file: MappedFile, segments: &[Extent], load_bias: u64) {
        let backing = Backing::File(Rc::new(file));
        for segment in segments {
            let start = segment.address.wrapping_add(load_bias);
            let end = start.saturating_add(segment.size);
            self.insert(Region { start, end, offset: segment.offset, backing: backing.clone() });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::stacks::maps::parse_region;

    #[test]
    fn fuzz_a_list_of_mappings() {
        let seeds =
            ["7000-8000 r-xp 00002000 fe:01 77   /a b.so", "1000-2000 r-xp 0 00:00 0 [vdso]"];
        crate::fuzz::run(&seeds, 1, |line| {
            let mut space = AddressSpace::default();
            let regions =
                [seeds[0].as_bytes(), line, seeds[1].as_bytes()].map(|line| parse_region(line, 1));
            regions.iter().flatten().for_each(|region| space.insert(region.clone()));
            assert!(space.regions.is_sorted_by(|a, b| a.end <= b.start));
            regions[1].is_some()
        });
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn each_address_belongs_to_the_last_mapping_over_it(ranges in vec((0..50_u64, 1..20_u64), 1..12)) {
            let (mut space, mut truth) = (AddressSpace::default(), [None; 70]);
            for (index, (start, length)) in ranges.into_iter().enumerate() {
                let (end, offset) = (start + length, 1000 * index as u64);
                space.insert(Region { start, end, offset, backing: Backing::Anonymous });
                (start..end).for_each(|address| truth[address as usize] = Some(offset + address - start));
            }
            for (address, truth) in (0..).zip(truth) {
                prop_assert_eq!(space.find(address).map(|region| region.offset + address - region.start), truth);
            }
        }
    }
}
