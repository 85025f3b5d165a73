//! Which code each process has where: read from `/proc`, and then kept up by the probes' records.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    rc::Rc,
    time::{Duration, Instant},
};

use lru::LruCache;
use nix::sys::stat::makedev;
use profiler_common::stack::{Head, Mapping, PAGE};

use super::binaries::{Binaries, Binary, Mapped};
use crate::machine::stat::{self, Field};

/// How many processes are remembered.
const MAX_SPACES: usize = 16_384;
/// How often a process's list is read again because an address was not in it.
const REREAD_PERIOD: Duration = Duration::from_secs(1);
/// No vDSO is larger.
const VDSO_BYTES: u64 = 4 * PAGE as u64;

#[derive(Clone)]
pub enum Content {
    File(Rc<Mapped>),
    Vdso,
    Anonymous,
}

#[derive(Clone)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub content: Content,
}

/// A child shares its parent's list until either changes it.
#[derive(Clone, Default)]
pub struct Space {
    /// In order, and apart.
    regions: Rc<Vec<Region>>,
    read_at: Option<Instant>,
}

impl Space {
    pub fn find(&self, address: u64) -> Option<&Region> {
        let place = self.regions.partition_point(|region| region.end <= address);
        self.regions.get(place).filter(|region| region.start <= address)
    }

    /// What it overlaps has been unmapped, though nothing said so.
    fn insert(&mut self, new: Region) {
        let regions = Rc::make_mut(&mut self.regions);
        let first = regions.partition_point(|region| region.end <= new.start);
        let last = regions.partition_point(|region| region.start < new.end).max(first);
        let covered = &regions[first..last];
        let before = covered.first().filter(|old| old.start < new.start);
        let before = before.map(|old| Region { end: new.start, ..old.clone() });
        let after = covered.last().filter(|old| old.end > new.end).map(|old| Region {
            start: new.end,
            offset: old.offset.wrapping_add(new.end - old.start),
            ..old.clone()
        });
        regions.splice(first..last, before.into_iter().chain([new]).chain(after));
    }

    /// Places a program's code, given how far it lies from its own addresses.
    fn insert_program(&mut self, binary: &Binary, file: Mapped, shift: u64) {
        let content = Content::File(Rc::new(file));
        for code in &binary.elf.headers.code {
            let start = code.address.wrapping_add(shift);
            let end = start.saturating_add(code.size);
            self.insert(Region { start, end, offset: code.offset, content: content.clone() });
        }
    }
}

/// A process in one program.
type Key = (u32, [u64; 2]);

pub struct Spaces {
    spaces: LruCache<Key, Space>,
    pub binaries: Binaries,
}

impl Spaces {
    pub fn new() -> Self {
        Self { spaces: super::cache(MAX_SPACES), binaries: Binaries::new() }
    }

    /// Reads a running process now, in case it has gone by the time of its first sample.
    pub fn preload(&mut self, pid: u32, tid: u32) {
        let Some(image) = read_image(tid) else { return };
        let space = self.get(&Head { pid, tid, image, ..bytemuck::Zeroable::zeroed() });
        for region in space.regions.iter() {
            if let Content::File(file) = &region.content
                && self.binaries.has_room()
            {
                self.binaries.get(file, tid, [region.start, region.end]);
            }
        }
    }

    pub fn get(&mut self, head: &Head) -> Space {
        if !self.spaces.contains(&(head.pid, head.image)) {
            self.reread(head);
        }
        self.entry(head).clone()
    }

    fn entry(&mut self, head: &Head) -> &mut Space {
        self.spaces.get_or_insert_mut((head.pid, head.image), Space::default)
    }

    /// Returns whether there is a new list.
    pub fn reread(&mut self, head: &Head) -> bool {
        let space = self.entry(head);
        if space.read_at.is_some_and(|then| then.elapsed() < REREAD_PERIOD) {
            return false;
        }
        space.read_at = Some(Instant::now());
        // The list counts only if the process is still in the same program afterwards.
        let regions = read_regions(&head.tid.to_string(), head.tid)
            .filter(|regions| !regions.is_empty() && read_image(head.tid) == Some(head.image));
        regions.map(|regions| space.regions = Rc::new(regions)).is_some()
    }

    pub fn fork(&mut self, parent: &Head, child_pid: u32) {
        let regions = self.get(parent).regions;
        self.spaces.push((child_pid, parent.image), Space { regions, read_at: None });
    }

    pub fn map(&mut self, mapping: &Mapping) {
        let content = match self.file_of(mapping) {
            Some(file) => Content::File(Rc::new(file)),
            None => Content::Anonymous,
        };
        let Mapping { start, offset, length, .. } = *mapping;
        let end = start.saturating_add(length.next_multiple_of(PAGE as u64));
        if let Content::File(file) = &content {
            // While the process, and with it the way to a deleted file, may still be there.
            self.binaries.get(file, file.tid, [start, end]);
        }
        self.get(&mapping.head);
        self.entry(&mapping.head).insert(Region { start, end, offset, content });
    }

