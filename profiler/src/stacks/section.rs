//! A range of bytes in an ELF file, which is read a few kilobytes at a time and never as a whole.
//!
//! gimli parses DWARF and unwind tables through this type, so a section of any size costs no memory. A
//! mapping would do the same, but its pages would stay resident, and reading a mapped file that another
//! process has truncated kills the reader with SIGBUS. Only decompressed bytes are held in memory.

use std::{
    borrow::Cow,
    fs::{File, Metadata},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use gimli::{Error, LittleEndian, Reader, ReaderOffsetId};

use super::budget::Buffer;

/// How many bytes the first read from a file fetches. Each read that continues the one before fetches
/// twice as many, up to [`MAX_CHUNK_BYTES`].
const MIN_CHUNK_BYTES: usize = 512;
const MAX_CHUNK_BYTES: usize = 32 << 10;

/// An open file whose reads fail once it has been written to, because its bytes may then be another program's.
#[derive(Debug)]
pub struct GuardedFile {
    pub file: File,
    opened_as: Metadata,
    has_failed: AtomicBool,
}

impl GuardedFile {
    pub fn new(file: File) -> Option<Self> {
        Some(Self { opened_as: file.metadata().ok()?, file, has_failed: false.into() })
    }

    /// Whether the file has been written to since it was opened.
    pub fn has_changed(&self) -> bool {
        let stamp = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        self.file.metadata().map_or(true, |now| stamp(&now) != stamp(&self.opened_as))
    }

    /// Whether a read has found that the file has changed. Unlike [`Self::has_changed`], this makes no syscall.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    fn read(&self, start: usize, length: usize) -> gimli::Result<Arc<Chunk>> {
        let mut bytes = vec![0; length];
        let result = self.file.read_exact_at(&mut bytes, start as u64);
        // The kernel updates a file's time before its bytes, so the check comes after the read.
        if self.has_changed() {
            self.has_failed.store(true, Relaxed);
            return Err(Error::Io);
        }
        result.map(|()| Arc::new(Chunk { start, bytes })).map_err(|_| Error::Io)
    }
}

#[derive(Clone, Debug)]
enum Source {
    File(Arc<GuardedFile>),
    Memory(Arc<Buffer<u8>>),
}

/// The bytes that were last read from a file, and their offset in it.
#[derive(Debug)]
struct Chunk {
    start: usize,
    bytes: Vec<u8>,
}

/// The bytes from `start` up to `end` of a file or a buffer. Reading advances `start`.
#[derive(Clone, Debug)]
pub struct Section {
    source: Source,
    start: usize,
    end: usize,
    chunk: Option<Arc<Chunk>>,
}

impl Section {
    pub fn of_file(file: &Arc<GuardedFile>) -> Self {
        let end = file.opened_as.len() as usize;
        Self { source: Source::File(Arc::clone(file)), start: 0, end, chunk: None }
    }

    pub fn of_buffer(bytes: Buffer<u8>) -> Self {
        Self { start: 0, end: bytes.len(), source: Source::Memory(Arc::new(bytes)), chunk: None }
    }

    /// Returns `length` bytes from `offset` on, or `None` if the section ends sooner.
    pub fn part(&self, offset: u64, length: u64) -> Option<Self> {
        let start = self.start.checked_add(offset.try_into().ok()?)?;
        let end = start.checked_add(length.try_into().ok()?).filter(|&end| end <= self.end)?;
        Some(Self { start, end, ..self.clone() })
    }

    /// Reads one of ELF's structures.
    pub fn read_struct<T: object::Pod, const BYTES: usize>(&mut self) -> Option<T> {
        let mut bytes = [0; BYTES];
        self.read_slice(&mut bytes).ok()?;
        Some(*object::pod::from_bytes(&bytes).ok()?.0)
    }

    /// Reads up to the first zero byte or the end of the section, and at most `max_bytes`.
    pub fn read_string(mut self, max_bytes: usize) -> Option<Vec<u8>> {
        self.end = self.end.min(self.start.saturating_add(max_bytes));
        let mut text = Vec::new();
        while !self.is_empty() {
            match self.read_u8().ok()? {
                0 => break,
                byte => text.push(byte),
            }
        }
        Some(text)
    }

