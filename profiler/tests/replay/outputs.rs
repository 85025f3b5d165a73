//! Compares every table that the profiler prints, and every file format that it writes, with a saved copy
//! of the expected output (an insta snapshot).

use base64::prelude::*;
use hdrhistogram::{Histogram, serialization::Deserializer};
use insta::assert_snapshot;
use profiler::{
    model::{Gaps, Loss, counter},
    render,
    report::{Availability, Check},
    view,
};

use crate::harness::*;

/// A recording of PostgreSQL, with stacks, roles, wait events and queries.
const SERVER: &str = "pg-reads-small-buffers";
/// A small recording of an ordinary program, with stacks.
pub const PROGRAM: &str = "calls-under-pti";

#[test]
fn each_table_is_its_snapshot() {
    for (snapshot, recording, options) in [
        ("all", SERVER, "--top 3"),
        ("time-by-role", "pg-writes", "--show time --by role"),
        (
            "syscalls-in-detail",
            SERVER,
            "--show syscalls --by role --top 2 --errors --histograms --split",
        ),
        ("futex", "held-lock", "--show futex --histograms"),
        ("faults-with-compaction", "fragmented-memory", "--show faults"),
        ("faults-with-reclaim", "memory-limit", "--show faults"),
        ("softirqs", "packets-on-one-cpu", "--show softirqs"),
        ("flame-off-cpu", SERVER, "--show flame --mode offcpu --top 3"),
        ("settings", SERVER, "--show settings"),
    ] {
        let command = format!("report {recording}.kprof {options}");
        assert_snapshot!(snapshot, Folder::with_recorded(&[recording]).run(&command), &command);
    }
}

#[test]
fn each_text_format_is_its_snapshot() {
    for (format, recording, options) in [
        ("folded", SERVER, "--by role --mode cpu"),
        ("html", SERVER, "--by role --top 3"),
        ("svg", PROGRAM, ""),
    ] {
        let command = format!("report {recording}.kprof {options}");
        let text =
            Folder::with_recorded(&[recording]).written_text(&command, &format!("out.{format}"));
        assert_snapshot!(format, text, &command);
    }
}

/// The histograms in an `.hlog` file are decoded before they are compared, since their compressed bytes
/// depend on the library that packs them.
#[test]
fn a_histogram_log_decodes_to_its_snapshot() {
    let log =
        Folder::with_recorded(&["held-lock"]).written_text("report held-lock.kprof", "out.hlog");
    let decode = |line: &str| {
        let Some((fields, encoded)) = line.rsplit_once(',').filter(|_| line.starts_with("Tag="))
        else {
            return line.to_owned();
        };
        let bytes = BASE64_STANDARD.decode(encoded).unwrap();
        let histogram: Histogram<u64> = Deserializer::new().deserialize(&mut &bytes[..]).unwrap();
        let counts = histogram
            .iter_recorded()
            .map(|it| format!(" {}x{}", it.count_at_value(), it.value_iterated_to()));
        format!("{fields}{}", counts.collect::<String>())
    };
    assert_snapshot!(
        "hlog",
        log.lines().map(decode).collect::<Vec<_>>().join("\n"),
        "report -o out.hlog"
    );
}

#[test]
fn json_is_its_snapshot_and_the_same_in_a_file() {
    for (snapshot, recording) in
        [("json-of-server", SERVER), ("json-of-program", "commits-on-slow-disk")]
    {
        let (folder, command) =
            (Folder::with_recorded(&[recording]), format!("report {recording}.kprof --by role"));
        let printed = folder.json(&command);
        assert_snapshot!(snapshot, format!("{printed:#}"), &command);
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(&folder.written(&command, "out.json"))
                .unwrap(),
            printed
        );
    }
}

#[test]
fn a_recording_that_is_saved_again_gives_the_same_report() {
    let folder = Folder::with_recorded(&[SERVER]);
    folder.written(&format!("report {SERVER}.kprof"), "again.kprof");
    assert_eq!(folder.json("report again.kprof"), folder.json(&format!("report {SERVER}.kprof")));
}

#[test]
fn constructed_losses_and_gaps_read_as_their_snapshot() {
    let mut profile = recorded("held-lock");
    (1..).zip(Loss::ALL).for_each(|(count, loss)| profile.lose(loss, count));
    let machine = |name| format!("{}{name}", counter::MACHINE);
    profile.gaps = Some(Gaps { windows: 6, total_ns: 58_000_000_000 });
    profile.counters.extend([
        (machine("cpu.system_ns"), 30_000_000_000),
        (machine("cpu.idle_ns"), 90_000_000_000),
        (machine("pressure.io_ns"), 12_000_000_000),
        (machine("stalls"), 40),
    ]);
    let command = "report history.kprof --show time --show machine";
    assert_snapshot!(
        "losses-and-gaps-constructed",
        Folder::with(&[("history", &profile)]).run(command),
        command
    );
}

#[test]
fn a_constructed_check_reads_as_its_snapshot() {
    let missing = Availability::Unavailable {
        reason: "this kernel has no kprobes".to_owned(),
        cure: "use another".to_owned(),
    };
    let collectors = [("fault_kinds", missing), ("syscalls", Availability::Available)];
    let (check, mut text) = (
        Check::new(
            recorded(PROGRAM).context.host,
            collectors.into(),
            [("system_time", Availability::Available)].into(),
        ),
        Vec::new(),
    );
    render::text::write(&mut text, &view::check::lists(&check)).unwrap();
    let json = serde_json::to_string_pretty(&check).unwrap();
    assert_snapshot!("check-constructed", String::from_utf8(text).unwrap() + &json, "check");
}
