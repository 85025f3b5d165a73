//! Reads the memory and the mappings of another process. Either can hang for as long as its `mmap_lock` is held.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    os::unix::fs::FileExt,
};

use bytemuck::{Pod, cast_slice_mut};

use super::finding::Reason;

/// The most mappings of a process that are searched.
const MAX_MAPPINGS: usize = 65_536;

/// Reads `count` values at an address. Unlike `process_vm_readv`, this never asks a userfaultfd for a page.
pub fn read<T: Pod>(task: u32, address: u64, count: usize) -> Result<Vec<T>, Reason> {
    let mut values = vec![T::zeroed(); count];
    // A reading that waits for swap cannot be killed, and so would keep the profiler from exiting.
    if is_resident(task, address, size_of_val(&values[..]) as u64).is_ok_and(|it| !it) {
        return Err("the process's memory is swapped out");
    }
    File::open(format!("/proc/{task}/mem"))
        .and_then(|memory| memory.read_exact_at(cast_slice_mut(&mut values), address))
        .map(|()| values)
        .map_err(|_| "the process's memory could not be read")
}

fn is_resident(task: u32, address: u64, bytes: u64) -> io::Result<bool> {
    /// The bit of an entry of `/proc/PID/pagemap` that says that its page is in memory.
    const PRESENT: u64 = 1 << 63;
    let page = procfs::page_size();
    let (first, end) = (address / page, address.saturating_add(bytes).div_ceil(page));
    let mut entries = vec![0_u64; (end - first) as usize];
    let map = File::open(format!("/proc/{task}/pagemap"))?;
    map.read_exact_at(cast_slice_mut(&mut entries), 8 * first)?;
    Ok(entries.iter().all(|entry| entry & PRESENT != 0))
}

/// Whether the thread `other` maps the same shared memory that `task` has at an address.
pub fn is_shared_with(task: u32, address: u64, other: u32) -> bool {
    let own = shared_mappings(task).find(|mapping| mapping.addresses.contains(&address));
    own.is_some_and(|own| shared_mappings(other).any(|mapping| mapping.file == own.file))
}

struct SharedMapping {
    addresses: std::ops::Range<u64>,
    /// The device and the inode, as the kernel spells them.
    file: String,
}

fn shared_mappings(task: u32) -> impl Iterator<Item = SharedMapping> {
    let maps = File::open(format!("/proc/{task}/maps")).into_iter();
    let lines = maps.flat_map(|maps| BufReader::new(maps).split(b'\n')).map_while(Result::ok);
    lines.take(MAX_MAPPINGS).filter_map(|line| parse(&String::from_utf8_lossy(&line)))
}

/// Parses a line of `/proc/PID/maps`, which the `procfs` crate rejects if its path is not UTF-8.
fn parse(line: &str) -> Option<SharedMapping> {
    let mut fields = line.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    fields.next().filter(|permissions| permissions.ends_with('s'))?;
    let addresses = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    Some(SharedMapping { addresses, file: format!("{} {}", fields.nth(1)?, fields.next()?) })
}

#[cfg(test)]
mod tests {
    #[test]
    fn fuzz_a_shared_mapping() {
        crate::fuzz::run(&["7f00-8f00 rw-s 00002000 00:01 77   /dev/zero (deleted)"], 1, |bytes| {
            super::parse(&String::from_utf8_lossy(bytes)).is_some_and(|it| it.file == "00:01 77")
        });
    }
}
