//! Tests of captures under a low limit on open files.

use std::{collections::BTreeSet, process::Output};

use crate::{graph::Folder, harness::*};

/// Runs the profiler on a workload that makes 100 marker calls, with the limits `SOFT:HARD` on open files.
fn run(folder: &Folder, limits: &str, command: &str) -> Output {
    let script = format!(
        r#"exec prlimit --nofile={limits} "$PROFILER" {command} --json -- "$WORKLOAD" calls 100"#
    );
    shell("", &script).current_dir(&folder.0).output().unwrap()
}

/// Returns the collectors that ran under a limit, and the limit that the profiler asked for, if any. A
/// capture must either succeed in full or be refused for the right reason.
fn collectors(limit: u64, command: &str) -> (BTreeSet<String>, Option<u64>) {
    let folder = Folder::new();
    let output = run(&folder, &format!("{limit}:{limit}"), command);
    let said = stderr(&output);
    let cure = format!("the limit of {limit} open files is too low; raise it to ");
    let asked =
        said.split_once(&cure).map(|(_, rest)| rest.split(' ').next().unwrap().parse().unwrap());
    assert!(!said.contains("Too many open files"), "{limit}: {said}");
    if !output.status.success() {
        assert!(output.status.code() == Some(1) && asked.is_some(), "{limit}: {said}");
        return (BTreeSet::new(), asked);
    }
    let report = Report::parse(&folder.read("out.json"));
    // `watch` counts only within its windows.
    assert!(report.marks() == 100 || command.starts_with("watch"), "{limit}: {said}");
    let all = report.0["collectors"].as_object().unwrap();
    let active = all.iter().filter(|(_, it)| it["status"] == "active");
    (active.map(|(name, _)| name.clone()).collect(), asked)
}

/// Checks that each higher limit keeps the collectors of the lower ones, that syscalls are given up last,
/// and that the limit which the profiler asks for is enough for all.
fn sweep(command: &str, limits: impl IntoIterator<Item = u64>) {
    let (mut before, mut asked) = (BTreeSet::new(), None);
    for limit in limits {
        let (active, cure) = collectors(limit, command);
        assert!(active.is_superset(&before), "{limit} gives {active:?}, and less gave {before:?}");
        assert!(active.is_empty() || active.contains("syscalls"), "{limit}: {active:?}");
        (before, asked) = (active, cure.or(asked));
    }
    assert!(!before.is_empty());
    let (all, cure) = collectors(asked.unwrap(), command);
    assert!(cure.is_none() && all.is_superset(&before) && all.contains("hardirqs"), "{all:?}");
}

const RECORD: &str = "record -i 1 -o out.kprof -o out.json -o out.hlog";

#[test]
#[ignore = "cargo xtask test: host"]
fn the_least_important_collectors_are_given_up_first() {
    sweep(RECORD, [8, 64, 80]);
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn a_higher_limit_never_gives_fewer_collectors() {
    sweep(RECORD, (5..220).step_by(5));
    sweep("watch --dir history --listen 0 -o out.json", (5..280).step_by(11));
}

#[test]
#[ignore = "cargo xtask test: host"]
fn only_the_hard_limit_counts() {
    let output = run(&Folder::new(), "6:4096", "syscalls");
    assert!(output.status.success(), "{}", stderr(&output));
    assert_eq!(Report::parse(&String::from_utf8_lossy(&output.stdout)).marks(), 100);
}

#[test]
#[ignore = "cargo xtask test: host, guests"]
fn the_count_of_descriptors_leaves_a_reserve_beyond_what_the_probes_take() {
    let workload = gated("calls 1");
    let command = format!("faults -p {}", workload.pid());
    let said = stderr(&profiler(&format!("{command} -v -d 0.01")).output().unwrap());
    let (_, rest) = said.rsplit_once("the capture needs ").unwrap();
    let counted = rest.split(' ').next().unwrap().parse().unwrap();
    let tracing = Tracing::with(&command);
    let open = descriptor_values(tracing.process.id(), "flags:").len() as u64;
    assert_between("the descriptors counted", counted, open + 7, open + 20);
}
