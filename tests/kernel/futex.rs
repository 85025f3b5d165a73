//! Tests of `profiler futex`: every way to wait on a futex is seen, its time is split into blocked
//! and runnable, and the thread that woke it is identified.

use serde_json::Value;

use crate::harness::*;

/// Returns the JSON report's entry for the futex on which the named thread waited longest.
fn wait<'a>(report: &'a Report, thread: &str) -> &'a Value {
    &report.thread(thread)["futexes"][0]
}

#[test]
#[ignore = "cargo xtask test --full: host, guests"]
fn a_held_lock_shows_as_blocked_time_and_a_busy_cpu_as_run_queue_time() {
    for (workload, large, small) in
        [("held-lock", "blocked_ns", "runqueue_ns"), ("late-cpu", "runqueue_ns", "blocked_ns")]
    {
        let report = observe("futex --by thread", &format!("{workload} 40"));
        let row = wait(&report, "waiter");
        assert!(
            number(&row[large]) > 3 * number(&row[small]) && number(&row[large]) > 350_000_000,
            "{workload}: {row}"
        );
        assert!((30..=40).contains(&number(&row["count"])), "{row}");
        assert_eq!(row["waker"]["name"], "holder", "{row}");
    }
}

#[test]
#[ignore = "cargo xtask test: host, guests"]
fn every_kind_of_futex_wait_is_seen_and_timeouts_are_counted_separately() {
    let report = observe("futex --by thread", "every-wait");
    for (thread, ending) in [
        ("mutex", ""),
        ("condition", ""),
        ("semaphore", " shared"),
        ("timeout", " shared"),
        ("pi", " shared"),
        ("vector", "[futex_waitv]"),
    ] {
        let (row, is_timeout) = (wait(&report, thread), thread == "timeout");
        assert_eq!(
            row["name"]
                .as_str()
                .unwrap()
                .trim_start_matches(|c: char| c.is_ascii_hexdigit() || c == 'x'),
            ending
        );
        assert!(row["count"] == 1 && number(&row["total_ns"]) > 500_000_000, "{thread}: {row}");
        assert_eq!(row["timeouts"], u64::from(is_timeout), "{thread}");
        assert_eq!(
            row["waker"]["tid"],
            if is_timeout { Value::Null } else { report.thread(thread)["pid"].clone() },
            "{thread}"
        );
    }
    assert!(report.thread("mutex").get("syscalls").is_none());
}

#[test]
#[ignore = "cargo xtask test: host, guests"]
fn a_wait_that_never_ends_shows_its_futex() {
    let workload =
        profiler_tests::process::Gated::start(&mut workload("syscall-cost 1 0")).unwrap();
    let tasks = std::fs::read_dir(format!("/proc/{}/task", workload.pid())).unwrap();
    let tid = tasks
        .map(|task| task.unwrap().file_name().into_string().unwrap())
        .find(|tid| *tid != workload.pid())
        .unwrap();
    wait_until_in_call(&tid, libc::SYS_futex);
    let call = std::fs::read_to_string(format!("/proc/{tid}/syscall")).unwrap();
    let report = Tracing::with(&format!("futex -d 0.3 -p {}", workload.pid())).report();
    assert_eq!(
        report.total("futexes", call.split(' ').nth(1).unwrap(), "/unfinished_ns"),
        report.duration_ns()
    );
}

#[test]
#[ignore = "cargo xtask test --full: host, guests"]
fn a_wait_that_sigstop_interrupts_keeps_its_time_and_its_timeout() {
    let report = observe("futex", "stopped-wait");
    let row = &report.processes()[0]["futexes"][0];
    assert!(row["timeouts"] == 1 && number(&row["total_ns"]) > 600_000_000, "{row}");
}

#[test]
#[ignore = "cargo xtask test --full: host, guests"]
fn among_many_equal_wakers_none_is_the_main_one() {
    let report = observe("futex --by thread", "many-wakers");
    let row = wait(&report, "waiter");
    assert!(number(&row["count"]) > 30 && row["waker"].is_null(), "{row}");
}
