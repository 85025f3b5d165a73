//! An in-memory file whose size counts against the memory budget for symbols.
//!
//! A copy of a binary's symbols is written into one of these files, which is then sealed so that it
//! is safe to map.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Seek, SeekFrom, Write},
};

use nix::{
    fcntl::{FcntlArg, SealFlag, fcntl},
    sys::memfd::{MFdFlags, memfd_create},
};

use super::budget::Budget;

/// Each piece that is appended to the in-memory file starts at a multiple of this many bytes, as
/// ELF's 64-bit structures require.
const ALIGNMENT: u64 = 8;

pub struct MemoryFile {
    pub file: File,
    budget: Budget,
    /// How many bytes the in-memory file has taken from the memory budget for symbols, which is
    /// also the offset of the next piece.
    reserved_bytes: u64,
    /// How many bytes of the memory budget for symbols this file must leave free for other files.
    headroom: u64,
}

impl MemoryFile {
    pub fn new(budget: &Budget, headroom: u64) -> Option<Self> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file = memfd_create("symbols", flags).ok()?.into();
        Some(Self { file, budget: budget.clone(), reserved_bytes: 0, headroom })
    }

    /// Appends exactly `size` bytes, and returns their offset in the in-memory file. Returns `None`
    /// if they do not fit in the memory budget for symbols, or if the reader has fewer.
    pub fn append(&mut self, size: u64, bytes: impl Read) -> Option<u64> {
        let (offset, padded_size) =
            (self.reserved_bytes, size.checked_next_multiple_of(ALIGNMENT)?);
        self.budget.reserve(padded_size, self.headroom).then_some(())?;
        self.reserved_bytes += padded_size;
        self.file.seek(SeekFrom::Start(offset)).ok()?;
        (write_all(&self.file, bytes.take(size), &self.budget)? == size).then_some(offset)
    }

    /// Makes the file's size and contents unchangeable, by this process or any other.
    pub fn seal(&self) -> Option<()> {
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_WRITE;
        fcntl(&self.file, FcntlArg::F_ADD_SEALS(seals)).ok().map(drop)
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        self.budget.release(self.reserved_bytes);
    }
}

/// Reads a stream into a temporary in-memory file that takes nothing from the memory budget for
/// symbols. The caller must limit the stream's length.
pub fn temporary(bytes: impl Read, budget: &Budget) -> Option<File> {
    let file: File = memfd_create("unpacked", MFdFlags::MFD_CLOEXEC).ok()?.into();
    write_all(&file, bytes, budget).map(|_| file)
}

/// Copies a stream into a file, and returns how many bytes it wrote. `ulimit -f` applies to
/// in-memory files too, and a write past that limit is counted as a lack of room, like exceeding
/// the memory budget for symbols.
fn write_all(file: &File, mut bytes: impl Read, budget: &Budget) -> Option<u64> {
    let mut file = BufWriter::with_capacity(1 << 16, file);
    let written = io::copy(&mut bytes, &mut file).and_then(|size| file.flush().map(|()| size));
    if written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::FileTooLarge) {
        budget.count_refusal();
    }
    written.ok()
}
