//! Tests that saved recordings of every format version open, and that bad ones are refused. Nothing here
//! needs root.

use std::{
    fs,
    path::Path,
    process::{Command, Output},
};

use serde_json::Value;

// Never change or replace these sample recordings. Every later release must read a released recording in
// full.
const VERSION_1: &[u8] = include_bytes!("recordings/version-1.kprof");
const VERSION_1_REPORT: &str = include_str!("recordings/version-1.json");
const VERSION_2: &[u8] = include_bytes!("recordings/version-2.kprof");
/// The JSON that the profiler printed while it made the `VERSION_2` recording, one line for each
/// interval.
const VERSION_2_INTERVALS: &str = include_str!("recordings/version-2.jsonl");

fn run(folder: &Path, arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_profiler"))
        .args(arguments.split(' '))
        .current_dir(folder)
        .output()
        .unwrap()
}

fn folder_with(bytes: &[u8]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("given.kprof"), bytes).unwrap();
    fs::write(folder.path().join("good.kprof"), VERSION_1).unwrap();
    folder
}

/// Asserts that a JSON value has every field of the expected one. It may have more, since releases add fields.
#[track_caller]
fn assert_holds(found: &Value, expected: &Value) {
    match (found, expected) {
        (_, Value::Object(fields)) => {
            fields.iter().for_each(|(name, field)| assert_holds(&found[name], field))
        }
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
            found.iter().zip(expected).for_each(|(found, expected)| assert_holds(found, expected));
        }
        _ => assert_eq!(found, expected),
    }
}

#[test]
fn a_version_1_recording_gives_the_report_that_its_capture_gave() {
    let folder = folder_with(VERSION_1);
    let output = run(folder.path(), "report given.kprof --json -o out.folded");
    assert_holds(
        &serde_json::from_slice(&output.stdout).unwrap(),
        &serde_json::from_str(VERSION_1_REPORT).unwrap(),
    );
    assert!(
        fs::read_to_string(folder.path().join("out.folded")).unwrap().contains(";PostgresMain;")
    );
}

