//! Names the code of one file: from its DWARF, its symbol tables, its MiniDebugInfo or its debug file.

use std::path::Path;

use blazesym::symbolize::{
    Input, Symbolizer,
    source::{self, Source},
};
use foldhash::HashMap;

use super::{
    binaries::Binary,
    cures, debug_files,
    debuginfod::Servers,
    symbol_file::{Budget, SymbolFile},
};
use crate::model::{Frame, Origin};

const MAX_CACHED: usize = 100_000;

pub struct Symbols {
    symbolizer: Symbolizer,
    /// The copies of the debug file, of the binary and of its MiniDebugInfo, as far as there are any.
    files: Vec<SymbolFile>,
    /// Whether a part of them found no room.
    pub lacks_room: bool,
    /// Whether it has named a frame since this was last cleared.
    pub is_in_use: bool,
    /// The frames at each address, and whether they have names.
    sites: HashMap<u64, (Vec<Frame>, bool)>,
}

impl Symbols {
    pub fn open(binary: &Binary, servers: &mut Servers, budget: &Budget) -> Self {
        let symbolizer = Symbolizer::builder()
            .enable_auto_reload(false)
            .enable_demangling(false)
            .set_debug_dirs(Some([] as [&Path; 0]))
            .build();
        let debug_file = debug_files::find(binary, servers);
        let copy = |elf| super::guarded(|| SymbolFile::copy(elf, budget))?;
        let refusals = budget.refusals();
        let mut files: Vec<_> = debug_file.iter().chain([&binary.elf]).filter_map(copy).collect();
        files.extend(
            super::guarded(|| SymbolFile::copy_mini_debug_info(&binary.elf, budget)).flatten(),
        );
        let lacks_room = budget.refusals() != refusals;
        Self { symbolizer, files, lacks_room, is_in_use: true, sites: HashMap::default() }
    }

    /// Why names are missing, if the cause is not that the file has none.
    pub fn obstacle(&self, binary: &Binary) -> Option<&'static str> {
        if self.lacks_room {
            Some(cures::NO_ROOM)
        } else {
            (self.files.is_empty() && binary.elf.has_changed()).then_some(cures::OVERWRITTEN)
        }
    }

    /// A function, then those inlined into it; and whether it has a name. One that has none is known
    /// by its start, so that it is one frame.
    pub fn frames(&mut self, binary: &Binary, address: u64) -> (&[Frame], bool) {
        self.is_in_use = true;
        if self.sites.len() > MAX_CACHED {
            self.sites.clear();
        }
        let (frames, is_named) = self.sites.entry(address).or_insert_with(|| {
            let start =
                binary.tables().function_at(address).map(|function| function.addresses.start);
            // Corrupt DWARF must not hide a sound symbol table.
            let mut ways = self.files.iter().flat_map(|file| {
                file.has_dwarf.then_some((file, true)).into_iter().chain([(file, false)])
            });
            let look = |(file, in_dwarf)| {
                super::guarded(|| lookup(&self.symbolizer, file, in_dwarf, address, start))?
            };
            ways.find_map(look).map(|frames| (frames, true)).unwrap_or_else(|| {
                let place = start.map_or("?".to_owned(), |start| format!("{start:#x}"));
                (vec![Frame::new(&format!("{}+{place}", binary.name), Origin::User)], false)
            })
        });
        (frames, *is_named)
    }
}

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
    // A symbol without a size is taken to reach as far as the next one.
    let is_neighbour = symbol.size.is_none()
        && function_start.is_some_and(|start| symbol.addr != 0 && symbol.addr < start);
    if is_neighbour || symbol.name.is_empty() {
        return None;
    }
    let names =
        [&symbol.name].into_iter().chain(symbol.inlined.iter().map(|inlined| &inlined.name));
    // glibc's DWARF names many functions by its internal alias for them.
    let names = names.map(|name| name.trim_start_matches("__GI_")).filter(|name| !name.is_empty());
    Some(
        names
            .map(|name| {
                Frame::new(&demangled(name).unwrap_or_else(|| name.to_owned()), Origin::User)
            })
            .collect(),
    )
}

/// blazesym would also take a C function named `f` for the C++ type `float`.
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
