//! Tests of the threads that io_uring adds to a process. They are born without a `fork` and make no
//! syscalls, yet their time is the process's system time. It is compared with the scheduler's clocks.

use profiler_tests::process::Gated;

use crate::{graph::Folder, harness::*, ledger::line};

/// The arguments of the workloads that keep a worker thread, and a polling thread, busy for 200 ms.
const WORKLOADS: [&str; 2] = ["ring 0 200", "ring 1 200"];

/// Runs a workload under `profiler time` with these targets. Returns the CPU time of io_uring's threads
/// according to the profiler and according to the scheduler, and the time that a hypervisor stole.
fn ring_threads_ns(mut workload: Gated, targets: &str) -> [u64; 3] {
    let tracing = Tracing::with(&format!("time --by thread -d 600 {targets}"));
    workload.go().unwrap();
    let [own_ns] = numbers(&mut workload);
    workload.process.wait().unwrap();
    let report = if targets.starts_with("-p") { tracing.report() } else { tracing.stop() };
    let threads = report.processes().iter();
    let threads =
        threads.filter(|thread| thread["thread_name"].as_str().unwrap().starts_with("iou-"));
    let time = |thread| {
        assert_eq!([line(thread, "user"), line(thread, "syscall")], [0, 0], "{thread}");
        line(thread, "kernel_other") + line(thread, "irq") + line(thread, "fault")
    };
    [threads.map(time).sum(), own_ns, stolen_ns(&report)]
}

/// The time that a hypervisor took from the CPUs. The ledger leaves it on the line of the thread that was
/// running, and the scheduler counts it nowhere.
pub fn stolen_ns(report: &Report) -> u64 {
    report.0["cpus"].as_array().unwrap().iter().map(|cpu| number(&cpu["steal_ns"])).sum()
}

/// The probes' clock also runs while a hypervisor has taken the CPU, so only a lower bound always holds.
#[track_caller]
fn assert_is_all_there(what: &str, [found_ns, own_ns, _]: [u64; 3]) {
    assert!(found_ns > own_ns / 10 * 9, "{what}: found {found_ns} ns of {own_ns}");
}

#[test]
#[ignore = "cargo xtask test: host, guests"]
fn a_worker_that_is_born_during_a_capture_has_its_time_as_other_kernel_time() {
    let workload = gated(WORKLOADS[0]);
    let targets = format!("-p {}", workload.pid());
    assert_is_all_there(&targets, ring_threads_ns(workload, &targets));
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn the_time_of_workers_and_of_a_polling_thread_is_the_schedulers_and_is_in_the_flamegraph() {
    for arguments in ["ring 0 1000", "ring 1 1000"] {
        let workload = gated(arguments);
        let targets = format!("-p {}", workload.pid());
        let [found_ns, own_ns, stolen_ns] = ring_threads_ns(workload, &targets);
        assert_near(arguments, found_ns, found_ns.clamp(own_ns, own_ns + stolen_ns), 0.05);
        let (graph, _) = Folder::new().run("", arguments);
        assert!(graph.us(&["workload;", "ret_from_fork", ";io_"]) > 900_000, "{:?}", graph.0);
    }
}

/// The tests that trace the whole machine or change a kernel setting, and so run only in a QEMU guest.
mod guest {
    use super::*;

    #[test]
    #[ignore = "cargo xtask test --full: guests"]
    fn every_kind_of_target_includes_workers_and_polling_threads() {
        crate::guest::require_guest();
        for targets in ["--name workload", "--cgroup /ring", ""] {
            for arguments in WORKLOADS {
                let workload = gated(arguments);
                crate::guest::move_to_cgroup(&workload, "ring");
                let what = format!("{arguments} with targets {targets:?}");
                assert_is_all_there(&what, ring_threads_ns(workload, targets));
            }
        }
    }
}
