//! Rejects DWARF that is nested deeply enough to overflow the symbolizer thread's stack.
//!
//! blazesym recurses once for each level of inlining, and a level takes only a few bytes in a file. A
//! stack overflow cannot be caught like a panic, so the depth is checked before blazesym sees the file.

use gimli::{DebugAbbrev, DebugInfo, EndianSlice, LittleEndian, UnitHeader};
use object::{
    LittleEndian as LE,
    elf::FileHeader64,
    read::elf::{FileHeader, SectionHeader},
};

/// The deepest nesting of DWARF entries that is accepted. Compilers stay under a few hundred levels.
const MAX_DEPTH: isize = 1000;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Whether the DWARF in an ELF file is shallow enough to give to blazesym. The file's sections must
/// not be compressed.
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
    // The check of nesting depth can stop at a corrupt DWARF unit header, because blazesym cannot
    // read past one either.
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
        // Corrupt DWARF can close more levels than it has opened and then nest from there, so depth
        // is measured from the lowest level seen.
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

    /// A DWARF abbreviation table in which code 1 is an inlined function with children and no attributes.
    const ABBREVIATIONS: [u8; 6] = [1, 0x1d, 1, 0, 0, 0];

    /// Builds a DWARF 4 unit that closes `closed` levels of nesting, and then opens `opened` levels.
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
