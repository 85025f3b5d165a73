//! Refuses DWARF that is nested deeply enough to overflow the symbolizer's stack.
//!
//! The symbolizer calls itself once for each level of inlining, and a level takes a few bytes of a file.

use gimli::{DebugAbbrev, DebugInfo, EndianSlice, LittleEndian, UnitHeader};
use object::{
    LittleEndian as LE,
    elf::FileHeader64,
    read::elf::{FileHeader, SectionHeader},
};

/// Compilers stay under a few hundred levels.
const MAX_DEPTH: isize = 1000;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Takes an ELF file whose sections are not compressed.
pub fn is_safe(elf: &[u8]) -> bool {
    let Ok(sections) = FileHeader64::<LE>::parse(elf).and_then(|header| header.sections(LE, elf))
    else {
        return false;
    };
    let section = |name: &str| {
        let found = sections.section_by_name(LE, name.as_bytes());
        found.and_then(|(_, section)| section.data(LE, elf).ok()).unwrap_or_default()
    };
    is_shallow(section(".debug_info"), section(".debug_abbrev"))
}

fn is_shallow(info: &[u8], abbreviations: &[u8]) -> bool {
    let abbreviations = DebugAbbrev::new(abbreviations, LittleEndian);
    let mut units = DebugInfo::new(info, LittleEndian).units();
    // The symbolizer cannot read past an error either.
    while let Ok(Some(unit)) = units.next() {
        if is_too_deep(&unit, &abbreviations) == Ok(true) {
            return false;
        }
    }
    true
}

fn is_too_deep(
    unit: &UnitHeader<Bytes>,
    abbreviations: &DebugAbbrev<Bytes>,
) -> gimli::Result<bool> {
    let abbreviations = unit.abbreviations(abbreviations)?;
    let (mut entries, mut least_depth) = (unit.entries_raw(&abbreviations, None)?, 0);
    while !entries.is_empty() {
        // Corrupt DWARF can close more levels than it has opened, and then climb from there.
        least_depth = entries.next_depth().min(least_depth);
        if entries.next_depth() - least_depth > MAX_DEPTH {
            return Ok(true);
        }
        if let Some(abbreviation) = entries.read_abbreviation()? {
            entries.skip_attributes(abbreviation.attributes())?;
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Code 1 is an inlined function with children and no attributes.
    const ABBREVIATIONS: [u8; 6] = [1, 0x1d, 1, 0, 0, 0];

    /// A unit of DWARF 4 that closes so many levels, and then opens so many.
    fn unit(closed: usize, opened: usize) -> Vec<u8> {
        let body = [&[4, 0, 0, 0, 0, 0, 8][..], &vec![0; closed], &vec![1; opened]].concat();
        [&(body.len() as u32).to_le_bytes()[..], &body].concat()
    }

    #[test]
    fn deep_nesting_is_refused_in_any_unit_and_from_any_level() {
        assert!(is_shallow(&[unit(0, 1000), unit(0, 1000)].concat(), &ABBREVIATIONS));
        for deep in [unit(0, 1002), unit(5000, 1002)] {
            assert!(!is_shallow(&[unit(0, 3), deep].concat(), &ABBREVIATIONS));
        }
    }

    #[test]
    fn fuzz_nested_units() {
        let units = [unit(0, 20), unit(3, 990)].concat();
        crate::fuzz::run(&[units], 4, |bytes| is_shallow(bytes, &ABBREVIATIONS));
    }
}
