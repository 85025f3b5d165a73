//! Writes a new ELF file that has only the sections needed to symbolize addresses in another ELF file.
//!
//! Compressed sections are decompressed on the way. `symbol_file` explains why the copy is needed.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::PathBuf,
};

use flate2::bufread::ZlibDecoder;
use object::{
    LittleEndian as LE, ReadCache,
    elf::{
        CompressionHeader64, ELFCOMPRESS_ZLIB, FileHeader64, SHF_COMPRESSED, SHT_NOBITS,
        SHT_STRTAB, SectionHeader64,
    },
    pod,
    read::elf::{FileHeader, SectionHeader},
};

use super::memory_file::MemoryFile;
use crate::stacks::paths::descriptor_path;

/// The most bytes that are read of an ELF section that links to a supplementary debug file. A
/// larger one is corrupt.
const MAX_LINK_BYTES: u64 = 8192;

const SYMBOL_SECTIONS: [&str; 4] = [".symtab", ".strtab", ".dynsym", ".dynstr"];
/// The DWARF sections that describe functions and what is inlined into them, and the build id by
/// which a link to a debug file is verified.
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
/// The sections that link to a supplementary file, which holds DWARF that several programs share.
/// Each comes with the offset, in bytes, at which the file's path starts in the section.
const LINK_SECTIONS: [(&str, usize); 2] = [(".gnu_debugaltlink", 0), (".debug_sup", 3)];

/// What to do with one section of an ELF file when its symbols are copied.
#[derive(Clone, Copy)]
enum Treatment {
    Omit,
    Copy,
    /// Copy the ELF section, but replace the path of the supplementary debug file that starts at
    /// this offset in it.
    Relink {
        path_offset: usize,
    },
}

/// Copies the symbol tables of `original` into `copy`, and its DWARF too if `with_dwarf` is set.
/// Returns `None` if the original is corrupt or the copy does not fit.
///
/// `relink` is given the path in each link to a supplementary file. It returns the path to write in
/// its place, or `None` to leave the link out.
pub fn copy(
    original: &File,
    copy: &mut MemoryFile,
    with_dwarf: bool,
    mut relink: impl FnMut(&OsStr) -> Option<PathBuf>,
) -> Option<()> {
    // The file is opened again to get a descriptor whose position no other thread moves.
    let original = &File::open(descriptor_path(original)).ok()?;
    let data = &ReadCache::new(original);
    let mut header = *FileHeader64::<LE>::parse(data).ok()?;
    let (table, names_index) = (header.sections(LE, data).ok()?, header.shstrndx(LE, data).ok()?);
    copy.append(size_of_val(&header) as u64, io::repeat(0))?;

    let (mut sections, mut names) = (Vec::new(), vec![0]);
    for section in table.iter() {
        let name = table.section_name(LE, section).unwrap_or_default();
        let treatment =
            section.file_range(LE).map_or(Treatment::Omit, |_| treatment(name, with_dwarf));
        let contents = match treatment {
            Treatment::Omit => None,
            Treatment::Copy => Some(read_section(original, section)?),
            Treatment::Relink { path_offset } => {
                let mut link = Vec::new();
                let bytes = read_section(original, section)?.bytes;
                bytes.take(MAX_LINK_BYTES).read_to_end(&mut link).ok()?;
                replace_path(&link, path_offset, &mut relink).map(|link| Contents {
                    size: link.len() as u64,
                    bytes: Box::new(io::Cursor::new(link)),
                })
            }
        };
        let mut new = *section;
        if let Some(Contents { size, bytes }) = contents {
            new.sh_offset.set(LE, copy.append(size, bytes)?);
            new.sh_size.set(LE, size);
            new.sh_flags.set(LE, section.sh_flags(LE) & !u64::from(SHF_COMPRESSED));
            new.sh_name.set(LE, names.len().try_into().ok()?);
            names.extend(name.iter().chain(&[0]));
        } else {
            // ELF symbols refer to sections by index, so an omitted section keeps an empty header.
            new.sh_name.set(LE, 0);
            new.sh_type.set(LE, SHT_NOBITS);
        }
        sections.push(new);
    }
    let names_section = sections.get_mut(names_index as usize)?;
    names_section.sh_type.set(LE, SHT_STRTAB);
    names_section.sh_flags.set(LE, 0);
    names_section.sh_offset.set(LE, copy.append(names.len() as u64, &names[..])?);
    names_section.sh_size.set(LE, names.len() as u64);

    let sections = pod::bytes_of_slice(&sections);
    header.e_shoff.set(LE, copy.append(sections.len() as u64, sections)?);
    header.e_phoff.set(LE, 0);
    header.e_phnum.set(LE, 0);
    copy.file.write_all_at(pod::bytes_of(&header), 0).ok()
}

fn treatment(name: &[u8], with_dwarf: bool) -> Treatment {
    let is_among = |names: &[&str]| names.iter().any(|known| known.as_bytes() == name);
    match LINK_SECTIONS.iter().find(|link| link.0.as_bytes() == name) {
        Some(&(_, path_offset)) if with_dwarf => Treatment::Relink { path_offset },
        _ if is_among(&SYMBOL_SECTIONS) || (with_dwarf && is_among(&DWARF_SECTIONS)) => {
            Treatment::Copy
        }
        _ => Treatment::Omit,
    }
}

/// The uncompressed bytes of an ELF section, and how many of them its header promises.
struct Contents<'a> {
    size: u64,
    bytes: Box<dyn Read + 'a>,
}

/// Starts reading an ELF section. Returns `None` if it is compressed by a method other than zlib.
fn read_section<'a>(mut file: &'a File, section: &SectionHeader64<LE>) -> Option<Contents<'a>> {
    let (offset, size) = section.file_range(LE)?;
    file.seek(SeekFrom::Start(offset)).ok()?;
    let mut bytes = file.take(size);
    if section.sh_flags(LE) & u64::from(SHF_COMPRESSED) == 0 {
        return Some(Contents { size, bytes: Box::new(bytes) });
    }
    let mut header = [0; size_of::<CompressionHeader64<LE>>()];
    bytes.read_exact(&mut header).ok()?;
    let (header, _) = pod::from_bytes::<CompressionHeader64<LE>>(&header).ok()?;
    (header.ch_type.get(LE) == ELFCOMPRESS_ZLIB).then(|| Contents {
        size: header.ch_size.get(LE),
        bytes: Box::new(ZlibDecoder::new(BufReader::new(bytes))),
    })
}

/// Returns the bytes of an ELF section that links to a supplementary debug file, with its
/// zero-terminated path replaced by `relink`.
fn replace_path(
    link: &[u8],
    path_offset: usize,
    relink: impl FnOnce(&OsStr) -> Option<PathBuf>,
) -> Option<Vec<u8>> {
    let (before, rest) = link.split_at_checked(path_offset)?;
    let (path, after) = rest.split_at(rest.iter().position(|&byte| byte == 0)?);
    // A supplementary DWARF file can itself have a link section with an empty path, to hold its checksum.
    if path.is_empty() {
        return Some(link.to_vec());
    }
    let path = relink(OsStr::from_bytes(path))?;
    Some([before, path.as_os_str().as_bytes(), after].concat())
}
