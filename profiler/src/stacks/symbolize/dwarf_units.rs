//! Opens single compilation units of DWARF, and keeps what is costly to parse in caches of a fixed size.
//!
//! A unit's line table is never read, because a stack frame shows only a function's name.

use std::{ops::Range, rc::Rc, sync::Arc};

use gimli::{
    Abbreviation, Abbreviations, AttributeSpecification, AttributeValue, DebugAbbrevOffset,
    DebugInfoOffset, DebugLocListsBase, DebugRngListsBase, DebugStrOffsetsBase,
    DebuggingInformationEntry, Reader, Section as _, Unit, UnitRef, constants::*,
};

use crate::stacks::{
    budget::{Budget, Buffer, NoRoom},
    cache::{self, SizedCache},
    index::AddressIndex,
    panics,
    section::Section,
};

/// The parsed DWARF of all files. Each key is a file's id and an offset in one of its sections.
pub struct Caches {
    abbreviations: SizedCache<(u64, usize), Option<Arc<Abbreviations>>>,
    functions: SizedCache<(u64, usize), Result<Rc<AddressIndex>, NoRoom>>,
}

impl Caches {
    pub fn new(bytes_each: usize) -> Self {
        Self { abbreviations: SizedCache::new(bytes_each), functions: SizedCache::new(bytes_each) }
    }
}

/// The compilation units of one file.
pub struct Units {
    id: u64,
    pub sections: Arc<gimli::Dwarf<Section>>,
    /// The offset of each unit in `.debug_info`, in ascending order.
    pub offsets: Buffer<usize>,
}

impl Units {
    /// Lists the units, up to the first one whose header is corrupt.
    pub fn new(sections: gimli::Dwarf<Section>, budget: &Budget) -> Result<Self, NoRoom> {
        let (mut offsets, mut headers) = (Buffer::with_capacity(0, budget)?, sections.units());
        while let Ok(Some(header)) = headers.next() {
            offsets.push(header.offset().0)?;
        }
        offsets.finish(|_| ());
        Ok(Self { id: cache::unique_id(), sections: Arc::new(sections), offsets })
    }

    /// Opens the unit that contains an offset in `.debug_info`.
    pub fn open(&self, offset: usize, caches: &mut Caches) -> Option<Unit<Section>> {
        let start = *self.offsets[..self.offsets.partition_point(|&it| it <= offset)].last()?;
        let header = self.sections.debug_info.header_from_offset(DebugInfoOffset(start)).ok()?;
        let (encoding, kind) = (header.encoding(), self.sections.file_type);
        let mut unit = Unit {
            abbreviations: self.abbreviations(header.debug_abbrev_offset(), caches)?,
            header,
            low_pc: 0,
            addr_base: gimli::DebugAddrBase(0),
            str_offsets_base: DebugStrOffsetsBase::default_for_encoding_and_file(encoding, kind),
            loclists_base: DebugLocListsBase::default_for_encoding_and_file(encoding, kind),
            rnglists_base: DebugRngListsBase::default_for_encoding_and_file(encoding, kind),
            name: None,
            comp_dir: None,
            line_program: None,
            dwo_id: None,
        };
        let root = unit.entry(unit.root_offset()).ok()?;
        for attribute in root.attrs() {
            match attribute.value() {
                AttributeValue::DebugAddrBase(base) => unit.addr_base = base,
                AttributeValue::DebugStrOffsetsBase(base) => unit.str_offsets_base = base,
                AttributeValue::DebugRngListsBase(base) => unit.rnglists_base = base,
                _ => {}
            }
        }
        if let Some(low_pc) = root.attr_value(DW_AT_low_pc) {
            unit.low_pc = self.sections.attr_address(&unit, low_pc).ok()??;
        }
        Some(unit)
    }

    /// Returns an index of the offsets of a unit's functions. It must fit in the cache on its own.
    pub fn functions(
        &self,
        unit: &Unit<Section>,
        code: &Range<u64>,
        caches: &mut Caches,
    ) -> Result<Rc<AddressIndex>, NoRoom> {
        let budget = Budget::new(caches.functions.limit_bytes);
        caches.functions.get_or_insert((self.id, unit.offset().0), || {
            let index = index_functions(unit.unit_ref(&self.sections), code, &budget);
            let bytes = index.as_ref().map_or(0, |index| size_of_val(index) + index.bytes());
            (index.map(Rc::new), bytes)
        })
    }

