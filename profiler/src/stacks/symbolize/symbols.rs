//! Symbolizes the addresses in one binary.
//!
//! DWARF is tried first, because it also shows inlined functions. Then come the symbol tables of the
//! binary's separate debug file, of the binary itself, and of its MiniDebugInfo. DWARF and symbol tables
//! have separate memory budgets, so that no program's DWARF can take the room for another's names.

use std::rc::Rc;

use super::{
    debug_files, debuginfod::Debuginfod, dwarf::Dwarf, dwarf_units::Caches, remedies,
    symbol_file::SymbolFile, symbol_table::SymbolTable,
};
use crate::{
    model::{Frame, Origin},
    stacks::{
        binary::Binary,
        budget::{Budget, NoRoom},
        cache::{self, SizedCache},
        elf::Elf,
        limits::Limits,
        panics,
        sample::CodeAddress,
    },
};

/// The bytes that the allocator and an `Arc` add to the name of a frame.
const NAME_OVERHEAD_BYTES: usize = 40;

/// The frames at an address, and whether a symbol was found for it.
type Frames = (Rc<[Frame]>, bool);

/// The memory that the symbols of all binaries share.
pub struct Memory {
    symbol_tables: Budget,
    dwarf: Budget,
    dwarf_caches: Caches,
    /// The frames at each address, by the id of the [`Symbols`] and the address.
    frames: SizedCache<(u64, u64), Frames>,
}

impl Memory {
    pub fn new(limits: &Limits) -> Self {
        Self {
            symbol_tables: Budget::new(limits.symbol_tables),
            dwarf: Budget::new(limits.dwarf),
            dwarf_caches: Caches::new(limits.dwarf_cache),
            frames: SizedCache::new(limits.frame_cache),
        }
    }
}

/// The symbols of one binary.
pub struct Symbols {
    id: u64,
    debug_file: Option<Elf>,
    dwarf: Option<Dwarf>,
    tables: Vec<SymbolTable>,
    /// Whether one of the binary's symbol tables did not fit in memory.
    pub lacks_table: bool,
    /// Whether some of the binary's DWARF did not fit in memory.
    pub lacks_dwarf: bool,
    /// Whether an address in the binary has been looked up since the symbolizer last cleared this flag.
    pub is_in_use: bool,
}

impl Symbols {
    /// Finds and indexes a binary's symbols. This can take seconds, or longer if a debug file is downloaded.
    pub fn open(binary: &Binary, debuginfod: &mut Debuginfod, memory: &mut Memory) -> Self {
        let debug_file = debug_files::find(binary, debuginfod);
        let (code, budget) = (&binary.elf.headers.code_addresses(), &memory.symbol_tables);
        let (own, mut lacks_table, mut lacks_dwarf) = (SymbolFile::new(&binary.elf), false, false);
        let mut table = |load: &dyn Fn() -> _| attempt(&mut lacks_table, load);
        let tables = [
            debug_file
                .as_ref()
                .and_then(|elf| table(&|| SymbolFile::new(elf).symbol_table(false, code, budget))),
            table(&|| own.symbol_table(false, code, budget)),
            table(&|| own.symbol_table(true, code, budget)),
            table(&|| own.mini_debug_info(code, budget)),
        ];
        let dwarf = attempt(&mut lacks_dwarf, || {
            let elf = debug_file.as_ref().unwrap_or(&binary.elf);
            SymbolFile::dwarf(elf, code, &memory.dwarf, &mut memory.dwarf_caches)
        });
        let (id, tables) = (cache::unique_id(), tables.into_iter().flatten().collect());
        Self { id, debug_file, dwarf, tables, lacks_table, lacks_dwarf, is_in_use: true }
    }

    /// Whether the binary's debug file has been written to, so that the symbols must be opened again.
    pub fn is_stale(&self) -> bool {
        self.debug_file.as_ref().is_some_and(|elf| elf.file.has_failed())
    }

    /// Returns the advice for the user if the binary's symbols could not be loaded. Returns `None`
    /// if the binary simply lacks symbols.
    pub fn known_remedy(&self, binary: &Binary) -> Option<&'static str> {
        if self.lacks_table {
            Some(remedies::NO_ROOM)
        } else {
            (binary.elf.file.has_failed() || self.is_stale()).then_some(remedies::OVERWRITTEN)
        }
    }

    /// Returns the frames at an address, and whether a symbol was found for it. The first frame is the
    /// function, and the rest are the functions inlined into it. A function without a symbol is named
    /// by its file and start address, so that all its samples fall into one frame.
    pub fn frames(&mut self, code: &CodeAddress, memory: &mut Memory) -> Frames {
        self.is_in_use = true;
        memory.frames.get_or_insert((self.id, code.address), || {
            let names = self.names(code, &mut memory.dwarf_caches);
            let is_named = names.is_some();
            let names = names.unwrap_or_else(|| {
                let start =
                    code.function_start.map_or("?".to_owned(), |start| format!("{start:#x}"));
                vec![format!("{}+{start}", code.binary.name)]
            });
            let bytes = |name: &String| size_of::<Frame>() + NAME_OVERHEAD_BYTES + name.len();
            let frames = names.iter().map(|name| Frame::new(name, Origin::User)).collect();
            ((frames, is_named), names.iter().map(bytes).sum())
        })
    }

    fn names(&mut self, code: &CodeAddress, caches: &mut Caches) -> Option<Vec<String>> {
        let in_dwarf =
            |dwarf: &Dwarf| attempt(&mut self.lacks_dwarf, || dwarf.names(code.address, caches));
        let function_start = code.function_start.map(u64::from);
        let in_table =
            |table: &SymbolTable| panics::catch(|| table.name(code.address, function_start))?;
        (self.dwarf.as_ref().and_then(in_dwarf))
            .or_else(|| Some(vec![self.tables.iter().find_map(in_table)?]))
    }
}

/// Runs a parser, and returns its result unless it fails or panics. Sets `lacks_room` if it ran out of memory.
fn attempt<T>(
    lacks_room: &mut bool,
    parse: impl FnOnce() -> Result<Option<T>, NoRoom>,
) -> Option<T> {
    panics::catch(parse)?.inspect_err(|NoRoom| *lacks_room = true).ok()?
}
