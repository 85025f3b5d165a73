//! Tests of what a capture prints and saves: tables, JSON and histogram logs, the owners of the
//! files, and what is left when a disk fills up or the profiler is killed.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::MetadataExt,
    time::Duration,
};

use base64::prelude::*;
use hdrhistogram::{
    Histogram,
    serialization::{
        Deserializer,
        interval_log::{IntervalLogIterator, LogEntry},
    },
};
use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::{
        signal::Signal,
        wait::{Id, WaitPidFlag, waitid},
    },
    time::clock_getcpuclockid,
    unistd::Pid,
};
use profiler_tests::process::Owned;

use crate::harness::*;

#[test]
#[ignore = "cargo xtask test: host"]
fn the_table_shows_counts_errors_and_histograms_in_80_columns() {
    let table = stdout(
        profiler("syscalls --errors --histograms -e chdir --").args([WORKLOAD, "errors", "1000"]),
    );
    let row: Vec<_> =
        table.lines().find(|line| line.starts_with("chdir")).unwrap().split_whitespace().collect();
    assert_eq!([row[1], row[3]], ["6,000", "5,000"]);
    assert!(
        table.contains("3,000 ENOTDIR\n    2,000 ENOENT\n") && table.contains("|####"),
        "{table}"
    );
    assert!(table.lines().all(|line| line.len() <= 80), "{table}");
}

#[test]
#[ignore = "cargo xtask test: host"]
fn the_report_has_every_field_of_the_contract() {
    let report = trace("", "calls 1000");
    for field in ["started_at", "host", "target", "settings", "lost"] {
        assert!(!report.0[field].is_null(), "{field}");
    }
    assert_eq!(report.0["format"], 1);
    assert_eq!(report.0["collectors"]["syscalls"]["covered_ns"], report.duration_ns());
    assert!(number(&report.0["overhead_ns"]) > 0);
    let ladder = ["p50_ns", "p90_ns", "p99_ns", "p999_ns", "max_ns", "total_ns"]
        .map(|field| report.sum("getppid", field));
    assert!(ladder[0] > 0 && ladder.is_sorted(), "{ladder:?}");
}

#[test]
#[ignore = "cargo xtask test: host"]
fn the_overhead_includes_the_syscalls_of_processes_that_are_not_traced() {
    const CALLS: u64 = 20_000_000;
    /// No machine runs a syscall's two probes in less time than this.
    const LEAST_NS: u64 = 10;
    let target = gated("calls 1");
    let tracing = Tracing::start(&format!("-p {}", target.pid()));
    stdout(&mut workload(&format!("calls {CALLS}")));
    let pid = tracing.process.id();
    tracing.process.signal(Signal::SIGINT).unwrap();
    // A process that has exited keeps its CPU time until it is reaped.
    let (pid, exit) = (Pid::from_raw(pid as i32), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
    waitid(Id::Pid(pid), exit).unwrap();
    let own = Duration::from(clock_getcpuclockid(pid).unwrap().now().unwrap());
    let report = tracing.report();
    assert_eq!(report.marks(), 0);
    let overhead_ns = number(&report.0["overhead_ns"]);
    assert!(overhead_ns > own.as_nanos() as u64 + CALLS * LEAST_NS, "{overhead_ns} ns, {own:?}");
}

#[test]
#[ignore = "cargo xtask test: host"]
fn files_hold_the_same_result_and_belong_to_the_caller_of_sudo() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = profiler("syscalls -i 100ms -o out.json -o out.hlog --user root --");
    command.args([WORKLOAD, "sleeps"]).args(["20"; 25]).current_dir(&folder);
    stdout(command.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", NOBODY.to_string()));
    let owners: Vec<_> = fs::read_dir(&folder)
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().uid())
        .collect();
    assert_eq!(owners, [NOBODY; 2]);

    let report = Report::parse(&fs::read_to_string(folder.path().join("out.json")).unwrap());
    let (log, mut sum, mut parts) =
        (fs::read(folder.path().join("out.hlog")).unwrap(), Histogram::<u64>::new(2).unwrap(), 0);
    for entry in IntervalLogIterator::new(&log) {
        if let LogEntry::Interval(part) = entry.unwrap()
            && part.tag().unwrap().as_str().ends_with("/nanosleep")
        {
            let bytes = BASE64_STANDARD.decode(part.encoded_histogram()).unwrap();
            sum.add(Deserializer::new().deserialize::<u64, _>(&mut &bytes[..]).unwrap()).unwrap();
            parts += 1;
        }
    }
    assert_eq!((sum.len(), report.sum("nanosleep", "count")), (25, 25));
    assert!(parts > 1);
    let p50_ns = report.sum("nanosleep", "p50_ns");
    assert!(sum.value_at_quantile(0.5).abs_diff(p50_ns) < p50_ns / 30);
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_killed_profiler_leaves_an_existing_file_unchanged_and_no_temporary_files() {
    let (folder, workload) = (tempfile::tempdir().unwrap(), gated("calls 1"));
    fs::write(folder.path().join("old.hlog"), "earlier").unwrap();
    drop(Tracing::of(
        profiler(&format!("syscalls -p {} -i 50ms -o old.hlog -o new.json", workload.pid()))
            .current_dir(&folder),
    ));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(folder.path().join("old.hlog")).unwrap(), "earlier");
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_disk_that_fills_up_keeps_the_old_file_and_the_printed_result() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"mount -t tmpfs -o size=64k none "$PWD"; cd "$PWD"; echo earlier > out.json
        "$PROFILER" syscalls -o out.json -- sh -c 'cat /dev/zero > filler; true' || echo "status $?"; cat out.json"#;
    let output = shell("unshare --mount", script).current_dir(&folder).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("SYSCALL") && printed.ends_with("status 1\nearlier\n"), "{printed}");
    assert!(
        stderr(&output).contains("cannot write out.json: No space left"),
        "{}",
        stderr(&output)
    );
}

