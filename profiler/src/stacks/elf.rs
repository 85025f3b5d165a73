//! An open ELF file and a summary of its headers.
//!
//! The file is held open so that it can still be read after it has been deleted or its processes have
//! exited. It is read and never mapped, because another process could truncate it.

use std::{
    ffi::OsStr,
    fs::{File, Metadata},
    ops::Range,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use object::{
    LittleEndian as LE, ReadCache,
    elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID, PF_X, PT_LOAD},
    read::elf::{FileHeader, ProgramHeader, SectionHeader},
};

use super::{panics, paths::descriptor_path};

/// The size, in bytes, of the largest ELF section that is read into memory.
const MAX_SECTION_BYTES: u64 = 256 << 20;

/// A segment or section of an ELF file: its bytes in the file, and the virtual address that the
/// file's headers give to them.
#[derive(Clone)]
pub struct Extent {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
}

impl Extent {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

/// The parts of an ELF file's headers that unwinding and symbolizing need. A part that is corrupt is
/// left at its default.
#[derive(Default)]
pub struct Headers {
    /// The address of the program's first instruction.
    pub entry: u64,
    /// The executable segments of the file.
    pub code: Vec<Extent>,
    /// The path of the dynamic linker that the program asks for.
    pub interpreter: Option<PathBuf>,
    /// The file's GNU build id, in hexadecimal.
    pub build_id: Option<String>,
    /// The name and the CRC-32 of the separate debug file that `.gnu_debuglink` points to.
    pub debug_link: Option<(PathBuf, u32)>,
    pub eh_frame: Option<Extent>,
    /// The `.gnu_debugdata` section, which holds a compressed symbol table (MiniDebugInfo).
    pub mini_debug_info: Option<Extent>,
    pub has_symtab: bool,
    pub has_dwarf: bool,
}

pub struct Elf {
    pub file: File,
    pub headers: Headers,
    /// The file's metadata when it was opened, by which later changes are detected.
    opened_as: Metadata,
}

impl Elf {
    /// Reads the headers of an open file. A file that is not valid ELF gets empty headers.
    pub fn new(file: File) -> Option<Self> {
        let mut headers = Headers::default();
        panics::catch(|| parse(&ReadCache::new(&file), &mut headers));
        Some(Self { opened_as: file.metadata().ok()?, file, headers })
    }

    /// Returns a path that leads to the open file, even if it has been renamed or deleted.
    pub fn path(&self) -> PathBuf {
        descriptor_path(&self.file)
    }

    /// Whether the file has been written to since it was opened.
    pub fn has_changed(&self) -> bool {
        let stamp = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        self.file.metadata().map_or(true, |now| stamp(&now) != stamp(&self.opened_as))
    }

    /// Reads a section into memory. Returns `None` if it is too large or lies outside the file.
    pub fn read(&self, extent: &Extent) -> Option<Vec<u8>> {
        let fits = extent.size <= MAX_SECTION_BYTES.min(self.opened_as.len());
        let mut bytes = fits.then(|| vec![0; extent.size as usize])?;
        self.file.read_exact_at(&mut bytes, extent.offset).ok().map(|()| bytes)
    }

    /// Translates an offset in the file into the virtual address that the headers give to the code there.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.headers.code.iter().find_map(|code| {
            let inside = offset.checked_sub(code.offset).filter(|&inside| inside < code.size)?;
            code.address.checked_add(inside)
        })
    }
}

/// Fills in `headers` from an ELF file, and stops at the first table that is corrupt.
fn parse(data: &ReadCache<&File>, headers: &mut Headers) -> Option<()> {
    let elf = FileHeader64::<LE>::parse(data).ok()?;
    headers.entry = elf.e_entry(LE);
    for segment in elf.program_headers(LE, data).unwrap_or_default() {
        if segment.p_type(LE) == PT_LOAD && segment.p_flags(LE) & PF_X != 0 {
            let (offset, size) = segment.file_range(LE);
            headers.code.push(Extent { address: segment.p_vaddr(LE), offset, size });
        } else if let Ok(Some(path)) = segment.interpreter(LE, data) {
            headers.interpreter = Some(OsStr::from_bytes(path).into());
        }
    }
    let sections = elf.sections(LE, data).ok()?;
    for section in sections.iter() {
        let Some((offset, size)) = section.file_range(LE) else { continue };
        let extent = Some(Extent { address: section.sh_addr(LE), offset, size });
        match sections.section_name(LE, section).unwrap_or_default() {
            b".eh_frame" => headers.eh_frame = extent,
            b".gnu_debugdata" => headers.mini_debug_info = extent,
            b".symtab" => headers.has_symtab = true,
            b".debug_info" => headers.has_dwarf = true,
            b".gnu_debuglink" if size < 1024 => {
                headers.debug_link = section.data(LE, data).ok().and_then(parse_debug_link);
            }
            b".note.gnu.build-id" | b".note" if size < 1024 => {
                let notes = section.notes(LE, data).ok().flatten().into_iter().flatten();
                let id = notes
                    .map_while(Result::ok)
                    .find(|note| note.name() == ELF_NOTE_GNU && note.n_type(LE) == NT_GNU_BUILD_ID)
                    .filter(|note| note.desc().len() > 1)
                    .map(|note| note.desc().iter().map(|byte| format!("{byte:02x}")).collect());
                headers.build_id = id.or(headers.build_id.take());
            }
            _ => {}
        }
    }
    Some(())
}

/// Parses a `.gnu_debuglink` section into a file name, without any folder, and a checksum.
fn parse_debug_link(bytes: &[u8]) -> Option<(PathBuf, u32)> {
    let (name, checksum) = bytes.split_last_chunk()?;
    let name = Path::new(OsStr::from_bytes(name.split(|&byte| byte == 0).next()?)).file_name()?;
    Some((name.into(), u32::from_le_bytes(*checksum)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_the_headers_of_a_program() {
        let file = tempfile::tempfile().unwrap();
        crate::fuzz::run(&[std::fs::read("/bin/true").unwrap()], 4, |bytes| {
            let mut headers = Headers::default();
            file.set_len(0).and_then(|()| file.write_all_at(bytes, 0)).unwrap();
            parse(&ReadCache::new(&file), &mut headers);
            assert!(headers.build_id.is_none_or(|id| id.len() > 2));
            headers.eh_frame.is_some()
        });
    }
}
