//! Blocks: the checksummed, compressed containers that a recording is made of.
//!
//! A block is a 32-byte header and a body of JSON Lines under DEFLATE. Each block holds one profile.
//! The error messages here are phrased to follow the recording's file name.

use std::io::{self, BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use flate2::{Compression, Crc, bufread::DeflateDecoder, write::DeflateEncoder};

use super::{
    decode::{Loaded, Loader},
    encode,
    records::{self, Record},
    samples,
};
use crate::model::{context::Catalog, profile::Profile};

/// The first bytes of every block of a recording. The non-ASCII byte and the line ending reveal a file
/// that has been transferred as text.
const MAGIC: [u8; 8] = *b"\x89KPROF\r\n";
pub const HEADER_BYTES: usize = 32;
/// The format version of a recording that is a single block, which holds one profile.
pub const SINGLE: u32 = 1;
/// The format version of a recording whose first block is followed by one block per time slice.
pub const SLICED: u32 = 2;
/// The largest decompressed size of one block of a recording.
pub const MAX_BYTES: u64 = 256 << 20;
/// The largest size of one JSON record in a recording.
const MAX_RECORD_BYTES: u64 = 1 << 20;

/// One profile in its stored form.
pub struct Block {
    pub version: u32,
    pub body: Vec<u8>,
    /// The size of the block's body once it is decompressed.
    pub expanded: u64,
}

impl Block {
    /// Compresses a profile's measurements, preceded by the `capture` record that describes it.
    pub fn encode(
        version: u32,
        level: Compression,
        capture: records::Capture,
        profile: &Profile,
    ) -> Result<Self> {
        let mut body = DeflateEncoder::new(Vec::new(), level);
        let (mut line, mut expanded) = (Vec::new(), 0);
        let mut write = |record| {
            line.clear();
            serde_json::to_writer(&mut line, &record)?;
            line.push(b'\n');
            expanded += line.len() as u64;
            ensure!(
                line.len() as u64 <= MAX_RECORD_BYTES && expanded <= MAX_BYTES,
                "the capture is too large for a recording; use --by name"
            );
            Ok(body.write_all(&line)?)
        };
        write(Record::Capture(capture.into()))?;
        encode::each_measurement(profile, &mut write)?;
        Ok(Self { version, body: body.finish()?, expanded })
    }

    /// The block's header without its last field, the checksum.
    fn header(&self) -> Vec<u8> {
        let sizes = [self.body.len() as u64, self.expanded].map(u64::to_le_bytes).concat();
        [&MAGIC[..], &self.version.to_le_bytes(), &sizes].concat()
    }

    fn checksum(&self) -> u32 {
        let mut crc = Crc::new();
        crc.update(&self.header());
        crc.update(&self.body);
        crc.sum()
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        [&self.header()[..], &self.checksum().to_le_bytes(), &self.body]
            .into_iter()
            .try_for_each(|bytes| out.write_all(bytes))
    }

    /// Reads a recording's next block and verifies its checksum. Returns `None` at the end of the file.
    pub fn read(file: &mut impl Read) -> Result<Option<Self>> {
        let mut header = Vec::new();
        file.take(HEADER_BYTES as u64).read_to_end(&mut header)?;
        if header.is_empty() {
            return Ok(None);
        }
        if !MAGIC.starts_with(&header[..header.len().min(MAGIC.len())]) {
            ensure!(
                header.get(1..6) != Some(b"KPROF"),
                "it is corrupt, as if it had been copied as text"
            );
            bail!("it is not a recording; make one with `profiler record`");
        }
        ensure!(header.len() == HEADER_BYTES, "it is truncated inside its header");
        let number = |start: usize, end| {
            header[start..end].iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
        };
        let (version, stored, expanded) = (number(8, 12) as u32, number(12, 20), number(20, 28));
        ensure!(version != 0, "it is corrupt: there is no format version 0");
        ensure!(
            version <= SLICED,
            "it has format version {version}, and this profiler reads up to {SLICED}; use a newer one"
        );
        ensure!(
            stored.max(expanded) <= MAX_BYTES,
            "it expands past the limit of {} MiB",
            MAX_BYTES >> 20
        );

        let mut body = Vec::new();
        file.take(stored).read_to_end(&mut body)?;
        ensure!(
            body.len() as u64 == stored,
            "it is truncated: {} of {} bytes",
            HEADER_BYTES + body.len(),
            HEADER_BYTES as u64 + stored
        );
        let block = Self { version, body, expanded };
        ensure!(
            u64::from(block.checksum()) == number(28, 32),
            "it is corrupt: its checksum does not match"
        );
        Ok(Some(block))
    }

    pub fn decode(&self, catalog: &'static Catalog) -> Result<Loaded> {
        self.read_records(Loader::new(catalog)).context("it is corrupt")
    }

    fn read_records(&self, mut loader: Loader) -> Result<Loaded> {
        let mut records = BufReader::new(DeflateDecoder::new(&self.body[..])).take(self.expanded);
        let mut line = Vec::new();
        for number in 1_u64.. {
            line.clear();
            if records.by_ref().take(MAX_RECORD_BYTES).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            read_record(&line, &mut loader).with_context(|| format!("record {number}"))?;
        }
        let is_whole = records.limit() == 0
            && io::copy(&mut records.into_inner().take(1), &mut io::sink())? == 0;
        ensure!(is_whole, "it does not expand to the size that it states");
        loader.finish()
    }
}

fn read_record(line: &[u8], loader: &mut Loader) -> Result<()> {
    ensure!(line.ends_with(b"\n"), "it is cut off, or over {} MiB", MAX_RECORD_BYTES >> 20);
    // A record's kind is its first key. A record of thread samples has a kind of its own inside that.
    let is_unknown = |opening: &[u8], kinds: &[&str]| {
        let kind =
            line.strip_prefix(opening).and_then(|rest| rest.split(|&byte| byte == b'"').next());
        kind.is_some_and(|kind| kinds.iter().all(|known| known.as_bytes() != kind))
    };
    if is_unknown(b"{\"", &records::KINDS) || is_unknown(b"{\"waits\":{\"", &samples::KINDS) {
        loader.skip()
    } else {
        loader.take(serde_json::from_slice(line)?)
    }
}
