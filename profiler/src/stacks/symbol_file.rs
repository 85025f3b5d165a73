//! A private copy of the sections of an ELF file that name its code.
//!
//! The symbolizer maps each file that it is given, and each file that one links to. A mapped file
//! that is cut short kills its reader with SIGBUS, and any process may rewrite a program or a debug
//! file. So the symbolizer gets only these copies, which are sealed, and link only to each other.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use flate2::bufread::ZlibDecoder;
use nix::{
    fcntl::{FcntlArg, OFlag, SealFlag, fcntl},
    sys::memfd::{MFdFlags, memfd_create},
};
use object::{
    LittleEndian as LE, ReadCache,
    elf::{
        CompressionHeader64, ELFCOMPRESS_ZLIB, FileHeader64, SHF_COMPRESSED, SHT_NOBITS,
        SHT_STRTAB, SectionHeader64,
    },
    pod,
    read::elf::{FileHeader, SectionHeader},
};
use xz2::read::XzDecoder;

use super::{
    binary::{Elf, Extent, descriptor_path, open_regular},
    dwarf_depth,
};

/// The most bytes that all copies together may take.
const MAX_BYTES: u64 = 512 << 20;
/// DWARF leaves this much of that to symbol tables, which name most frames without it.
const KEPT_FOR_SYMBOLS: u64 = 128 << 20;
/// A larger link to another file is corrupt.
const MAX_LINK: u64 = 8192;
/// MiniDebugInfo is unpacked no further than this.
const MAX_MINI_DEBUG_INFO: u64 = 64 << 20;
const ALIGNMENT: u64 = 8;

const SYMBOL_SECTIONS: [&str; 4] = [".symtab", ".strtab", ".dynsym", ".dynstr"];
/// Those that give functions and what is inlined into them, and the id that a link is checked by.
const DWARF_SECTIONS: [&str; 11] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
    ".note.gnu.build-id",
];
/// The sections that name a file of DWARF that several programs share, and where in each its path starts.
const LINK_SECTIONS: [(&str, usize); 2] = [(".gnu_debugaltlink", 0), (".debug_sup", 3)];

/// Counts the bytes of the copies that exist.
#[derive(Clone)]
pub struct Budget {
    used: Arc<AtomicU64>,
    refusals: Arc<AtomicU64>,
    limit: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(MAX_BYTES)
    }
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self { used: Arc::default(), refusals: Arc::default(), limit }
    }

    /// How many sections have found no room.
    pub fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    /// Returns how many bytes it wrote. `ulimit -f` applies to files in memory too, and counts as a refusal.
    fn write(&self, file: &File, mut bytes: impl Read) -> Option<u64> {
        let mut file = io::BufWriter::with_capacity(1 << 16, file);
        let written = io::copy(&mut bytes, &mut file).and_then(|size| file.flush().map(|()| size));
        if written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::FileTooLarge) {
            self.refusals.fetch_add(1, Relaxed);
        }
        written.ok()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Symbols,
    SymbolsAndDwarf,
    /// The file at the end of a link. Its own links are not followed.
    SharedDwarf,
}

pub struct SymbolFile {
    file: File,
    pub has_dwarf: bool,
    shared_dwarf: Option<Box<SymbolFile>>,
    /// What it has taken from the budget.
    bytes: u64,
    budget: Budget,
}

impl SymbolFile {
    /// DWARF that is corrupt or does not fit is left out. `None` if the file has changed since it was
    /// opened, since its names would then be another program's.
    pub fn copy(elf: &Elf, budget: &Budget) -> Option<Self> {
        let with_dwarf = elf.headers.has_dwarf.then_some(Content::SymbolsAndDwarf);
        let mut contents = with_dwarf.into_iter().chain([Content::Symbols]);
        let copy = contents.find_map(|content| Self::new(&elf.file, content, budget))?;
        (!elf.has_changed()).then_some(copy)
    }

    /// The symbol table that a stripped file can hold in a compressed section.
    pub fn copy_mini_debug_info(elf: &Elf, budget: &Budget) -> Option<Self> {
        let &Extent { offset, size, .. } = elf.headers.mini_debug_info.as_ref()?;
        let mut original = File::open(elf.path()).ok()?;
        original.seek(SeekFrom::Start(offset)).ok()?;
        let unpacked: File = memfd_create("unpacked", MFdFlags::MFD_CLOEXEC).ok()?.into();
        budget.write(&unpacked, XzDecoder::new(original.take(size)).take(MAX_MINI_DEBUG_INFO))?;
        Self::new(&unpacked, Content::Symbols, budget).filter(|_| !elf.has_changed())
    }

    pub fn path(&self) -> PathBuf {
        descriptor_path(&self.file)
    }