    /// The kernel maps a program, its interpreter and the vDSO without any syscall.
    pub fn exec(&mut self, mapping: &Mapping) {
        let Mapping { head, start: first_instruction, length: vdso, .. } = *mapping;
        let mut space = Space::default();
        let end = vdso.saturating_add(VDSO_BYTES);
        space.insert(Region { start: vdso, end, offset: 0, content: Content::Vdso });
        let mut place = || {
            let file = self.file_of(mapping)?;
            let program = self.binaries.get(&file, head.tid, [0; 2])?;
            let lowest = program.elf.headers.code.iter().map(|code| code.address).min()?;
            space.insert_program(&program, file, head.image[0].wrapping_sub(lowest));
            let file = Binaries::locate(program.elf.headers.interpreter.as_ref()?, head.tid)?;
            let loader = self.binaries.get(&file, head.tid, [0; 2])?;
            let shift = first_instruction.wrapping_sub(loader.elf.headers.entry);
            shift.is_multiple_of(PAGE as u64).then(|| space.insert_program(&loader, file, shift))
        };
        place();
        *self.entry(&head) = space;
    }

    fn file_of(&mut self, mapping: &Mapping) -> Option<Mapped> {
        let names = mapping.path.iter().take(mapping.depth as usize).rev();
        let mut path = PathBuf::from("/");
        path.extend(
            names.filter_map(|name| name.split(|&byte| byte == 0).next()).map(OsStr::from_bytes),
        );
        // Inside the kernel, a device's minor number has 20 bits.
        let device = makedev((mapping.device >> 20).into(), (mapping.device & 0xf_ffff).into());
        let file = Mapped { id: (device, mapping.inode), path, tid: mapping.head.tid };
        self.binaries.revalidate(&file);
        (mapping.inode != 0).then_some(file)
    }
}

fn read_image(tid: u32) -> Option<[u64; 2]> {
    stat::read(tid, [Field::CodeStart, Field::StackStart])
}

/// The executable ones.
pub fn read_regions(process: &str, tid: u32) -> Option<Vec<Region>> {
    let text = fs::read(format!("/proc/{process}/maps")).ok()?;
    Some(text.split(|&byte| byte == b'\n').filter_map(|line| parse_region(line, tid)).collect())
}

fn parse_region(line: &[u8], tid: u32) -> Option<Region> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    text().filter(|permissions| permissions.contains('x'))?;
    let (offset, (major, minor), inode) =
        (hex(text()?)?, text()?.split_once(':')?, text()?.parse().ok()?);
    let content = match fields.next().unwrap_or_default().trim_ascii_start() {
        b"[vdso]" => Content::Vdso,
        _ if inode == 0 => Content::Anonymous,
        path => Content::File(Rc::new(Mapped {
            id: (makedev(hex(major)?, hex(minor)?), inode),
            path: OsStr::from_bytes(path).into(),
            tid,
        })),
    };
    Some(Region { start: hex(start)?, end: hex(end)?, offset, content })
        .filter(|it| it.start < it.end)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn fuzz_a_list_of_mappings() {
        let seeds =
            ["7000-8000 r-xp 00002000 fe:01 77   /a b.so", "1000-2000 r-xp 0 00:00 0 [vdso]"];
        crate::fuzz::run(&seeds, 1, |line| {
            let mut space = Space::default();
            let regions =
                [seeds[0].as_bytes(), line, seeds[1].as_bytes()].map(|line| parse_region(line, 1));
            regions.iter().flatten().for_each(|region| space.insert(region.clone()));
            assert!(space.regions.is_sorted_by(|a, b| a.end <= b.start));
            regions[1].is_some()
        });
    }

    #[test]
    fn a_path_keeps_its_spaces_and_its_bytes() {
        let line = b"7f00-8f00 r-xp 00002000 fe:01 77      /a b/\xff.so (deleted)";
        let Some(Region { start: 0x7f00, offset: 0x2000, content: Content::File(file), .. }) =
            parse_region(line, 1)
        else {
            panic!("not read as a file");
        };
        assert_eq!((file.id, file.name().as_str()), ((makedev(254, 1), 77), r"\xff.so"));
        assert!(parse_region(b"7f00-8f00 rw-p 00002000 fe:01 77 /data", 1).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn each_address_belongs_to_the_last_mapping_over_it(ranges in vec((0..50_u64, 1..20_u64), 1..12)) {
            let (mut space, mut truth) = (Space::default(), [None; 70]);
            for (index, (start, length)) in ranges.into_iter().enumerate() {
                let (end, offset) = (start + length, 1000 * index as u64);
                space.insert(Region { start, end, offset, content: Content::Anonymous });
                (start..end).for_each(|address| truth[address as usize] = Some(offset + address - start));
            }
            for (address, truth) in (0..).zip(truth) {
                prop_assert_eq!(space.find(address).map(|region| region.offset + address - region.start), truth);
            }
        }
    }
}
