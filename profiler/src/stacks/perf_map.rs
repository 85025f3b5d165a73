//! The names that a JIT gives its code in `/tmp/perf-PID.map`.
//!
//! blazesym reads these only while the process lives, and whole each time that they grow.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use lru::LruCache;
use nix::fcntl::OFlag;

use super::binary::{open_regular, under_root_of};
use crate::model::name_from_bytes;

const MAX_PROCESSES: usize = 32;
/// Of all the files together, no more is read.
const MAX_BYTES: u64 = 16 << 20;
const RETRY_PERIOD: Duration = Duration::from_millis(100);

pub struct PerfMaps(LruCache<u32, PerfMap>);

#[derive(Default)]
struct PerfMap {
    file: Option<BufReader<std::io::Take<File>>>,
    bytes_read: u64,
    /// A line that is still being written.
    line: Vec<u8>,
    tried_at: Option<Instant>,
    /// The end and the name of each function, by its start.
    functions: BTreeMap<u64, (u64, String)>,
}

impl PerfMaps {
    pub fn new() -> Self {
        Self(super::cache(MAX_PROCESSES))
    }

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

/// The file is in the process's own `/tmp`, under the PID that it knows itself by.
fn open(pid: u32) -> Option<File> {
    let path = |pid: &str| PathBuf::from(format!("/tmp/perf-{pid}.map"));
    let Ok(status) = fs::read(format!("/proc/{pid}/status")) else {
        return open_regular(&path(&pid.to_string()), OFlag::O_NOFOLLOW);
    };
    let status = String::from_utf8_lossy(&status);
    let last_of =
        |name| status.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().last();
    let path = path(last_of("NStgid:")?);
    let file = open_regular(&under_root_of(pid, &path), OFlag::O_NOFOLLOW).or_else(|| {
        open_regular(&path, OFlag::O_NOFOLLOW).filter(|_| status.contains("State:\tZ"))
    })?;
    // Anyone can make a file in `/tmp`.
    [0, last_of("Uid:")?.parse().ok()?].contains(&file.metadata().ok()?.uid()).then_some(file)
}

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
