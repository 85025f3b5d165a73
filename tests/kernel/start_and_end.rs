//! Tests of the priority at which a capture starts, and of its end when the reader of its output has gone.

use std::{fs, io, os::unix::net::UnixStream, process::Stdio};

use profiler_tests::process::Owned;

use crate::{graph::Folder, harness::*};

/// Runs a command on an idle process with a standard output that nobody reads, and returns its messages.
fn unread(folder: &Folder, command: &str, output: impl Into<Stdio>) -> String {
    let workload = gated("calls 1");
    let mut command = profiler(&format!("{command} -p {}", workload.pid()));
    command.current_dir(&folder.0).stdout(output).stderr(Stdio::piped());
    let mut capture = Owned::spawn(&mut command).unwrap();
    wait_until("the capture ends", || capture.try_wait().unwrap().is_some());
    let said = io::read_to_string(capture.stderr.take().unwrap()).unwrap();
    assert!(capture.wait().unwrap().success(), "{said}");
    said
}

fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_capture_that_prints_nothing_yet_ends_when_its_reader_has_gone() {
    let folder = Folder::new();
    assert_eq!(unread(&folder, "syscalls", closed_pipe()).lines().count(), 1);
    let socket = std::os::fd::OwnedFd::from(UnixStream::pair().unwrap().0);
    assert_eq!(unread(&folder, "futex --json", socket).lines().count(), 1);
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_closed_output_does_not_cut_short_a_file_or_the_history() {
    let folder = Folder::new();
    unread(&folder, "syscalls -d 0.7 -o a.kprof", closed_pipe());
    unread(&folder, "watch -d 0.7 --dir history --listen off", closed_pipe());
    for source in ["a.kprof", "--dir history"] {
        let report = stdout(profiler(&format!("report --json {source}")).current_dir(&folder.0));
        assert!(Report::parse(&report).duration_ns() >= 700_000_000, "{source}");
    }
}

/// The nice value and the scheduling policy in the text of a `stat` file.
fn priority(stat: &str) -> [i64; 2] {
    let fields: Vec<_> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
    [16, 38].map(|index| fields[index].parse().unwrap())
}

/// Returns a command that runs a script in a folder, where `/proc/loadavg` shows this many runnable threads.
fn with_runnable(folder: &Folder, count: u32, script: &str) -> std::process::Command {
    let setup = format!("echo 0 0 0 {count}/{count} 1 >load; mount --bind load /proc/loadavg");
    let mut command = shell("unshare --mount", &format!("{setup}; {script}"));
    command.current_dir(&folder.0);
    command
}

#[test]
#[ignore = "cargo xtask test: host"]
fn no_command_and_no_thread_but_the_samplers_keeps_the_priority_of_the_start() {
    let own = priority(&fs::read_to_string("/proc/self/stat").unwrap());
    for command in ["flame", "watch --dir history --listen 0"] {
        let folder = Folder::new();
        let script = format!(
            r#"exec "$PROFILER" {command} -- sh -c 'cat /proc/$$/stat >draft; mv draft stat; exec sleep 1000'"#
        );
        let tracing = Tracing::of(&mut with_runnable(&folder, 100_000, &script));
        wait_until("the command has run", || folder.0.path().join("stat").exists());
        assert_eq!(priority(&folder.read("stat")), own);
        wait_until("every thread has its usual priority", || {
            let threads = fs::read_dir(format!("/proc/{}/task", tracing.process.id())).unwrap();
            let mut stats =
                threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("stat")).ok());
            stats.all(|stat| stat.contains(" (waits") || priority(&stat) == own)
        });
        tracing.process.signal(nix::sys::signal::SIGINT).unwrap();
        tracing.output();
    }
}

#[test]
#[ignore = "cargo xtask test: host"]
fn the_start_is_real_time_only_on_a_crowded_machine_and_a_low_priority_is_left_alone() {
    let requests = |(runnable, nice, limit)| {
        // The adjustment undoes any nice value that the tests run with.
        let script = format!(
            r#"nice -n $(({nice} - $(nice))) prlimit --rttime={limit} strace -o calls -e setpriority,sched_setscheduler \
            "$PROFILER" syscalls -- true; cat calls"#
        );
        let calls = stdout(&mut with_runnable(&Folder::new(), runnable, &script));
        ["PRIO_PROCESS, 0, -20", "SCHED_RR"].map(|request| calls.contains(request))
    };
    assert_eq!(
        [
            (1, 0, "unlimited"),
            (100_000, 0, "unlimited"),
            (100_000, 0, "200000"),
            (100_000, 5, "unlimited")
        ]
        .map(requests),
        [[true, false], [true, true], [true, false], [false, false]]
    );
}
