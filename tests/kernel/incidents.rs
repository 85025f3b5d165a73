//! Live tests that the summary and the first finding name the cause of slowdowns that any program can have.
//!
//! `cargo xtask recordings` saves the captures that are named with `keep_as`, and the tests in
//! `profiler/tests/replay` read them.

use std::{process::Stdio, thread};

use nix::sys::signal::Signal;
use profiler_tests::process::Owned;

use crate::{
    diagnosis::diagnose,
    harness::*,
    net::{IPV4, Pair},
};

/// Diagnoses a running process for two seconds.
fn diagnose_process(name: &str, pid: &str) -> Report {
    Report::twice(Some(name), |options| start(pid, options).report())
}

fn start(pid: &str, options: &str) -> Tracing {
    Tracing::with(&format!("diagnose -d 2 -p {pid} {options}"))
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn a_loop_of_failing_calls_is_named_with_its_errno_and_its_caller_before_kernel_entry() {
    let report = diagnose("closing-loop", "close-everything 1500");
    report.leads_with("failing-calls").names(&["close", "EBADF", "close_everything"]);
    assert_eq!(report.0["findings"][0]["id"], "failing-calls");
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn one_busy_thread_among_idle_ones_is_saturated_and_many_are_time_with_no_known_cause() {
    diagnose("one-busy-thread", "compute 1 4 1500")
        .leads_with("saturated-thread")
        .names(&["churn_numbers"]);
    let threads = 4 * thread::available_parallelism().unwrap().get();
    diagnose("many-busy-threads", &format!("compute {threads} 0 1500"))
        .leads_with("unexplained-time")
        .names(&["churn_numbers"])
        .has("cpu-saturated");
    let paced = Owned::spawn(&mut workload("paced 100000")).unwrap();
    diagnose_process("paced-calls", &paced.id().to_string()).is_healthy();
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn a_sync_after_every_write_is_named_with_its_file() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let writer =
        Owned::spawn(workload("syncs 100000000").env("FILE", folder.path().join("journal")))
            .unwrap();
    let report = diagnose_process("sync-per-write", &writer.id().to_string());
    // On a slow disk, the disk rightly comes first.
    assert!(
        matches!(report.findings()[0], "dominant-call" | "slow-sync"),
        "{:?}",
        report.findings()
    );
    report.has("dominant-call").names(&["sync", "journal"]);
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn split_writes_are_a_delay_in_every_round_trip_at_either_end_unless_nodelay_is_set() {
    let with = |name, has_no_delay: u8, is_client: bool| {
        let mut pair = Pair::new(IPV4, "tcp-echo", &format!("tcp-ask 100000000 {has_no_delay}"));
        assert_eq!(pair.step(), "connected");
        pair.client.go().unwrap();
        diagnose_process(name, &if is_client { pair.client.pid() } else { pair.server.pid() })
    };
    with("split-writes", 0, true).leads_with("round-trip-delay").names(&["TCP_NODELAY", " ms"]);
    with("split-writes-at-peer", 0, false)
        .leads_with("round-trip-delay")
        .names(&["TCP_NODELAY", " ms"]);
    with("split-writes-nodelay", 1, true).lacks("round-trip-delay");
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn a_full_listen_queue_is_a_finding_although_the_server_is_idle() {
    let report = Report::twice(Some("full-listen-queue"), |options| {
        let mut pair = Pair::new(IPV4, "tcp-deaf 1", "tcp-knock 30");
        let tracing = start(&pair.server.pid(), options);
        pair.client.run().unwrap();
        tracing.report()
    });
    report.leads_with("listen-overflow").names(&["5432"]);
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn forks_and_a_kernel_lock_are_named_before_the_calls_that_they_slow_down() {
    diagnose("forking", "processes 3000 1").leads_with("process-churn").names(&["forks"]);
    diagnose("one-file", "fight-over-file 1500").leads_with("kernel-lock").names(&["inode"]);
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn a_stopped_target_is_never_called_idle() {
    let target = Owned::spawn(workload("paced 1000").stdout(Stdio::null())).unwrap();
    target.signal(Signal::SIGSTOP).unwrap();
    let pid = target.id().to_string();
    diagnose_process("stopped", &pid).leads_with("stopped-process").names(&[&pid, "stopped"]);
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn running_out_of_descriptors_is_a_finding_although_it_takes_no_time() {
    diagnose("out-of-descriptors", "leak-descriptors 10")
        .leads_with("exhausted-resource")
        .names(&["EMFILE", "descriptors"]);
}
