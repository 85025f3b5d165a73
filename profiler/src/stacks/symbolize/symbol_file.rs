//! A private, sealed copy of the sections of an ELF file that are needed to symbolize its addresses.
//!
//! blazesym maps each file that it is given, and each file that one links to. Reading a mapped file
//! that has been truncated kills the reader with SIGBUS, and any process may rewrite a program or a
//! debug file. So blazesym is given only these in-memory copies, which cannot change, and which link
//! only to each other.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::PathBuf,
};

use nix::fcntl::OFlag;
use xz2::read::XzDecoder;

use super::{
    budget::Budget,
    dwarf_depth,
    memory_file::{self, MemoryFile},
    sections,
};
use crate::stacks::{
    elf::{Elf, Extent},
    paths::{descriptor_path, open_regular},
};

/// How many bytes of the memory budget for symbols a copy of a file's DWARF must leave free. They
/// are kept for plain symbol tables, which symbolize most frames even without DWARF.
const BYTES_KEPT_FOR_SYMBOLS: u64 = 128 << 20;
/// The most bytes that a MiniDebugInfo section is decompressed to.
const MAX_MINI_DEBUG_INFO_BYTES: u64 = 64 << 20;

/// Which sections of an ELF file its in-memory copy holds.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    Symbols,
    SymbolsAndDwarf,
    /// The DWARF of a supplementary file, which several programs share and link to. Links in a
    /// supplementary file are not followed.
    SupplementaryDwarf,
}

pub struct SymbolFile {
    memory: MemoryFile,
    pub has_dwarf: bool,
    /// The in-memory copy of the supplementary DWARF file that this copy links to, which must stay
    /// open as long as it does.
    _supplementary: Option<Box<SymbolFile>>,
}

impl SymbolFile {
    /// Copies a file's symbol tables and DWARF. DWARF that is corrupt or does not fit is left out.
    /// Returns `None` if the file has changed since it was opened, because its symbols would then
    /// belong to another program.
    pub fn copy(elf: &Elf, budget: &Budget) -> Option<Self> {
        let with_dwarf = elf.headers.has_dwarf.then_some(Content::SymbolsAndDwarf);
        let mut contents = with_dwarf.into_iter().chain([Content::Symbols]);
        let copy = contents.find_map(|content| Self::new(&elf.file, content, budget))?;
        (!elf.has_changed()).then_some(copy)
    }

    /// Copies a file's MiniDebugInfo, the compressed symbol table that a stripped binary can carry.
    pub fn copy_mini_debug_info(elf: &Elf, budget: &Budget) -> Option<Self> {
        let &Extent { offset, size, .. } = elf.headers.mini_debug_info.as_ref()?;
        let mut original = File::open(elf.path()).ok()?;
        original.seek(SeekFrom::Start(offset)).ok()?;
        let bytes = XzDecoder::new(original.take(size)).take(MAX_MINI_DEBUG_INFO_BYTES);
        let unpacked = memory_file::temporary(bytes, budget)?;
        Self::new(&unpacked, Content::Symbols, budget).filter(|_| !elf.has_changed())
    }

    /// Returns the path by which blazesym can open this in-memory copy of a file's symbols.
    pub fn path(&self) -> PathBuf {
        descriptor_path(&self.memory.file)
    }

    fn new(original: &File, content: Content, budget: &Budget) -> Option<Self> {
        let has_dwarf = content != Content::Symbols;
        let mut memory =
            MemoryFile::new(budget, if has_dwarf { BYTES_KEPT_FOR_SYMBOLS } else { 0 })?;
        let mut supplementary = None;
        sections::copy(original, &mut memory, has_dwarf, |path| {
            if content == Content::SupplementaryDwarf || supplementary.is_some() {
                return None;
            }
            let copy = Self::copy_supplementary(original, path, budget)?;
            Some(supplementary.insert(Box::new(copy)).path())
        })?;
        memory.seal()?;
        if has_dwarf {
            #[expect(clippy::disallowed_methods, reason = "the copy is sealed")]
            // SAFETY: no process can change a sealed memfd.
            let bytes =
                unsafe { memmap2::MmapOptions::new().map_copy_read_only(&memory.file) }.ok()?;
            dwarf_depth::is_safe(&bytes).then_some(())?;
        }
        Some(Self { memory, has_dwarf, _supplementary: supplementary })
    }

    /// Copies the supplementary DWARF file that `original` links to. A relative `link` starts from
    /// the folder of the original.
    fn copy_supplementary(original: &File, link: &OsStr, budget: &Budget) -> Option<Self> {
        let path = fs::read_link(descriptor_path(original)).ok()?.with_file_name(link);
        Self::new(&open_regular(&path, OFlag::empty())?, Content::SupplementaryDwarf, budget)
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, os::unix::fs::FileExt};

    use object::{Object, ObjectSection, ReadCache};

    use super::*;

    /// Opens the running test binary, which has both symbol tables and DWARF.
    fn own_program() -> Elf {
        Elf::new(File::open("/proc/self/exe").unwrap()).unwrap()
    }

    fn section(path: PathBuf, name: &str) -> Option<Vec<u8>> {
        let data = ReadCache::new(File::open(path).unwrap());
        Some(object::File::parse(&data).unwrap().section_by_name(name)?.data().unwrap().to_vec())
    }

    #[test]
    fn a_copy_has_the_symbols_but_not_the_code_and_cannot_be_changed() {
        let elf = own_program();
        let copy = SymbolFile::copy(&elf, &Budget::default()).unwrap();
        for name in [".symtab", ".strtab", ".debug_info"] {
            assert!(section(copy.path(), name).unwrap() == section(elf.path(), name).unwrap());
        }
        assert_eq!(section(copy.path(), ".text"), None);
        let mut writer = File::options().write(true).open(copy.path()).unwrap();
        assert!(writer.set_len(0).is_err() && writer.write_all(b"x").is_err());
    }

    #[test]
    fn dwarf_gives_way_first_when_room_runs_out_and_a_dropped_copy_frees_its_room() {
        let elf = own_program();
        let size = |name| section(elf.path(), name).unwrap().len() as u64;
        let budget = Budget::new((size(".symtab") + size(".strtab")) * 3 / 2);
        let first = SymbolFile::copy(&elf, &budget).unwrap();
        assert!(!first.has_dwarf && SymbolFile::copy(&elf, &budget).is_none());
        assert_eq!(budget.refusals(), 3);
        drop(first);
        assert_eq!(budget.used_bytes(), 0);
    }

    #[test]
    fn a_file_that_has_changed_since_it_was_opened_is_not_copied() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&fs::read("/bin/true").unwrap()).unwrap();
        let elf = Elf::new(file.try_clone().unwrap()).unwrap();
        assert!(SymbolFile::copy(&elf, &Budget::default()).is_some());
        file.write_all(b"more").unwrap();
        assert!(SymbolFile::copy(&elf, &Budget::default()).is_none());
    }

    #[test]
    fn fuzz_the_sections_of_a_program() {
        let (file, budget) = (tempfile::tempfile().unwrap(), Budget::default());
        crate::fuzz::run(&[fs::read("/bin/true").unwrap()], 4, |bytes| {
            file.set_len(0).and_then(|()| file.write_all_at(bytes, 0)).unwrap();
            let is_copied = SymbolFile::new(&file, Content::SymbolsAndDwarf, &budget).is_some();
            assert_eq!(budget.used_bytes(), 0);
            is_copied
        });
    }
}
