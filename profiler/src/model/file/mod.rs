//! A profile as a `.kprof` file. `docs/recordings.md` describes the format.

mod load;
mod records;
mod save;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use flate2::{Compression, Crc, bufread::DeflateDecoder, write::DeflateEncoder};

use self::load::Loader;
use super::Profile;

/// Its first byte is not text, and the line ending shows a transfer that changes those.
const MAGIC: [u8; 8] = *b"\x89KPROF\r\n";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 32;
/// The most that the records of a file take when expanded, and that one of them does.
pub const MAX_BYTES: u64 = 256 << 20;
const MAX_RECORD_BYTES: u64 = 1 << 20;

pub fn save(out: &mut impl Write, profile: &Profile) -> Result<()> {
    let mut body = DeflateEncoder::new(Vec::new(), Compression::default());
    let (mut line, mut expanded) = (Vec::new(), 0);
    save::each_record(profile, &mut |record| {
        line.clear();
        serde_json::to_writer(&mut line, &record)?;
        line.push(b'\n');
        expanded += line.len() as u64;
        ensure!(
            line.len() as u64 <= MAX_RECORD_BYTES && expanded <= MAX_BYTES,
            "the capture is too large for a recording; use --by name"
        );
        Ok(body.write_all(&line)?)
    })?;
    Ok(out.write_all(&wrap(&body.finish()?, expanded))?)
}

fn wrap(body: &[u8], expanded: u64) -> Vec<u8> {
    let sizes = [body.len() as u64, expanded].map(u64::to_le_bytes).concat();
    let start = [&MAGIC[..], &VERSION.to_le_bytes(), &sizes].concat();
    [&start[..], &checksum(&start, body).to_le_bytes(), body].concat()
}

fn checksum(header: &[u8], body: &[u8]) -> u32 {
    let mut crc = Crc::new();
    crc.update(header);
    crc.update(body);
    crc.sum()
}

/// An error's message goes on from the name of the file.
pub fn load(mut file: impl Read) -> Result<Profile> {
    let mut header = Vec::new();
    file.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut header)?;
    ensure!(!header.is_empty(), "it is empty");
    if !MAGIC.starts_with(&header[..header.len().min(MAGIC.len())]) {
        ensure!(
            header.get(1..6) != Some(b"KPROF"),
            "it is corrupt, as if it had been copied as text"
        );
        bail!("it is not a recording; `profiler record` makes those");
    }
    ensure!(header.len() == HEADER_BYTES, "it is truncated, within its header");
    let number = |start: usize, end| {
        header[start..end].iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
    };
    let (version, stored, expanded) = (number(8, 12), number(12, 20), number(20, 28));
    ensure!(version != 0, "it is corrupt: there is no format version 0");
    ensure!(
        version <= VERSION.into(),
        "it has format version {version}, and this profiler reads up to {VERSION}; use a newer one"
    );
    ensure!(
        stored.max(expanded) <= MAX_BYTES,
        "it expands past the limit of {} MiB",
        MAX_BYTES >> 20
    );

    let mut body = Vec::new();
    file.take(stored + 1).read_to_end(&mut body)?;
    ensure!(
        body.len() as u64 >= stored,
        "it is truncated: {} of {} bytes",
        HEADER_BYTES + body.len(),
        HEADER_BYTES as u64 + stored
    );
    ensure!(body.len() as u64 == stored, "it is corrupt: there is more after its end");
    ensure!(
        u64::from(checksum(&header[..28], &body)) == number(28, 32),
        "it is corrupt: its checksum does not match"
    );
    read_records(BufReader::new(DeflateDecoder::new(&body[..])), expanded).context("it is corrupt")
}

fn read_records(records: impl BufRead, expanded: u64) -> Result<Profile> {
    let (mut records, mut loader, mut line) =
        (records.take(expanded), Loader::default(), Vec::new());
    for number in 1_u64.. {
        line.clear();
        if records.by_ref().take(MAX_RECORD_BYTES).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let mut take = || {
            ensure!(line.ends_with(b"\n"), "it is cut off, or over {} MiB", MAX_RECORD_BYTES >> 20);
            let kind =
                line.strip_prefix(b"{\"").and_then(|rest| rest.split(|&byte| byte == b'"').next());
            match kind
                .is_some_and(|kind| records::KINDS.iter().all(|known| known.as_bytes() != kind))
            {
                true => loader.pass_over(),
                false => loader.take(serde_json::from_slice(&line)?),
            }
        };
        take().with_context(|| format!("record {number}"))?;
    }
    let is_whole =
        records.limit() == 0 && io::copy(&mut records.into_inner().take(1), &mut io::sink())? == 0;
    ensure!(is_whole, "it does not expand to the size that it states");
    loader.finish()
}