    /// Returns the section's first bytes, and at least one unless it is empty.
    #[inline]
    fn peek(&mut self) -> gimli::Result<&[u8]> {
        let length = self.len();
        let file = match &self.source {
            Source::Memory(bytes) => return Ok(&bytes[self.start..self.end]),
            Source::File(file) => file,
        };
        let (offset, last_length) = (self.chunk.as_ref())
            .map_or((0, 0), |last| (self.start.wrapping_sub(last.start), last.bytes.len()));
        if offset >= last_length {
            let wanted = if offset < 2 * last_length { 2 * last_length } else { 0 };
            let wanted = wanted.clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES).min(length);
            self.chunk = Some(file.read(self.start, wanted)?);
        }
        let chunk = self.chunk.as_ref().ok_or(Error::Io)?;
        let bytes = &chunk.bytes[self.start - chunk.start..];
        Ok(&bytes[..bytes.len().min(length)])
    }

    #[inline]
    fn require(&self, length: usize) -> gimli::Result<()> {
        if length <= self.len() { Ok(()) } else { Err(Error::UnexpectedEof(self.offset_id())) }
    }
}

impl Reader for Section {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.end = self.start;
    }

    fn truncate(&mut self, length: usize) -> gimli::Result<()> {
        self.require(length).map(|()| self.end = self.start + length)
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start.wrapping_sub(base.start)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        (id.0 as usize).checked_sub(self.start).filter(|&offset| offset <= self.len())
    }

    fn find(&self, byte: u8) -> gimli::Result<usize> {
        let mut rest = self.clone();
        loop {
            rest.require(1)?;
            let bytes = rest.peek()?;
            match (bytes.iter().position(|&other| other == byte), bytes.len()) {
                (Some(index), _) => return Ok(rest.offset_from(self) + index),
                (None, length) => rest.start += length,
            }
        }
    }

    #[inline]
    fn skip(&mut self, length: usize) -> gimli::Result<()> {
        self.require(length).map(|()| self.start += length)
    }

    fn split(&mut self, length: usize) -> gimli::Result<Self> {
        let start = self.start;
        self.skip(length)?;
        Ok(Self { start, end: self.start, ..self.clone() })
    }

    fn to_slice(&self) -> gimli::Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; self.len()];
        self.clone().read_slice(&mut bytes).map(|()| bytes.into())
    }

    fn to_string(&self) -> gimli::Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> gimli::Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    #[inline]
    fn read_slice(&mut self, mut out: &mut [u8]) -> gimli::Result<()> {
        self.require(out.len())?;
        while !out.is_empty() {
            let bytes = self.peek()?;
            let length = bytes.len().min(out.len());
            out[..length].copy_from_slice(&bytes[..length]);
            out = &mut out[length..];
            self.start += length;
        }
        Ok(())
    }

    #[inline]
    fn read_u8(&mut self) -> gimli::Result<u8> {
        self.require(1)?;
        let byte = self.peek()?[0];
        self.start += 1;
        Ok(byte)
    }
}

impl io::Read for Section {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = out.len().min(self.len());
        self.read_slice(&mut out[..length]).map(|()| length).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use gimli::EndianSlice;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn file_of(bytes: &[u8]) -> Arc<GuardedFile> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        Arc::new(GuardedFile::new(file).unwrap())
    }

    /// Applies one of a reader's operations, and returns what it yields and how many bytes are left.
    fn apply(
        reader: &mut impl Reader<Offset = usize>,
        (operation, amount): (u8, usize),
    ) -> (Option<Vec<u8>>, usize) {
        let mut bytes = vec![0; amount];
        let result = match operation {
            0 => reader.skip(amount).map(|()| Vec::new()),
            1 => reader.split(amount).and_then(|part| Ok(part.to_slice()?.into_owned())),
            2 => reader.find(amount as u8).map(|offset| offset.to_le_bytes().to_vec()),
            3 => reader.read_u8().map(|byte| vec![byte]),
            _ => reader.read_slice(&mut bytes).map(|()| bytes),
        };
        (result.ok(), reader.len())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

        #[test]
        fn a_file_reads_as_its_bytes_do(steps in vec((0..5_u8, 0..1500_usize), 1..60)) {
            let bytes: Vec<_> = (0..20_000_u32).map(|n| (n * n / 7 % 251) as u8).collect();
            let mut section = Section::of_file(&file_of(&bytes)).part(100, 19_000).unwrap();
            let mut slice = EndianSlice::new(&bytes[100..19_100], LittleEndian);
            for step in steps {
                prop_assert_eq!(apply(&mut section, step), apply(&mut slice, step));
            }
        }
    }

    #[test]
    fn a_file_that_has_changed_since_it_was_opened_is_not_read() {
        let file = file_of(b"old");
        assert_eq!(Section::of_file(&file).read_u8(), Ok(b'o'));
        file.file.write_all_at(b"newer", 0).unwrap();
        assert!(Section::of_file(&file).read_u8().is_err() && file.has_failed());
    }
}