#[test]
#[ignore = "cargo xtask test: host"]
fn exceeding_the_file_size_limit_is_an_error_and_the_result_is_still_printed() {
    // `flame` is tested too because it also writes in-memory files, to which `ulimit -f` applies.
    for (command, heading) in [("syscalls", "SYSCALL"), ("flame --mode wall", "sleep")] {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            r#"echo earlier > out.json; ulimit -f 1
            "$PROFILER" {command} -o out.json -- sleep 0.1 || echo "status $?"; cat out.json"#
        );
        let output = shell("", &script).current_dir(&folder).output().unwrap();
        let (printed, said) = (String::from_utf8_lossy(&output.stdout), stderr(&output));
        assert!(printed.contains(heading) && printed.ends_with("status 1\nearlier\n"), "{printed}");
        assert!(said.contains("cannot write out.json: File too large"), "{said}");
    }
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_name_with_control_characters_is_escaped_in_every_output() {
    let folder = tempfile::tempdir().unwrap();
    let table = stdout(
        profiler("syscalls -o out.json -o out.hlog --")
            .args([WORKLOAD, "named", "1"])
            .current_dir(&folder),
    );
    assert!(table.contains(r#"\u{1b}[2J\n;,"<b> \xff\xc3 (PID"#), "{table}");
    let report = Report::parse(&fs::read_to_string(folder.path().join("out.json")).unwrap());
    assert_eq!(report.processes()[0]["name"], "\x1b[2J\n;,\"<b> \\xff\\xc3");
    let log = fs::read(folder.path().join("out.hlog")).unwrap();
    assert!(
        IntervalLogIterator::new(&log).all(|entry| entry.is_ok())
            && log.is_ascii()
            && !log.contains(&0x1b)
    );
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_long_capture_shows_progress_only_on_a_terminal() {
    let workload = gated("calls 1");
    let capture = || profiler(&format!("syscalls -d 3 --json -p {}", workload.pid()));
    assert_eq!(stderr(&capture().output().unwrap()).lines().count(), 1);

    let size = nix::pty::Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = nix::pty::openpty(&size, None).unwrap();
    // Set close-on-exec, so that a child that another test starts cannot keep the terminal open.
    fcntl(&terminal.slave, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
    let _profiler = Owned::spawn(
        capture().env("TERM", "xterm").stdout(std::process::Stdio::null()).stderr(terminal.slave),
    );
    let mut shown = Vec::new();
    // Reading a pseudo-terminal fails with EIO once its other end is closed, so the error is
    // expected.
    let _ = File::from(terminal.master).read_to_end(&mut shown);
    assert!(
        String::from_utf8_lossy(&shown).contains(" of 3 s, 0 events"),
        "{}",
        shown.escape_ascii()
    );
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_replaced_file_keeps_its_owner_and_mode() {
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    stdout(
        profiler("syscalls --user root -o")
            .arg(file.path())
            .args(["--", "true"])
            .env("SUDO_UID", NOBODY.to_string()),
    );
    let metadata = fs::metadata(file.path()).unwrap();
    assert_eq!((metadata.uid(), metadata.mode() & 0o777, metadata.len() > 0), (0, 0o600, true));
}
