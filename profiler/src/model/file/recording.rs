//! Reads and writes whole recordings: one block for the capture's totals, then one for each time slice.
//!
//! The totals come first so that most commands decode nothing else. Time slices are written and read
//! one at a time, so a long capture never holds them all in memory.

use std::{
    collections::BTreeMap,
    io::{self, Read, Seek, Write},
};

use anyhow::{Context, Result, ensure};
use flate2::Compression;

use super::{
    block::{self, Block},
    encode,
};
use crate::model::{context::Catalog, profile::Profile, setting::Settings};

/// Limits on the number and size of the time slices in one recording.
#[derive(Clone, Copy)]
pub struct Limits {
    pub slices: u64,
    /// The size of all time slices together, once they are decompressed.
    pub bytes: u64,
}

/// The limits at which a recording stops keeping time slices separate. The rest are summed in one last slice.
pub const LIMITS: Limits = Limits { slices: 100_000, bytes: 2 << 30 };

/// Writes a recording that holds a single profile.
pub fn save(out: &mut impl Write, profile: &Profile) -> Result<()> {
    Ok(Block::encode(block::SINGLE, Compression::default(), encode::capture(profile), profile)?
        .write(out)?)
}

/// Writes a single profile for `watch`'s history. It has version 2, which tells it from the files that must never be
/// rewritten. With `is_transient`, speed matters more than size.
pub fn save_for_history(profile: &Profile, is_transient: bool) -> Result<Vec<u8>> {
    let level = if is_transient { Compression::fast() } else { Compression::default() };
    let mut bytes = Vec::new();
    Block::encode(block::SLICED, level, encode::capture(profile), profile)?.write(&mut bytes)?;
    Ok(bytes)
}

/// Whether a recording has format version 1.
pub fn is_version_1(mut file: impl Read) -> Result<bool> {
    Ok(Block::read(&mut file)?.context("it is empty")?.version == block::SINGLE)
}

/// Reads the profile of a whole recording, and verifies the checksums of any time slices. An error's
/// message is phrased to follow the name of the file.
pub fn load(file: impl Read, catalog: &'static Catalog) -> Result<Profile> {
    let Recording { sum, mut slices } = Recording::open(file, catalog)?;
    while slices.next_block()?.is_some() {}
    Ok(sum)
}

/// A recording that is open for reading.
pub struct Recording<R> {
    /// The sum of everything that was recorded.
    pub sum: Profile,
    /// The recording's time slices, in order. There are none if the capture was not divided into intervals.
    pub slices: Slices<R>,
}

impl<R: Read> Recording<R> {
    pub fn open(mut file: R, catalog: &'static Catalog) -> Result<Self> {
        let first = Block::read(&mut file)?.context("it is empty")?;
        let loaded = first.decode(catalog)?;
        let count = if first.version == block::SLICED { loaded.slices } else { 0 };
        ensure!(count <= LIMITS.slices + 1, "it holds more slices than a capture can");
        let slices =
            Slices { file, catalog, count, read: 0, expanded: 0, settings: Settings::new() };
        Ok(Self { sum: loaded.profile, slices })
    }
}

/// Reads a recording's time slices one by one.
pub struct Slices<R> {
    file: R,
    catalog: &'static Catalog,
    /// The number of time slices in the recording.
    pub count: u64,
    read: u64,
    expanded: u64,
    /// The machine and server settings of the previous time slice, which the next slice may share.
    settings: Settings,
}

impl<R: Read> Slices<R> {
    /// Returns the recording's next time slice, or `None` after the last.
    pub fn next_slice(&mut self) -> Result<Option<Profile>> {
        let Some(block) = self.next_block()? else { return Ok(None) };
        let mut loaded = block.decode(self.catalog).with_context(|| self.position())?;
        let settings = &mut loaded.profile.context.settings;
        if loaded.same_settings {
            settings.clone_from(&self.settings);
            self.count_bytes(text_bytes(&self.settings))?;
        } else {
            self.settings.clone_from(settings);
        }
        Ok(Some(loaded.profile))
    }

