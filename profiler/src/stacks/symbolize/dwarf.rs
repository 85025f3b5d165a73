//! Finds the function at an address in DWARF, and the functions that are inlined into it there.
//!
//! gimli parses the entries. The search is written here because blazesym and addr2line keep everything that
//! they have parsed, which for a large program grows to hundreds of megabytes. This search keeps only an
//! index of the compilation units, and what fits in the caches of `dwarf_units`.

use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, Unit, UnitOffset, constants::*};

use super::{
    dwarf_units::{Caches, Entries, Units, ranges},
    names,
};
use crate::stacks::{
    budget::{Budget, NoRoom},
    index::AddressIndex,
    section::Section,
};

/// The most functions that can be inlined into each other at one address. DWARF with more is taken as corrupt.
const MAX_INLINED: usize = 256;
/// The most references that are followed from an entry to the one that has its name.
const MAX_REFERENCES: usize = 16;

type Entry = DebuggingInformationEntry<Section>;

pub struct Dwarf {
    units: Units,
    /// The units of the supplementary file, which holds the DWARF that several programs share.
    shared: Option<Units>,
    code: Range<u64>,
    /// The offset of the unit that covers each address.
    index: AddressIndex,
}

impl Dwarf {
    /// Indexes the units that describe the addresses in `code`.
    pub fn new(
        mut sections: gimli::Dwarf<Section>,
        shared: Option<gimli::Dwarf<Section>>,
        code: &Range<u64>,
        budget: &Budget,
        caches: &mut Caches,
    ) -> Result<Self, NoRoom> {
        let shared = shared.map(|shared| Units::new(shared, budget)).transpose()?;
        sections.sup = shared.as_ref().map(|shared| shared.sections.clone());
        let (units, mut index) =
            (Units::new(sections, budget)?, AddressIndex::new(code, 0, budget)?);
        for unit in units.offsets.iter().filter_map(|&offset| units.open(offset, caches)) {
            let Ok(root) = unit.entry(unit.root_offset()) else { continue };
            ranges(unit.unit_ref(&units.sections), &root)
                .try_for_each(|range| index.add(range.start, unit.offset().0))?;
        }
        index.sort();
        Ok(Self { units, shared, code: code.clone(), index })
    }

    /// Returns the name of the function at an address, and then those of the functions inlined into it.
    pub fn names(&self, address: u64, caches: &mut Caches) -> Result<Option<Vec<String>>, NoRoom> {
        let unit = self.index.find(address).last().and_then(|unit| self.units.open(unit, caches));
        let Some(unit) = unit else { return Ok(None) };
        let function = self.units.functions(&unit, &self.code, caches)?.find(address).last();
        Ok(function.and_then(|offset| self.names_in(&unit, UnitOffset(offset), address, caches)))
    }

    fn names_in(
        &self,
        unit: &Unit<Section>,
        function: UnitOffset,
        address: u64,
        caches: &mut Caches,
    ) -> Option<Vec<String>> {
        let unit_ref = unit.unit_ref(&self.units.sections);
        let covers = |entry: &Entry| ranges(unit_ref, entry).any(|range| range.contains(&address));
        let mut entries = Entries::new(unit_ref, function)?;
        let function = entries.next(&[DW_TAG_subprogram], 0).filter(covers)?;
        let mut names = vec![self.name(&self.units, unit, &function, MAX_REFERENCES, caches)?];
        let (mut depth, mut inlined) = (0, 0);
        while let Some(entry) =
            entries.next(&[DW_TAG_subprogram, DW_TAG_inlined_subroutine], depth + 1)
        {
            if entry.tag == DW_TAG_inlined_subroutine && covers(&entry) {
                (depth, inlined) =
                    (entry.depth, Some(inlined + 1).filter(|&count| count <= MAX_INLINED)?);
                names.extend(self.name(&self.units, unit, &entry, MAX_REFERENCES, caches));
            } else {
                entries.skip_children(entry.depth);
            }
        }
        Some(names)
    }

    /// Returns the name of an entry in one of the units of `file`. The entry of an inlined function or a method
    /// refers to another for its name, and at most `references` such links are followed.
    fn name(
        &self,
        file: &Units,
        unit: &Unit<Section>,
        entry: &Entry,
        references: usize,
        caches: &mut Caches,
    ) -> Option<String> {
        let first_of = |names: &[DwAt]| names.iter().find_map(|&name| entry.attr_value(name));
        if let Some(name) = first_of(&[DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name]) {
            return names::read(file.sections.attr_string(unit, name).ok()?);
        }
        let references = references.checked_sub(1)?;
        let (file, offset) = match first_of(&[DW_AT_abstract_origin, DW_AT_specification])? {
            AttributeValue::UnitRef(offset) => {
                return self.name(file, unit, &unit.entry(offset).ok()?, references, caches);
            }
            AttributeValue::DebugInfoRef(offset) => (file, offset),
            AttributeValue::DebugInfoRefSup(offset) => (self.shared.as_ref()?, offset),
            _ => return None,
        };
        let unit = file.open(offset.0, caches)?;
        let entry = unit.entry(offset.to_unit_offset(&unit)?).ok()?;
        self.name(file, &unit, &entry, references, caches)
    }
}
