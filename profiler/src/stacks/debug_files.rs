//! Finds the separate debug file of a binary, where gdb would.

use std::{
    io::{self, BufReader},
    path::{Path, PathBuf},
};

use nix::fcntl::OFlag;

use super::{
    binaries::Binary,
    binary::{Elf, open_regular, under_root_of},
    debuginfod::Servers,
};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

pub fn find(binary: &Binary, servers: &mut Servers) -> Option<Elf> {
    let headers = &binary.elf.headers;
    if headers.has_dwarf {
        return None;
    }
    let mut places: Vec<PathBuf> = Vec::new();
    if let Some(id) = &headers.build_id {
        places.push(format!("{DEBUG_FOLDER}/.build-id/{}/{}.debug", &id[..2], &id[2..]).into());
    }
    if let (Some((name, _)), Some(folder)) = (&headers.debug_link, binary.path.parent()) {
        let mirror = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        places.extend(
            [folder.to_owned(), folder.join(".debug"), mirror].map(|folder| folder.join(name)),
        );
    }
    let open = |path: PathBuf| {
        let found = Elf::new(open_regular(&path, OFlag::empty())?)?;
        let is_its = match (&headers.build_id, &headers.debug_link) {
            (Some(_), _) => found.headers.build_id == headers.build_id,
            (None, link) => checksum(&found) == link.as_ref().map(|link| link.1),
        };
        (is_its && (found.headers.has_symtab || found.headers.has_dwarf)).then_some(found)
    };
    let local =
        places.into_iter().flat_map(|path| [under_root_of(binary.tid, &path), path]).find_map(open);
    // A file with its own symbols is not worth a download, and the vDSO has none to fetch.
    let is_wanting = !headers.has_symtab && binary.tid != 0;
    local.or_else(|| open(servers.fetch(headers.build_id.as_ref().filter(|_| is_wanting)?)?))
}

fn checksum(elf: &Elf) -> Option<u32> {
    let mut reader = flate2::CrcReader::new(BufReader::new(std::fs::File::open(elf.path()).ok()?));
    io::copy(&mut reader, &mut io::sink()).ok().map(|_| reader.crc().sum())
}
