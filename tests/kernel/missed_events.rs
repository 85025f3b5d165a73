//! Tests of the ledger when the probes miss events. The profiler is given a copy of the kernel's BTF in
//! which `sched_wakeup` names a tracepoint that fires only for new threads, so it sees no real wake-up.

use std::{fs, process::Command};

use crate::{
    graph::Folder,
    harness::*,
    ledger::{line, wall_ns},
};

/// Returns a command that runs `profiler` with these arguments, and with no wake-up reaching its probes.
fn without_wakeups(folder: &Folder, arguments: &str) -> Command {
    let mut btf = fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let place = |name: &[u8]| {
        let name = [b"\0btf_trace_", name, b"\0"].concat();
        btf.windows(name.len()).position(|window| window == name).unwrap() + name.len() - 2
    };
    let (real, other) = (place(b"sched_wakeup"), place(b"sched_wakeup_new"));
    btf[real] = b'P';
    btf[other - 3] = 0;
    fs::write(folder.0.path().join("vmlinux"), btf).unwrap();
    let script =
        format!(r#"mount --bind vmlinux /sys/kernel/btf/vmlinux; exec "$PROFILER" {arguments}"#);
    let mut command = shell("unshare --mount", &script);
    command.current_dir(&folder.0);
    command
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_sleep_whose_wake_up_is_missed_is_still_blocked_time_and_is_counted_without_a_warning() {
    let folder = Folder::new();
    let arguments = r#"flame --mode offcpu --json -o out.folded -- "$WORKLOAD" sleeps 100 100"#;
    let output = without_wakeups(&folder, arguments).output().unwrap();
    let report = Report::parse(&String::from_utf8_lossy(&output.stdout));
    let process = &report.processes()[0];
    assert!(report.lost("transitions") >= 2 && !stderr(&output).contains("missed"), "{output:?}");
    assert_eq!(line(process, "unaccounted"), 0);
    // A sleep's timer starts a moment before the thread blocks, and it may be preempted in between.
    let asleep_ns = report.sum("nanosleep", "blocked_ns") + report.sum("nanosleep", "runqueue_ns");
    assert_between("the sleeps", asleep_ns, 150_000_000, report.sum("nanosleep", "total_ns"));
    assert!(line(process, "blocked") > 100_000_000 && wall_ns(process) <= report.duration_ns());
    assert!(folder.graph().us(&["sleeps", "[blocked]"]) > 100_000, "{:?}", folder.graph().0);
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_sleep_from_before_the_capture_whose_wake_up_is_missed_is_not_taken_for_run_queue_time() {
    let (folder, mut workload) = (Folder::new(), gated("calls 1"));
    wait_until_in_call(&workload.pid(), libc::SYS_read);
    let arguments = format!("time --json -p {}", workload.pid());
    let tracing = Tracing::of(&mut without_wakeups(&folder, &arguments));
    stdout(&mut crate::harness::workload("sleeps 100"));
    workload.run().unwrap();
    let report = tracing.report();
    assert!(line(&report.processes()[0], "blocked") > 50_000_000, "{}", report.0);
}

#[test]
#[ignore = "cargo xtask test --full: host, guests"]
fn with_every_wake_up_missed_blocked_and_run_queue_time_agree_with_the_workloads_clocks() {
    let (folder, mut workload) = (Folder::new(), gated("share 3 30"));
    let arguments = format!("time --json --by thread -p {}", workload.pid());
    let tracing = Tracing::of(&mut without_wakeups(&folder, &arguments));
    let report = crate::ledger::assert_agrees_with_sharing_workers(tracing, &mut workload);
    assert!(report.lost("transitions") >= 90, "{}", report.0["lost"]);
}

#[test]
#[ignore = "cargo xtask test --full: host, guests"]
fn the_split_option_is_right_with_every_wake_up_missed() {
    let arguments = r#"syscalls --split --json -- "$WORKLOAD" sleeps 100 100"#;
    let report = Report::parse(&stdout(&mut without_wakeups(&Folder::new(), arguments)));
    assert_near("blocked", report.sum("nanosleep", "blocked_ns"), 200_000_000, 0.1);
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn a_thread_that_runs_without_an_event_after_a_missed_wake_up_has_its_time_counted_once() {
    // An io_uring worker makes no syscalls, so the end of an interval often finds it running unnoticed.
    let (folder, mut workload) = (Folder::new(), gated("ring 0 2000"));
    let arguments = format!("time --json --by thread -i 100ms -p {}", workload.pid());
    let tracing = Tracing::of(&mut without_wakeups(&folder, &arguments));
    workload.go().unwrap();
    let [own_ns] = numbers(&mut workload);
    let parts: Vec<_> = tracing.output().lines().map(Report::parse).collect();
    let workers = || {
        let threads = parts.iter().flat_map(Report::processes);
        threads.filter(|thread| thread["thread_name"].as_str().unwrap().starts_with("iou-"))
    };
    let on_cpu = |worker| line(worker, "kernel_other") + line(worker, "irq");
    let found_ns: u64 = workers().map(on_cpu).sum();
    let most_ns = own_ns + parts.iter().map(crate::io_uring::stolen_ns).sum::<u64>();
    assert_near("the worker's CPU time", found_ns, found_ns.clamp(own_ns, most_ns), 0.05);
    for tid in workers().map(|worker| &worker["tid"]) {
        let its_ns: u64 = workers().filter(|worker| worker["tid"] == *tid).map(wall_ns).sum();
        assert!(its_ns <= parts.iter().map(Report::duration_ns).sum(), "{its_ns} ns of {tid}");
    }
}
