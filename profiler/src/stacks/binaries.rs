//! Finds the files that processes have mapped, and keeps a bounded number of them open.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use lru::LruCache;
use nix::{
    fcntl::OFlag,
    sys::{
        memfd::{MFdFlags, memfd_create},
        resource::{Resource::RLIMIT_NOFILE, getrlimit},
    },
};

use super::{
    binary::{Elf, open_regular, under_root_of},
    spaces::{self, Content},
    unwind::Tables,
};
use crate::model::name_from_bytes;

/// A file, as a process has it mapped.
pub struct Mapped {
    /// Its device and inode.
    pub id: (u64, u64),
    pub path: PathBuf,
    /// A thread that had it mapped.
    pub tid: u32,
}

impl Mapped {
    pub fn name(&self) -> String {
        let name = self.path.file_name().unwrap_or_default().as_encoded_bytes();
        name_from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name))
    }
}

pub struct Binary {
    pub elf: Elf,
    pub name: String,
    /// Where a thread saw it.
    pub path: PathBuf,
    pub tid: u32,
    tables: OnceLock<Tables>,
    _permit: Arc<()>,
}

impl Binary {
    /// Whether an address is in a function that has a table.
    pub(super) fn is_in_function(&self, address: u64) -> bool {
        self.tables().function_at(address).is_some()
    }

    pub(super) fn tables(&self) -> &Tables {
        self.tables.get_or_init(|| super::guarded(|| Tables::read(&self.elf)).unwrap_or_default())
    }
}

pub struct Binaries {
    open: LruCache<(u64, u64), Arc<Binary>>,
    /// Counts the open ones, with those that only samples still hold.
    permits: Arc<()>,
    vdso: Option<Arc<Binary>>,
}

impl Binaries {
    pub fn new() -> Self {
        // With the copies of its symbols, which the symbolizer opens again, each takes three to nine descriptors.
        let limit = getrlimit(RLIMIT_NOFILE).map_or(256, |limits| limits.0);
        let open = super::cache((limit / 16).min(256) as usize);
        let mut this = Self { open, permits: Arc::new(()), vdso: None };
        let vdso = Mapped { id: (0, 0), path: "[vdso]".into(), tid: 0 };
        this.vdso = copy_vdso().and_then(|file| this.load(file, &vdso));
        this
    }

    pub fn has_room(&self) -> bool {
        self.open.len() < self.open.cap().get()
    }

    /// Every 64-bit process has the same one.
    pub fn vdso(&self) -> Option<Arc<Binary>> {
        self.vdso.clone()
    }

    /// `tid` has the file mapped at `range`, if it still runs.
    pub fn get(&mut self, file: &Mapped, tid: u32, range: [u64; 2]) -> Option<Arc<Binary>> {
        if let Some(binary) = self.open.get(&file.id) {
            return Some(Arc::clone(binary));
        }
        let [start, end] = range;
        let places = [tid, file.tid].into_iter().flat_map(|tid| {
            let links =
                [format!("/proc/{tid}/map_files/{start:x}-{end:x}"), format!("/proc/{tid}/exe")];
            links.map(PathBuf::from).into_iter().chain([under_root_of(tid, &file.path)])
        });
        // An overlay can add high bits to the number of the inode beneath it.
        let is_it = |found: &File| {
            found.metadata().is_ok_and(|found| found.ino() as u32 == file.id.1 as u32)
        };
        let found = places
            .chain([file.path.clone()])
            .find_map(|path| open_regular(&path, OFlag::empty()).filter(is_it))?;
        let binary = self.load(found, file)?;
        self.open.push(file.id, Arc::clone(&binary));
        Some(binary)
    }

    /// The file that a thread has under a path or, if that thread has gone, that this process has.
    pub fn locate(path: &Path, tid: u32) -> Option<Mapped> {
        let found = fs::metadata(under_root_of(tid, path)).or_else(|_| fs::metadata(path)).ok()?;
        Some(Mapped { id: (found.dev(), found.ino()), path: path.to_owned(), tid })
    }

    /// Call this when a file is mapped anew: it may have been overwritten in place.
    pub fn revalidate(&mut self, file: &Mapped) {
        if self.open.peek(&file.id).is_some_and(|binary| binary.elf.has_changed()) {
            self.open.pop(&file.id);
        }
    }

    fn load(&self, file: File, mapped: &Mapped) -> Option<Arc<Binary>> {
        if Arc::strong_count(&self.permits) > 3 * self.open.cap().get() {
            return None;
        }
        Some(Arc::new(Binary {
            elf: Elf::new(file)?,
            name: mapped.name(),
            path: mapped.path.clone(),
            tid: mapped.tid,
            tables: OnceLock::new(),
            _permit: Arc::clone(&self.permits),
        }))
    }
}

fn copy_vdso() -> Option<File> {
    let regions = spaces::read_regions("self", 0)?;
    let vdso = regions.iter().find(|region| matches!(region.content, Content::Vdso))?;
    // SAFETY: the kernel maps the vDSO, readable and constant, for the life of this process.
    let bytes = unsafe {
        std::slice::from_raw_parts(vdso.start as *const u8, (vdso.end - vdso.start) as usize)
    };
    let mut file = File::from(memfd_create("vdso", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(bytes).ok().map(|()| file)
}
