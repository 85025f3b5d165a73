//! Reads the executable mappings of a process from `/proc/PID/maps`.
//!
//! The file is parsed here and not by the `procfs` crate, because the traced process chooses the paths
//! in it. `procfs` 0.18 rejects the whole file if one path is not UTF-8, and panics on a short path
//! that starts with `/SYSV`.

use std::{
    ffi::OsStr,
    fs::File,
    io::{BufRead, BufReader},
    os::unix::ffi::OsStrExt,
    rc::Rc,
};

use nix::sys::stat::makedev;

use super::binary::MappedFile;

/// The most executable mappings that are known of one process.
pub const MAX_REGIONS: usize = 16_384;

/// What backs an executable memory mapping, such as a file.
#[derive(Clone)]
pub enum Backing {
    File(Rc<MappedFile>),
    Vdso,
    Anonymous,
}

/// A range of executable memory in a process. `end` is the first address past the range.
#[derive(Clone)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    /// The offset in the backing file of the byte that is mapped at `start`.
    pub offset: u64,
    pub backing: Backing,
}

/// Returns the executable mappings of a process, sorted by address. `process` names a folder in
/// `/proc`, and `tid` is recorded as a thread through which the mapped files can be opened.
pub fn executable_regions(process: &str, tid: u32) -> Option<Vec<Region>> {
    let lines = BufReader::new(File::open(format!("/proc/{process}/maps")).ok()?).split(b'\n');
    let regions = lines.filter_map(|line| line.map(|line| parse_region(&line, tid)).transpose());
    regions.take(MAX_REGIONS).collect::<Result<_, _>>().ok()
}

/// Parses one line of `/proc/PID/maps`. Returns `None` if it is malformed or the mapping is not executable.
pub fn parse_region(line: &[u8], tid: u32) -> Option<Region> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    text().filter(|permissions| permissions.contains('x'))?;
    let (offset, (major, minor), inode) =
        (hex(text()?)?, text()?.split_once(':')?, text()?.parse().ok()?);
    let backing = match fields.next().unwrap_or_default().trim_ascii_start() {
        b"[vdso]" => Backing::Vdso,
        _ if inode == 0 => Backing::Anonymous,
        path => Backing::File(Rc::new(MappedFile {
            id: (makedev(hex(major)?, hex(minor)?), inode),
            path: OsStr::from_bytes(path).into(),
            tid,
        })),
    };
    Some(Region { start: hex(start)?, end: hex(end)?, offset, backing })
        .filter(|it| it.start < it.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_its_bytes() {
        let line = b"7f00-8f00 r-xp 00002000 fe:01 77      /a b/\xff.so (deleted)";
        let Some(Region { start: 0x7f00, offset: 0x2000, backing: Backing::File(file), .. }) =
            parse_region(line, 1)
        else {
            panic!("not read as a file");
        };
        assert_eq!((file.id, file.name().as_str()), ((makedev(254, 1), 77), r"\xff.so"));
        assert!(parse_region(b"7f00-8f00 rw-p 00002000 fe:01 77 /data", 1).is_none());
    }
}