    fn next_block(&mut self) -> Result<Option<Block>> {
        if self.read == self.count {
            let extra = io::copy(&mut self.file.by_ref().take(1), &mut io::sink())?;
            ensure!(extra == 0, "it is corrupt: there is more after its end");
            return Ok(None);
        }
        self.read += 1;
        let block = Block::read(&mut self.file).and_then(|block| block.context("it is truncated"));
        let block = block.with_context(|| self.position())?;
        self.count_bytes(block.expanded)?;
        Ok(Some(block))
    }

    fn count_bytes(&mut self, bytes: u64) -> Result<()> {
        self.expanded += bytes;
        // A genuine recording can exceed the size limit by two blocks: the time slice that passed the
        // limit, and one that sums all later slices.
        ensure!(
            self.expanded <= LIMITS.bytes + 3 * block::MAX_BYTES,
            "its slices expand past the limit of {} GiB",
            LIMITS.bytes >> 30
        );
        Ok(())
    }

    fn position(&self) -> String {
        format!("slice {} of {}", self.read, self.count)
    }
}

/// Collects time slices in a temporary file while a capture runs, and then writes the recording.
pub struct Writer<S> {
    spool: S,
    limits: Limits,
    count: u64,
    expanded: u64,
    /// The machine and server settings of the previous time slice, as they are saved.
    settings: Option<BTreeMap<String, String>>,
    /// The sum of the time slices that came after the recording reached its limit on their number or size.
    rest: Option<Profile>,
}

impl<S: Read + Write + Seek> Writer<S> {
    /// Starts a recording. `spool`, the temporary file for its time slices, must be empty.
    pub fn new(spool: S, limits: Limits) -> Self {
        Self { spool, limits, count: 0, expanded: 0, settings: None, rest: None }
    }

    /// Adds the next time slice to the recording.
    pub fn add(&mut self, slice: &Profile) -> Result<()> {
        if self.count < self.limits.slices && self.expanded < self.limits.bytes {
            return self.write_slice(slice);
        }
        self.rest.get_or_insert_with(|| slice.emptied()).add(slice);
        Ok(())
    }

    fn write_slice(&mut self, slice: &Profile) -> Result<()> {
        let mut capture = encode::capture(slice);
        if self.settings.as_ref() == Some(&capture.settings) {
            (capture.settings, capture.same_settings) = (BTreeMap::new(), true);
            self.expanded += text_bytes(&slice.context.settings);
        } else {
            self.settings = Some(capture.settings.clone());
        }
        let block = Block::encode(block::SLICED, Compression::default(), capture, slice)?;
        block.write(&mut self.spool)?;
        self.count += 1;
        self.expanded += block.expanded;
        Ok(())
    }

    /// Writes the recording, given the sum of its time slices. With fewer than two slices, the file is
    /// the same as one from [`save`], which every release can read.
    pub fn finish(mut self, out: &mut impl Write, sum: &Profile) -> Result<()> {
        if let Some(mut rest) = self.rest.take() {
            rest.context.notes.push(format!(
                "the recording had room for {} slices, so its last slice sums all later intervals",
                self.count
            ));
            self.write_slice(&rest)?;
        }
        if self.count < 2 {
            return save(out, sum);
        }
        let mut capture = encode::capture(sum);
        capture.slices = self.count;
        Block::encode(block::SLICED, Compression::default(), capture, sum)?.write(out)?;
        self.spool.rewind()?;
        io::copy(&mut self.spool, out)?;
        Ok(())
    }
}

/// The size of some settings as text. A time slice that shares the previous slice's settings counts this
/// size toward the limit, because reading the slice copies them.
fn text_bytes(settings: &Settings) -> u64 {
    settings.iter().map(|(name, value)| (name.len() + value.to_string().len()) as u64).sum()
}
