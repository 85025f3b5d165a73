//! Symbolizes the addresses in one binary.
//!
//! The sources of symbols are tried in this order: the binary's separate debug file, the binary
//! itself, and its MiniDebugInfo. Within a file, DWARF comes before the symbol tables, because it
//! also shows inlined functions.

use std::path::Path;

use blazesym::symbolize::{
    Input, Symbolizer,
    source::{self, Source},
};
use foldhash::HashMap;

use super::{
    budget::Budget, debug_files, debuginfod::Debuginfod, remedies, symbol_file::SymbolFile,
};
use crate::{
    model::{Frame, Origin},
    stacks::{binary::Binary, panics},
};

/// The most addresses in one binary whose frames are cached. The cache is emptied when it grows past this.
const MAX_CACHED: usize = 100_000;

/// The symbols of one binary.
pub struct Symbols {
    symbolizer: Symbolizer,
    /// Copies of the symbols in the debug file, the binary and its MiniDebugInfo, in that order. A source
    /// that is missing or could not be copied is left out.
    files: Vec<SymbolFile>,
    /// Whether some of the binary's symbols did not fit in the memory budget or under `ulimit -f`.
    pub lacks_room: bool,
    /// Whether an address in the binary has been looked up since the symbolizer last cleared this flag.
    pub is_in_use: bool,
    /// The frames at each address that has been looked up, and whether a symbol was found for it.
    cache: HashMap<u64, (Vec<Frame>, bool)>,
}

impl Symbols {
    /// Finds and copies a binary's symbols. This can take seconds, or longer if a debug file is downloaded.
    pub fn open(binary: &Binary, debuginfod: &mut Debuginfod, budget: &Budget) -> Self {
        let symbolizer = Symbolizer::builder()
            .enable_auto_reload(false)
            .enable_demangling(false)
            .set_debug_dirs(Some([] as [&Path; 0]))
            .build();
        let debug_file = debug_files::find(binary, debuginfod);
        let copy = |elf| panics::catch(|| SymbolFile::copy(elf, budget))?;
        let refusals = budget.refusals();
        let mut files: Vec<_> = debug_file.iter().chain([&binary.elf]).filter_map(copy).collect();
        files.extend(
            panics::catch(|| SymbolFile::copy_mini_debug_info(&binary.elf, budget)).flatten(),
        );
        let lacks_room = budget.refusals() != refusals;
        Self { symbolizer, files, lacks_room, is_in_use: true, cache: HashMap::default() }
    }

    /// Returns the advice for the user if the binary's symbols could not be loaded. Returns `None`
    /// if the binary simply lacks symbols.
    pub fn known_remedy(&self, binary: &Binary) -> Option<&'static str> {
        if self.lacks_room {
            Some(remedies::NO_ROOM)
        } else {
            (self.files.is_empty() && binary.elf.has_changed()).then_some(remedies::OVERWRITTEN)
        }
    }

    /// Returns the frames at an address, and whether a symbol was found for it. The first frame is the
    /// function, and the rest are the functions inlined into it. A function without a symbol is named
    /// by its file and start address, so that all its samples fall into one frame.
    pub fn frames(&mut self, binary: &Binary, address: u64) -> (&[Frame], bool) {
        self.is_in_use = true;
        if self.cache.len() > MAX_CACHED {
            self.cache.clear();
        }
        let (frames, is_named) = self.cache.entry(address).or_insert_with(|| {
            let start = binary
                .unwind_tables()
                .function_at(address)
                .map(|function| function.addresses.start);
            // A file with DWARF is tried again without it, so that corrupt DWARF cannot hide a good symbol table.
            let mut sources = self.files.iter().flat_map(|file| {
                file.has_dwarf.then_some((file, true)).into_iter().chain([(file, false)])
            });
            let look_up = |(file, in_dwarf)| {
                panics::catch(|| lookup(&self.symbolizer, file, in_dwarf, address, start))?
            };
            sources.find_map(look_up).map(|frames| (frames, true)).unwrap_or_else(|| {
                let offset = start.map_or("?".to_owned(), |start| format!("{start:#x}"));
                (vec![Frame::new(&format!("{}+{offset}", binary.name), Origin::User)], false)
            })
        });
        (frames, *is_named)
    }
}

/// Looks up an address in one file's DWARF or symbol tables. `function_start` is where the unwind
/// tables say that the surrounding function starts.
fn lookup(
    symbolizer: &Symbolizer,
    file: &SymbolFile,
    in_dwarf: bool,
    address: u64,
    function_start: Option<u64>,
) -> Option<Vec<Frame>> {
    let source = Source::Elf(source::Elf { debug_syms: in_dwarf, ..source::Elf::new(file.path()) });
    let symbol =
        symbolizer.symbolize_single(&source, Input::VirtOffset(address)).ok()?.into_sym()?;
    // blazesym assumes that a symbol without a size reaches as far as the next symbol. If such a symbol
    // starts before the function does, it belongs to a neighbouring function.
    let is_neighbour = symbol.size.is_none()
        && function_start.is_some_and(|start| symbol.addr != 0 && symbol.addr < start);
    if is_neighbour || symbol.name.is_empty() {
        return None;
    }
    let names =
        [&symbol.name].into_iter().chain(symbol.inlined.iter().map(|inlined| &inlined.name));
    // glibc's DWARF names many functions by an internal alias that starts with `__GI_`.
    let names = names.map(|name| name.trim_start_matches("__GI_")).filter(|name| !name.is_empty());
    Some(
        names
            .map(|name| {
                Frame::new(&demangled(name).unwrap_or_else(|| name.to_owned()), Origin::User)
            })
            .collect(),
    )
}

/// Demangles a Rust or C++ name, and returns `None` for any other. blazesym's own demangling is off,
/// because it takes a C function named `f` for the C++ type `float`.
fn demangled(name: &str) -> Option<String> {
    let name = Some(name).filter(|name| name.starts_with("_Z") || name.starts_with("_R"))?;
    match rustc_demangle::try_demangle(name) {
        Ok(rust) => Some(format!("{rust:#}")),
        Err(_) => cpp_demangle::Symbol::new(name).ok()?.demangle().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_are_demangled() {
        let names =
            ["f", "_ZN5space6methodEv", "_ZN4core3fmt5write17h0123456789abcdefE"].map(demangled);
        assert_eq!(names, [None, Some("space::method()".into()), Some("core::fmt::write".into())]);
    }
}
