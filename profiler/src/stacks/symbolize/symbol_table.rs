//! Finds the function at an address in an ELF symbol table.
//!
//! Only an index of the functions is held in memory. Each symbol and its name are read from the file
//! when an address needs them.

use std::{cmp::Reverse, ops::Range};

use gimli::Reader;
use object::{
    LittleEndian as LE,
    elf::{STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE, Sym64},
    read::elf::Sym,
};

use super::names;
use crate::stacks::{
    budget::{Budget, NoRoom},
    index::AddressIndex,
    section::Section,
};

const SYMBOL_BYTES: usize = size_of::<Sym64<LE>>();
/// The most symbols at one address that are compared. A linker can fold thousands of equal functions into one.
const MAX_ALIASES: usize = 16;

pub struct SymbolTable {
    symbols: Section,
    names: Section,
    /// Whether the table is `.dynsym`, which lists only the exported functions.
    is_dynamic: bool,
    index: AddressIndex,
}

impl SymbolTable {
    /// Indexes the functions that lie in `code`. The table ends at the first symbol that cannot be read.
    pub fn new(
        [symbols, names]: [Section; 2],
        is_dynamic: bool,
        code: &Range<u64>,
        budget: &Budget,
    ) -> Result<Self, NoRoom> {
        // A function that is written in assembly, such as the dynamic linker's `_start`, can have no type.
        let functions = || {
            let mut rest = symbols.clone();
            let all = std::iter::from_fn(move || read_symbol(&mut rest)).enumerate();
            all.filter(|(_, it)| {
                matches!(it.st_type(), STT_FUNC | STT_GNU_IFUNC | STT_NOTYPE)
                    && !it.is_undefined(LE)
            })
        };
        let mut index = AddressIndex::new(code, functions().count(), budget)?;
        functions().try_for_each(|(position, symbol)| index.add(symbol.st_value(LE), position))?;
        index.sort();
        Ok(Self { symbols, names, is_dynamic, index })
    }

    /// Returns the name of the function at an address. `function_start` is where the unwind tables say
    /// that the surrounding function starts.
    pub fn name(&self, address: u64, function_start: Option<u64>) -> Option<String> {
        let read = |position: usize| {
            read_symbol(
                &mut self.symbols.part((position * SYMBOL_BYTES) as u64, SYMBOL_BYTES as u64)?,
            )
        };
        let aliases = self.index.find(address).take(MAX_ALIASES).filter_map(read);
        let symbol = aliases.min_by_key(|symbol| Reverse(symbol.st_size(LE)))?;
        let start = symbol.st_value(LE);
        // A symbol without a size is taken to reach as far as the next one. That would be wrong if the
        // table leaves out functions, or if the unwind tables know of a function that starts in between.
        let is_inside = match symbol.st_size(LE) {
            0 if self.is_dynamic => address == start,
            0 => function_start.is_none_or(|function_start| function_start <= start),
            size => address.wrapping_sub(start) < size,
        };
        let mut name = is_inside.then(|| self.names.clone())?;
        name.skip(symbol.st_name(LE) as usize).ok()?;
        names::read(name)
    }
}

pub fn read_symbol(symbols: &mut Section) -> Option<Sym64<LE>> {
    symbols.read_struct::<_, SYMBOL_BYTES>()
}
