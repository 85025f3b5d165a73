//! Symbolizes JIT-compiled code from the list that a runtime writes to `/tmp/perf-PID.map`.
//!
//! blazesym can read these perf maps too, but only while the process lives, and it reads the whole
//! file again each time it grows. This reader keeps the file open and reads only the new lines.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use lru::LruCache;
use nix::fcntl::OFlag;

use crate::{
    machine,
    model::name_from_bytes,
    stacks::{
        cache,
        paths::{open_regular, under_root_of},
    },
};

/// The most processes whose perf maps are kept in memory.
const MAX_PROCESSES: usize = 32;
/// The most bytes that are read from all perf maps together.
const MAX_BYTES: u64 = 16 << 20;
/// How long to wait before looking again for a perf map that could not be opened.
const RETRY_PERIOD: Duration = Duration::from_millis(100);

/// The perf maps of the most recently sampled processes, by PID.
pub struct PerfMaps(LruCache<u32, PerfMap>);

#[derive(Default)]
struct PerfMap {
    file: Option<BufReader<std::io::Take<File>>>,
    bytes_read: u64,
    /// The start of a line of the perf map that the JIT runtime has not finished writing.
    line: Vec<u8>,
    /// When the profiler last tried to open the perf map.
    tried_at: Option<Instant>,
    /// The end address and the name of each compiled function, by its start address.
    functions: BTreeMap<u64, (u64, String)>,
}

impl PerfMaps {
    pub fn new() -> Self {
        Self(cache::bounded(MAX_PROCESSES))
    }

    /// Returns the name of the JIT-compiled function at an address in a process, after reading any
    /// lines that have been added to its perf map.
    pub fn name(&mut self, pid: u32, address: u64) -> Option<&str> {
        let others = self.0.iter().filter(|(known, _)| **known != pid);
        let room = MAX_BYTES.saturating_sub(others.map(|(_, map)| map.bytes_read).sum());
        let map = self.0.get_or_insert_mut(pid, PerfMap::default);
        if map.file.is_none() && map.tried_at.is_none_or(|then| then.elapsed() > RETRY_PERIOD) {
            map.file = open(pid).map(|file| BufReader::new(file.take(MAX_BYTES)));
            map.tried_at = Some(Instant::now());
        }
        while let Some(file) = &mut map.file
            && map.bytes_read < room
            && file.read_until(b'\n', &mut map.line).is_ok()
            && map.line.ends_with(b"\n")
        {
            map.bytes_read += map.line.len() as u64;
            map.functions.extend(parse(&std::mem::take(&mut map.line)));
        }
        let (_, (end, name)) = map.functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }
}

/// Opens a process's perf map, which is in the process's own `/tmp` and is named by the PID that it has
/// in its own namespace. For a process that has exited, the profiler's `/tmp` is tried instead.
fn open(pid: u32) -> Option<File> {
    let path = |pid: i64| PathBuf::from(format!("/tmp/perf-{pid}.map"));
    let Ok(status) = machine::status(pid) else {
        return open_regular(&path(pid.into()), OFlag::O_NOFOLLOW);
    };
    let status = status?;
    let path = path((*status.nstgid?.last()?).into());
    let is_zombie = status.state.starts_with('Z');
    let file = open_regular(&under_root_of(pid, &path), OFlag::O_NOFOLLOW)
        .or_else(|| open_regular(&path, OFlag::O_NOFOLLOW).filter(|_| is_zombie))?;
    // Anyone can create a file in `/tmp`, so the perf map must belong to root or to the process's user.
    [0, status.fuid].contains(&file.metadata().ok()?.uid()).then_some(file)
}

/// Parses a perf map's line, `START SIZE NAME`, into a start address, an end address and a name.
fn parse(line: &[u8]) -> Option<(u64, (u64, String))> {
    let mut fields = line.trim_ascii().splitn(3, |&byte| byte == b' ');
    let mut hex = || {
        u64::from_str_radix(str::from_utf8(fields.next()?).ok()?.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (hex()?, hex()?);
    Some((start, (start.checked_add(size)?, name_from_bytes(fields.next()?))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_function_never_ends_before_it_starts() {
        crate::fuzz::run(&["0x7f10 0x80 a b\n"], 1, |line| {
            parse(line).inspect(|(start, (end, _))| assert!(start <= end)).is_some()
        });
    }

    #[test]
    fn a_line_is_read_with_or_without_prefixes_and_a_bad_one_is_left_out() {
        assert_eq!(parse(b"0x10 0x8 a b\r\n"), Some((16, (24, "a b".to_owned()))));
        assert_eq!(parse(b"10 8 \xff\n"), Some((16, (24, r"\xff".to_owned()))));
        for line in ["", "10 8", "x 8 a", "ffffffffffffffff 2 a"] {
            assert_eq!(parse(line.as_bytes()), None, "{line}");
        }
    }
}