    fn new(original: &File, content: Content, budget: &Budget) -> Option<Self> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let mut this = Self {
            file: memfd_create("symbols", flags).ok()?.into(),
            has_dwarf: content != Content::Symbols,
            shared_dwarf: None,
            bytes: 0,
            budget: budget.clone(),
        };
        this.fill(original, content)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_WRITE;
        fcntl(&this.file, FcntlArg::F_ADD_SEALS(seals)).ok()?;
        if this.has_dwarf {
            #[expect(clippy::disallowed_methods, reason = "the copy is sealed")]
            // SAFETY: no process can change a sealed file.
            let bytes =
                unsafe { memmap2::MmapOptions::new().map_copy_read_only(&this.file) }.ok()?;
            dwarf_depth::is_safe(&bytes).then_some(())?;
        }
        Some(this)
    }

    /// Symbols refer to sections by their index, so those that are left out keep an empty header.
    fn fill(&mut self, original: &File, content: Content) -> Option<()> {
        // This has a descriptor of its own, whose position no other thread moves.
        let original = &File::open(descriptor_path(original)).ok()?;
        let data = &ReadCache::new(original);
        let mut header = *FileHeader64::<LE>::parse(data).ok()?;
        let (table, names_index) =
            (header.sections(LE, data).ok()?, header.shstrndx(LE, data).ok()?);
        self.append(size_of_val(&header) as u64, io::repeat(0))?;

        let (mut sections, mut names) = (Vec::new(), vec![0]);
        for section in table.iter() {
            let mut copy = *section;
            let name = table.section_name(LE, section).unwrap_or_default();
            if let Some((offset, size)) = self.append_section(original, section, name, content)? {
                copy.sh_name.set(LE, names.len().try_into().ok()?);
                names.extend(name.iter().chain(&[0]));
                copy.sh_flags.set(LE, section.sh_flags(LE) & !u64::from(SHF_COMPRESSED));
                copy.sh_offset.set(LE, offset);
                copy.sh_size.set(LE, size);
            } else {
                copy.sh_name.set(LE, 0);
                copy.sh_type.set(LE, SHT_NOBITS);
            }
            sections.push(copy);
        }
        let names_section = sections.get_mut(names_index as usize)?;
        names_section.sh_type.set(LE, SHT_STRTAB);
        names_section.sh_flags.set(LE, 0);
        names_section.sh_offset.set(LE, self.append(names.len() as u64, &names[..])?);
        names_section.sh_size.set(LE, names.len() as u64);

        let sections = pod::bytes_of_slice(&sections);
        header.e_shoff.set(LE, self.append(sections.len() as u64, sections)?);
        header.e_phoff.set(LE, 0);
        header.e_phnum.set(LE, 0);
        self.file.write_all_at(pod::bytes_of(&header), 0).ok()
    }

    /// Returns the section's offset and size in the copy, or `Some(None)` if it is not wanted.
    fn append_section(
        &mut self,
        mut original: &File,
        section: &SectionHeader64<LE>,
        name: &[u8],
        content: Content,
    ) -> Option<Option<(u64, u64)>> {
        let Some((offset, mut size)) = section.file_range(LE) else { return Some(None) };
        let is_among = |names: &[&str]| names.iter().any(|known| known.as_bytes() == name);
        let link = LINK_SECTIONS.iter().find(|link| self.has_dwarf && link.0.as_bytes() == name);
        let is_wanted = is_among(&SYMBOL_SECTIONS) || (self.has_dwarf && is_among(&DWARF_SECTIONS));
        if !is_wanted && link.is_none() {
            return Some(None);
        }
        original.seek(SeekFrom::Start(offset)).ok()?;
        let mut bytes: Box<dyn Read> = Box::new(original.take(size));
        if section.sh_flags(LE) & u64::from(SHF_COMPRESSED) != 0 {
            let mut header = [0; size_of::<CompressionHeader64<LE>>()];
            bytes.read_exact(&mut header).ok()?;
            let (header, _) = pod::from_bytes::<CompressionHeader64<LE>>(&header).ok()?;
            size = (header.ch_type.get(LE) == ELFCOMPRESS_ZLIB).then(|| header.ch_size.get(LE))?;
            bytes = Box::new(ZlibDecoder::new(BufReader::new(bytes)));
        }
        if let Some(&(_, path_start)) = link {
            let mut link = Vec::new();
            bytes.take(MAX_LINK).read_to_end(&mut link).ok()?;
            let Some(link) = self.follow(original, &link, path_start, content) else {
                return Some(None);
            };
            (size, bytes) = (link.len() as u64, Box::new(io::Cursor::new(link)));
        }
        Some(Some((self.append(size, bytes)?, size)))
    }

    /// Copies the file that a link names, and returns a link to that copy.
    fn follow(
        &mut self,
        original: &File,
        link: &[u8],
        path_start: usize,
        content: Content,
    ) -> Option<Vec<u8>> {
        let (before, rest) = link.split_at_checked(path_start)?;
        let (path, after) = rest.split_at(rest.iter().position(|&byte| byte == 0)?);
        // A shared file can have such a section with no path, to hold its checksum.
        if path.is_empty() {
            return Some(link.to_vec());
        }
        if content == Content::SharedDwarf || self.shared_dwarf.is_some() {
            return None;
        }
        let path =
            fs::read_link(descriptor_path(original)).ok()?.with_file_name(OsStr::from_bytes(path));
        let shared = open_regular(&path, OFlag::empty())?;
        let copy = Self::new(&shared, Content::SharedDwarf, &self.budget)?;
        let path = self.shared_dwarf.insert(Box::new(copy)).path();
        Some([before, path.as_os_str().as_bytes(), after].concat())
    }

    /// Writes exactly `size` bytes at the end, and returns their offset.
    fn append(&mut self, size: u64, bytes: impl Read) -> Option<u64> {
        let (offset, room) = (self.bytes, size.checked_next_multiple_of(ALIGNMENT)?);
        let kept = if self.has_dwarf { KEPT_FOR_SYMBOLS } else { 0 };
        let left = self.budget.limit.saturating_sub(self.budget.used.load(Relaxed) + kept);
        if room > left {
            self.budget.refusals.fetch_add(1, Relaxed);
            return None;
        }
        self.budget.used.fetch_add(room, Relaxed);
        self.bytes += room;
        self.file.seek(SeekFrom::Start(offset)).ok()?;
        (self.budget.write(&self.file, bytes.take(size))? == size).then_some(offset)
    }
}

impl Drop for SymbolFile {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSection};

    use super::*;

    /// The tests' own program, which has symbols and DWARF.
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
        assert_eq!(budget.used.load(Relaxed), 0);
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
            assert_eq!(budget.used.load(Relaxed), 0);
            is_copied
        });
    }
}
