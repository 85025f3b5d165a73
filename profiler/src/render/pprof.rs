//! Writes a flamegraph's stacks in pprof's format, which `go tool pprof`, Parca and Pyroscope read.
//!
//! The format is a gzipped protocol buffer. The structs here mirror the messages in pprof's
//! `profile.proto`, with only the fields that the profiler fills in.

use std::{
    io::{self, Write},
    time::UNIX_EPOCH,
};

use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use prost::Message;

use crate::{
    model::{Mode, Origin, Profile, Sampling},
    query::flame::Flame,
    view::flame,
    words::inert,
};

/// pprof's top-level `Profile` message. Every text in it, or in the messages inside it, is stored as an
/// index into `string_table`.
#[derive(Message)]
struct Document {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(int64, repeated, tag = "13")]
    comment: Vec<i64>,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// The frames of the sample's stack, the innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    /// Tells pprof that the functions already have names, so that it does not look for the binaries.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}

pub fn write(out: &mut impl Write, profile: &Profile, flame: &Flame) -> io::Result<()> {
    let mut strings = IndexSet::from([String::new()]);
    let mut text = |text: &str| strings.insert_full(inert(text)).0 as i64;
    let time = ValueType { name: text(flame.mode.name()), unit: text("nanoseconds") };
    // Parca and Pyroscope recognize a CPU profile by its having both a count of samples and a time, as
    // the CPU profiles of Go's runtime do.
    let count =
        (flame.mode == Mode::Cpu).then(|| ValueType { name: text("samples"), unit: text("count") });
    let period = profile
        .context
        .sampling
        .map_or(0, |sampling| Sampling::period_ns(sampling.frequency_hz).into());
    let function = |(frame, id): (&crate::model::Frame, _)| {
        let is_kernel = matches!(frame.origin, Origin::Kernel | Origin::Interrupt);
        Function {
            id,
            name: text(&frame.name),
            filename: text(if is_kernel { "[kernel]" } else { "" }),
        }
    };
    let function: Vec<_> = flame.tree.frames().zip(1..).map(function).collect();
    let location =
        |&Function { id, .. }| Location { id, mapping_id: 1, line: vec![Line { function_id: id }] };
    let document = Document {
        sample_type: count.iter().chain([&time]).cloned().collect(),
        sample: Vec::new(),
        mapping: vec![Mapping { id: 1, has_functions: true }],
        location: function.iter().map(location).collect(),
        function,
        time_nanos: profile.started_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
            as i64,
        duration_nanos: flame.covered_ns(profile) as i64,
        period_type: Some(time),
        period,
        comment: flame::notes(profile, flame).iter().map(|note| text(note)).collect(),
        string_table: strings.into_iter().collect(),
    };
    let mut out = GzEncoder::new(out, Compression::fast());
    out.write_all(&document.encode_to_vec())?;
    // Protocol buffers that follow each other are read as one merged message, so each sample is written
    // as a document of its own, and the samples are never all in memory at once.
    for (&node, &ns) in &flame.stacks {
        let location_id = flame.tree.ancestry(node).map(|frame| frame as u64 + 1).collect();
        let periods = count.as_ref().map(|_| ((ns as i64 + period / 2) / period.max(1)).max(1));
        let sample =
            vec![Sample { location_id, value: periods.into_iter().chain([ns as i64]).collect() }];
        out.write_all(&Document { sample, ..<_>::default() }.encode_to_vec())?;
    }
    out.finish().map(drop)
}
