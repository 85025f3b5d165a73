//! The stress test, which `cargo xtask stress` runs. Two profilers trace a whole QEMU guest under
//! stress-ng while one of its CPUs goes offline and online. Events may be lost, but every loss must be
//! reported and no figure may be impossible.

use std::{fs, thread, time::Duration};

use profiler_tests::process::Owned;
use serde_json::Value;

use crate::{
    graph::Folder,
    guest::require_guest,
    harness::*,
    ledger::line,
    watch::{FREQUENT_WINDOWS, history, watch},
};

/// The number of marker calls (`getppid`) that the test's own workload makes while stress-ng runs.
const MARKS: u64 = 20_000;
/// The options of stress-ng. With fewer forking workers, the test rarely catches a probe that
/// allocates memory where it must not.
const STRESSORS: &str = "--fork 4 --exec 2 --exec-max 4 --signal 1 --sigq 1 --futex 1 --mmap 1 --mmap-bytes 16M --sock 2";

/// The lists of a report whose rows are of operations that lie inside the capture.
const TIMED_LISTS: [&str; 9] = [
    "syscalls",
    "faults",
    "stalls",
    "futexes",
    "softirqs",
    "hardirqs",
    "disk_requests",
    "sync_waits",
    "kernel_locks",
];

/// Asserts that no figure in a report is impossible, such as a call that is longer than the
/// capture. Also prints how many events were lost.
fn assert_possible(what: &str, report: &Report) {
    let covered_ns = number(&report.0["collectors"]["syscalls"]["covered_ns"]);
    let cpus = report.0["cpus"].as_array().unwrap();
    let rows = |owner: &Value, lists: &[&str]| -> Vec<Value> {
        lists.iter().filter_map(|list| owner[list].as_array()).flatten().cloned().collect()
    };
    let mut events = 0;
    for owner in report.processes().iter().chain(cpus) {
        for row in rows(owner, &TIMED_LISTS) {
            let [count, most_ns] =
                ["count", "max_ns"].map(|field| row[field].as_u64().unwrap_or(0));
            assert!(most_ns <= covered_ns && number(&row["total_ns"]) <= count * most_ns, "{row}");
            assert!(
                number(&row["errors"]) <= count && row["p99_ns"].as_u64() <= Some(most_ns),
                "{row}"
            );
            assert!(
                number(&row["unfinished_ns"]) <= number(&row["unfinished"]) * covered_ns,
                "{row}"
            );
            events += count;
        }
    }
    for cpu in cpus {
        let busy_ns: u64 =
            rows(cpu, &["softirqs", "hardirqs"]).iter().map(|row| number(&row["total_ns"])).sum();
        assert!(busy_ns <= covered_ns, "{cpu}");
    }
    let timed: Vec<_> =
        report.processes().iter().filter(|process| process["time"].is_object()).collect();
    let sum = |names: &str| -> u64 {
        timed.iter().flat_map(|process| names.split(' ').map(|name| line(process, name))).sum()
    };
    let (on_cpu_ns, unaccounted_ns) =
        (sum("user syscall entry fault irq kernel_other"), sum("unaccounted"));
    let wall_ns: u64 = timed.iter().map(|process| number(&process["time"]["wall_ns"])).sum();
    // The workload that makes the `getppid` calls has one thread, so its categories of time cannot add up
    // to more than the length of the capture.
    let marker = timed.iter().find(|process| process["name"] == "workload").unwrap();
    assert!(crate::ledger::wall_ns(marker) <= covered_ns + covered_ns / 100, "{marker}");
    assert!(
        on_cpu_ns <= 2 * covered_ns + covered_ns / 50,
        "{on_cpu_ns} ns on two CPUs in {covered_ns}"
    );
    // Tracepoints do not fire on a CPU that is going offline or coming online. That can leave time
    // unaccounted, but the profiler must then report missed context switches or wake-ups (`transitions`).
    assert!(unaccounted_ns == 0 || report.0["lost"]["transitions"].is_u64());
    assert!(unaccounted_ns < wall_ns / 20, "{unaccounted_ns} of {wall_ns}");
    let (processes, share) =
        (report.processes().len(), 100.0 * unaccounted_ns as f64 / wall_ns as f64);
    println!(
        "{what}: {events} events of {processes} processes; {share:.3}% unaccounted; lost {}",
        report.0["lost"]
    );
}

#[test]
#[ignore = "cargo xtask stress: guests"]
fn two_profilers_under_stress_give_no_impossible_figure_and_report_every_loss() {
    require_guest();
    let (folder, mut marker) = (Folder::new(), gated(&format!("calls {MARKS}")));
    let mut watching = watch(&format!("{FREQUENT_WINDOWS} -i 20"));
    let recording = Tracing::of(profiler("record --json").current_dir(&folder.0));
    // stress-ng runs as `nobody`, because its exec stressor refuses to run as root.
    let script = format!(
        "mkdir -m 777 /run/stress; cd /run/stress; exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups stress-ng --quiet {STRESSORS} --timeout 60"
    );
    let mut stress = Owned::spawn(&mut shell("", &script)).unwrap();
    for round in 0.. {
        thread::sleep(Duration::from_secs(4));
        fs::write("/sys/devices/system/cpu/cpu1/online", ["0", "1"][round % 2]).unwrap();
        if round == 4 {
            marker.go().unwrap();
        }
        if round % 2 == 1 && round > 4 && stress.try_wait().unwrap().is_some() {
            break;
        }
    }
    assert!(stress.wait().unwrap().success() && marker.process.wait().unwrap().success());
    let report = recording.stop();
    watching.stop().unwrap();
    assert_possible("record", &report);
    assert_possible("watch", &history(&watching));

    let marks = report
        .markers()
        .iter()
        .find(|(process, _)| process["pid"] == marker.process.id())
        .unwrap()
        .1;
    let lost: u64 = ["map_full", "thread_state", "unpaired", "skipped_probes"]
        .iter()
        .map(|kind| report.lost(kind))
        .sum();
    println!("{marks} of {MARKS} known calls");
    assert!(marks <= MARKS && marks + lost >= MARKS);
}