fn json_lines(text: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(text).into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_version_2_recording_gives_the_intervals_that_its_capture_gave() {
    let folder = folder_with(VERSION_2);
    let expected = json_lines(VERSION_2_INTERVALS.as_bytes()).into();
    run(folder.path(), "report given.kprof -i -o copy.kprof");
    for command in [
        "report given.kprof -i --json",
        "report --json -i given.kprof",
        "report copy.kprof -i 1s --json",
    ] {
        assert_holds(&json_lines(&run(folder.path(), command).stdout).into(), &expected);
    }
}

#[test]
fn slices_add_up_to_the_whole_recording_at_any_interval() {
    let folder = folder_with(VERSION_2);
    // The recorded command is a `dd` that makes 3,000 writes.
    for (options, intervals) in [("", 1), (" -i", 5), (" -i 2s", 3), (" -i 1h", 1), (" -i 0.1", 5)]
    {
        let reports =
            json_lines(&run(folder.path(), &format!("report given.kprof --json{options}")).stdout);
        let processes = reports.iter().flat_map(|report| report["processes"].as_array().unwrap());
        let rows = processes
            .filter(|process| process["name"] == "dd")
            .flat_map(|dd| dd["syscalls"].as_array().unwrap());
        let writes: u64 = rows
            .filter(|row| row["name"] == "write")
            .map(|row| row["count"].as_u64().unwrap())
            .sum();
        assert_eq!((reports.len(), writes), (intervals, 3000), "{options}");
    }
}

#[test]
fn report_i_prints_a_timeline_or_the_chosen_tables_for_each_slice() {
    let folder = folder_with(VERSION_2);
    let text = |command| String::from_utf8(run(folder.path(), command).stdout).unwrap();
    let timeline = text("report given.kprof -i");
    assert!(
        timeline.starts_with("5 slices in ") && timeline.contains(" sha256sum: user\n"),
        "{timeline}"
    );
    // One slice has missed context switches, but too few to mention.
    assert_eq!(
        (timeline.matches("s  exact").count(), timeline.matches(" with losses ").count()),
        (5, 0),
        "{timeline}"
    );
    assert_eq!(text("report given.kprof -i --show syscalls").matches(" calls in ").count(), 5);
    assert!(text("report good.kprof -i").contains("There is only one slice"));
    text("report given.kprof -i -o out.html");
    assert!(
        fs::read_to_string(folder.path().join("out.html")).unwrap().contains("<h2>Timeline</h2>")
    );
    for wrong in ["report -i", "report given.kprof -i soon", "report -i given.kprof --since 1h"] {
        assert_eq!(run(folder.path(), wrong).status.code(), Some(2), "{wrong}");
    }
}

#[test]
fn a_bad_file_gets_one_line_with_its_name_and_the_cause() {
    let changed = |at: usize, byte| [&VERSION_1[..at], &[byte], &VERSION_1[at + 1..]].concat();
    for (bytes, cause) in [
        (Vec::new(), "it is empty"),
        (VERSION_1[..20].to_vec(), "it is truncated"),
        (VERSION_1[..VERSION_1.len() - 1].to_vec(), "it is truncated"),
        (VERSION_2[..VERSION_2.len() - 1].to_vec(), "slice 5 of 5: it is truncated"),
        (changed(100, !VERSION_1[100]), "checksum"),
        ([VERSION_1, b"\n"].concat(), "more after its end"),
        (
            String::from_utf8_lossy(VERSION_1)
                .replace("\r\n", "\n")
                .replacen('\u{fffd}', "?", 1)
                .into(),
            "copied as text",
        ),
        (VERSION_1_REPORT.into(), "it is not a recording"),
        (changed(8, 3), "format version 3"),
        (changed(26, 1), "past the limit"),
    ] {
        let folder = folder_with(&bytes);
        for command in ["report good.kprof given.kprof -o out.html", "diff good.kprof given.kprof"]
        {
            let output = run(folder.path(), command);
            let message = String::from_utf8(output.stderr).unwrap();
            assert!(
                message.starts_with("error: cannot read given.kprof: ") && message.contains(cause),
                "{message}"
            );
            assert_eq!(
                (output.status.code(), message.lines().count(), output.stdout.len()),
                (Some(1), 1, 0)
            );
        }
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }
}

#[test]
fn a_recording_passes_any_gate_against_itself_and_fails_one_on_half_the_work() {
    let folder = folder_with(VERSION_1);
    let status = |options| {
        run(folder.path(), &format!("diff good.kprof given.kprof {options}")).status.code()
    };
    assert_eq!(status("--max-regression 0%"), Some(0));
    assert_eq!(status("--max-regression 50% --work 1000,500"), Some(3));
    assert_eq!(status("--max-regression 150 --work 1000,500"), Some(0));
    for wrong in
        ["--max-regression -5%", "--max-regression nan", "--work 5", "--work 0,1", "-o a.folded"]
    {
        assert_eq!(status(wrong), Some(2), "{wrong}");
    }
}

/// A history of six minutes from 03:00 UTC, whose first, third and last recordings are damaged.
fn damaged_history() -> tempfile::TempDir {
    let (folder, cut) = (tempfile::tempdir().unwrap(), &VERSION_1[..100]);
    for (minute, bytes) in [&[], VERSION_1, cut, VERSION_1, VERSION_1, b"text"].iter().enumerate() {
        fs::write(
            folder.path().join(format!("watch-20260131T030{minute}00.000Z-60s.kprof")),
            bytes,
        )
        .unwrap();
    }
    folder
}

#[test]
fn every_output_of_a_report_says_that_damaged_recordings_are_left_out() {
    let folder = damaged_history();
    let text = |command: &str| String::from_utf8(run(folder.path(), command).stdout).unwrap();
    let file = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let counts = |command| -> Vec<_> {
        let reports = json_lines(text(command).as_bytes());
        reports.iter().map(|it| it["lost"]["unreadable_recordings"].as_u64().unwrap_or(0)).collect()
    };
    text("report --dir . -o a.html -o a.svg -o a.json -o a.kprof -o a.hlog");
    text("report --dir . -i -o sliced.kprof");
    let named = "watch-20260131T030200.000Z-60s.kprof is left out: it is truncated";
    let shown =
        ["report --dir .", "report --dir . -i", "report --dir . --show time", "report a.kprof"];
    for output in shown.map(text).into_iter().chain(["a.html", "a.svg"].map(file)) {
        assert!(
            output.contains("3 recordings of the history are damaged") && output.contains(named),
            "{output}"
        );
    }
    assert!(
        file("a.json").contains(named) && file("a.hlog").contains("of the history are damaged")
    );
    assert_eq!(counts("report --dir . --json"), [3]);
    assert_eq!(counts("report --dir . --json -i"), [2, 0, 1]);
    assert_eq!(counts("report sliced.kprof --json -i"), [2, 0, 1]);
}

#[test]
fn every_output_of_a_diff_says_which_side_has_damaged_recordings() {
    let folder = damaged_history();
    let middle = "2026-01-31T04:03[Europe/Berlin]";
    let output = run(
        folder.path(),
        &format!("diff --dir . ..{middle} {middle}.. -o d.html -o d.svg -o d.json"),
    );
    let file = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    for output in [String::from_utf8(output.stdout).unwrap(), file("d.html"), file("d.svg")] {
        let expected = [
            "old recording: 2 recordings of the history",
            "new recording: 1 recording of the history",
        ];
        assert!(expected.iter().all(|text| output.contains(text)), "{output}");
    }
    let json: Value = serde_json::from_str(&file("d.json")).unwrap();
    assert_eq!(["old_lost", "lost"].map(|side| &json[side]["unreadable_recordings"]), [2, 1]);
    assert!(
        json["old_caveats"][0].as_str().unwrap().contains("T030000.000Z-60s.kprof is left out")
    );
}
