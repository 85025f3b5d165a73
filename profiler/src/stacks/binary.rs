//! An ELF file, held open so that it outlasts its name and its processes.

use std::{
    ffi::OsStr,
    fs::{File, Metadata},
    ops::Range,
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt, OpenOptionsExt},
        },
    },
    path::{Path, PathBuf},
};

use nix::fcntl::OFlag;
use object::{
    LittleEndian as LE, ReadCache,
    elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID, PF_X, PT_LOAD},
    read::elf::{FileHeader, ProgramHeader, SectionHeader},
};

/// A larger section is not read.
const MAX_SECTION: u64 = 256 << 20;

/// A stretch of a file, and its address as the file's own tables give it.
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

/// What a file's headers say. Whatever is corrupt is absent.
#[derive(Default)]
pub struct Headers {
    pub entry: u64,
    pub code: Vec<Extent>,
    pub interpreter: Option<PathBuf>,
    /// In hexadecimal.
    pub build_id: Option<String>,
    /// The name of its debug file, and that file's CRC-32.
    pub debug_link: Option<(PathBuf, u32)>,
    pub eh_frame: Option<Extent>,
    pub mini_debug_info: Option<Extent>,
    pub has_symtab: bool,
    pub has_dwarf: bool,
}

pub struct Elf {
    pub file: File,
    pub headers: Headers,
    opened_as: Metadata,
}

impl Elf {
    pub fn new(file: File) -> Option<Self> {
        let mut headers = Headers::default();
        super::guarded(|| parse(&ReadCache::new(&file), &mut headers));
        Some(Self { opened_as: file.metadata().ok()?, file, headers })
    }

    /// A path that leads to this very file.
    pub fn path(&self) -> PathBuf {
        descriptor_path(&self.file)
    }

    /// Whether it has been written to since it was opened.
    pub fn has_changed(&self) -> bool {
        let stamp = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        self.file.metadata().map_or(true, |now| stamp(&now) != stamp(&self.opened_as))
    }

    pub fn read(&self, extent: &Extent) -> Option<Vec<u8>> {
        let fits = extent.size <= MAX_SECTION.min(self.opened_as.len());
        let mut bytes = fits.then(|| vec![0; extent.size as usize])?;
        self.file.read_exact_at(&mut bytes, extent.offset).ok().map(|()| bytes)
    }

    /// The address of the code at an offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.headers.code.iter().find_map(|code| {
            let inside = offset.checked_sub(code.offset).filter(|&inside| inside < code.size)?;
            code.address.checked_add(inside)
        })
    }
}

pub fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Opens a path that a traced program chose. A device or a pipe is never really opened.
pub fn open_regular(path: &Path, flags: OFlag) -> Option<File> {
    let flags = (flags | OFlag::O_PATH).bits();
    let handle = File::options().read(true).custom_flags(flags).open(path).ok()?;
    // The program could also hold a lease, which a plain open would wait for.
    let reopen = || {
        File::options()
            .read(true)
            .custom_flags(OFlag::O_NONBLOCK.bits())
            .open(descriptor_path(&handle))
            .ok()
    };
    handle.metadata().ok()?.is_file().then(reopen)?
}

/// A path as a process sees it.
pub fn under_root_of(pid: u32, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path))
}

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
    None
}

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
