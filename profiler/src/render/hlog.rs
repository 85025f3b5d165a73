//! Writes an HdrHistogram interval log, with one tagged latency histogram, in nanoseconds, for each
//! operation (such as one process's `read` calls) in each interval.

use std::{
    io::Write,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use hdrhistogram::serialization::{
    V2DeflateSerializer,
    interval_log::{IntervalLogWriterBuilder, Tag},
};

use crate::{
    model::{Profile, Row},
    query::{Process, Query},
    view::losses,
};

/// Appends a profile to the HdrHistogram log that began at `log_start`. If that is `None`, it first
/// writes the log's header.
pub fn write(out: &mut impl Write, profile: &Profile, log_start: Option<SystemTime>) -> Result<()> {
    let mut builder = IntervalLogWriterBuilder::new();
    // HdrHistogram's tools expect the column of maxima to be in milliseconds.
    builder.with_max_value_divisor(1e6);
    let (is_first, log_start) = (log_start.is_none(), log_start.unwrap_or(profile.started_at));
    if is_first {
        builder.add_comment("[Histogram log format version 1.3]");
        builder.add_comment("Latencies in nanoseconds, tagged PROCESS/PID[/TID]/NAME");
        builder.with_start_time(log_start).with_base_time(log_start);
    }
    let mut serializer = V2DeflateSerializer::new();
    let mut log = builder.begin_log_with(out, &mut serializer)?;
    for sentence in losses::sentences(profile) {
        log.write_comment(&format!("Lost: {sentence}"))?;
    }
    let offset = profile.started_at.duration_since(log_start).unwrap_or_default();
    let processes = Query::threads(profile).ranked_processes(|process| process.sum(Row::time_ns));
    let cpus = Query::cpus(profile)
        .by_cpu()
        .into_iter()
        .map(|(number, _, rows)| (format!("[cpu]/{number}"), rows));
    for (owner, rows) in
        processes.into_iter().map(|process| (owner(&process), process.query)).chain(cpus)
    {
        for (key, row) in rows.by_key() {
            let Some(suffix) = key.family.histogram_tag else { continue };
            let tag = format!("{owner}/{}{suffix}", percent_encoded(&key.label.to_string()));
            if row.unfinished.count != 0 {
                log.write_comment(&format!(
                    "Unfinished: {tag} {} {} ns",
                    row.unfinished.count, row.unfinished.time_ns
                ))?;
            }
            if row.latency.count() != 0 {
                let tag = Tag::new(&tag).context("a name makes no valid tag")?;
                log.write_histogram(
                    &row.latency.to_hdr()?,
                    offset,
                    Duration::from_nanos(profile.duration_ns),
                    Some(tag),
                )?;
            }
        }
    }
    Ok(())
}

/// Encodes a name for use in an HdrHistogram log's tag, which cannot hold commas or white space.
fn percent_encoded(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte);
    name.bytes()
        .map(
            |byte| {
                if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") }
            },
        )
        .collect()
}

/// The prefix of a process's tags in the HdrHistogram log: its name, its PID and its thread's id.
fn owner(Process { id, group, .. }: &Process) -> String {
    let ids = id.pid().into_iter().chain(id.thread().and_then(|thread| thread.id));
    let name = if id.pid().is_some() { &group.names.process } else { &group.names.label() };
    ids.fold(percent_encoded(name), |owner, id| format!("{owner}/{id}"))
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use hdrhistogram::{
        Histogram,
        serialization::{
            Deserializer,
            interval_log::{IntervalLogIterator, LogEntry},
        },
    };
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::model::arbitrary;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

        #[test]
        fn the_log_reads_back_whatever_the_process_is_called(name in vec(any::<u8>(), 0..16)) {
            let (profile, mut log) = (arbitrary::sample(&name), Vec::new());
            write(&mut log, &profile, None).unwrap();
            let entries: Vec<_> = IntervalLogIterator::new(&log).map(Result::unwrap).collect();
            let [LogEntry::StartTime(_), LogEntry::BaseTime(_), LogEntry::Interval(read)] = &entries[..] else {
                panic!("{entries:?}");
            };
            prop_assert!(read.tag().unwrap().as_str().ends_with("/42/read"));
            let bytes = BASE64_STANDARD.decode(read.encoded_histogram()).unwrap();
            let histogram: Histogram<u64> = Deserializer::new().deserialize(&mut &bytes[..]).unwrap();
            prop_assert_eq!(histogram.len(), 5);
            prop_assert!(histogram.value_at_quantile(0.5).abs_diff(1100) <= 1100 / 32);
        }
    }
}
