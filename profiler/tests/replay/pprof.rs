//! Tests the pprof output by decoding it with a reader that shares no code with the writer.

use std::io::Read;

use insta::assert_snapshot;
use prost::Message;

use crate::{harness::*, outputs::PROGRAM};

/// The part of pprof's `profile.proto` that is needed to get the function names of each sample's stack.
#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "1")]
    types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
}

#[test]
fn a_pprof_file_decodes_to_its_snapshot() {
    let packed =
        Folder::with_recorded(&[PROGRAM]).written(&format!("report {PROGRAM}.kprof"), "out.pb.gz");
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    let pprof = Pprof::decode(&bytes[..]).unwrap();
    let text = |index: u64| pprof.strings[index as usize].as_str();
    let frame = |id: &u64| {
        let location = pprof.locations.iter().find(|location| location.id == *id).unwrap();
        text(
            pprof
                .functions
                .iter()
                .find(|function| function.id == location.lines[0].function)
                .unwrap()
                .name,
        )
    };
    let types = pprof.types.iter().map(|it| format!("{} in {}", text(it.name), text(it.unit)));
    let samples = pprof.samples.iter().map(|sample| {
        format!(
            "{:?} {}",
            sample.values,
            sample.locations.iter().map(frame).collect::<Vec<_>>().join(" < ")
        )
    });
    assert_snapshot!(
        "pprof",
        types.chain(samples).collect::<Vec<_>>().join("\n"),
        "report -o out.pb.gz"
    );
}