    fn abbreviations(
        &self,
        offset: DebugAbbrevOffset,
        caches: &mut Caches,
    ) -> Option<Arc<Abbreviations>> {
        let (section, max_bytes) = (&self.sections.debug_abbrev, caches.abbreviations.limit_bytes);
        caches.abbreviations.get_or_insert((self.id, offset.0), || {
            match parsed_size(section.reader().clone(), offset, max_bytes) {
                Some(bytes) => (section.abbreviations(offset).ok().map(Arc::new), bytes),
                None => (None, 0),
            }
        })
    }
}

/// Returns the most memory that gimli can take to parse a table of abbreviations, if that is at most
/// `max_bytes`. Each item counts twice, because a growing vector can be half empty.
fn parsed_size(mut table: Section, offset: DebugAbbrevOffset, max_bytes: usize) -> Option<usize> {
    table.skip(offset.0).ok()?;
    let mut bytes = size_of::<Abbreviations>();
    let mut add = |size: usize| {
        bytes += 2 * size;
        (bytes <= max_bytes).then_some(())
    };
    while !table.is_empty() && table.read_uleb128().ok()? != 0 {
        add(size_of::<Abbreviation>())?;
        let (_tag, _has_children) = (table.read_uleb128().ok()?, table.read_u8().ok()?);
        while let (name, form) = (table.read_uleb128().ok()?, table.read_uleb128().ok()?)
            && (name, form) != (0, 0)
        {
            add(size_of::<AttributeSpecification>())?;
            if form == u64::from(DW_FORM_implicit_const.0) {
                table.read_sleb128().ok()?;
            }
        }
    }
    Some(bytes)
}

/// Indexes a unit's functions, up to its first corrupt entry.
fn index_functions(
    unit: UnitRef<Section>,
    code: &Range<u64>,
    budget: &Budget,
) -> Result<AddressIndex, NoRoom> {
    let mut index = AddressIndex::new(code, 0, budget)?;
    let mut entries = Entries::new(unit, unit.root_offset());
    while let Some(entry) =
        entries.as_mut().and_then(|it| it.next(&[DW_TAG_subprogram], isize::MIN))
    {
        ranges(unit, &entry).try_for_each(|range| index.add(range.start, entry.offset.0))?;
    }
    index.sort();
    Ok(index)
}

/// Returns the addresses that an entry, such as a function, covers.
pub fn ranges(
    unit: UnitRef<Section>,
    entry: &DebuggingInformationEntry<Section>,
) -> impl Iterator<Item = Range<u64>> + use<> {
    // gimli 0.33 adds an entry's length to its start without checking for overflow.
    let mut ranges = panics::catch(|| unit.die_ranges(entry).ok()).flatten();
    std::iter::from_fn(move || ranges.as_mut()?.next().ok()?)
        .map(|range| range.begin..range.end)
        .filter(|range| !range.is_empty())
}

/// A walk through a unit's entries that parses only those that describe code.
pub struct Entries<'a>(gimli::EntriesRaw<'a, Section>);

impl<'a> Entries<'a> {
    /// Starts at the entry at `offset`, whose depth is 0.
    pub fn new(unit: UnitRef<'a, Section>, offset: gimli::UnitOffset) -> Option<Self> {
        unit.unit.entries_raw(Some(offset)).ok().map(Self)
    }

    /// Returns the next entry that has one of the tags and an address. The walk stops before an entry that
    /// is less deep than `min_depth`.
    pub fn next(
        &mut self,
        tags: &[DwTag],
        min_depth: isize,
    ) -> Option<DebuggingInformationEntry<Section>> {
        while self.0.next_depth() >= min_depth {
            let (depth, offset) = (self.0.next_depth(), self.0.next_offset());
            let Some(kind) = self.0.read_abbreviation().ok()? else { continue };
            let is_address =
                |it: &AttributeSpecification| [DW_AT_low_pc, DW_AT_ranges].contains(&it.name());
            if tags.contains(&kind.tag()) && kind.attributes().iter().any(is_address) {
                let mut entry = DebuggingInformationEntry::null();
                (entry.tag, entry.depth, entry.offset) = (kind.tag(), depth, offset);
                self.0.read_attributes(kind.attributes(), &mut entry.attrs).ok()?;
                return Some(entry);
            }
            self.0.skip_attributes(kind.attributes()).ok()?;
        }
        None
    }

    /// Skips the descendants of the entry that was returned last, whose depth is given.
    pub fn skip_children(&mut self, depth: isize) {
        self.next(&[], depth + 1);
    }
}
