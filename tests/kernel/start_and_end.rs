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
    unread(&folder, "watch --dir history --listen off", closed_pipe());
    assert!(stdout(profiler("report --dir history").current_dir(&folder.0)).contains(" of "));
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_file_that_a_closed_output_cuts_short_is_written_and_the_user_is_told() {
    let folder = Folder::new();
    let said = unread(&folder, "record -d 1h", closed_pipe());
    assert!(said.contains("the capture ends early"), "{said}");
    let file = said.lines().find_map(|line| line.strip_prefix("Wrote ")).unwrap();
    let report = stdout(profiler("report --json").arg(file).current_dir(&folder.0));
    assert!(Report::parse(&report).duration_ns() > 0);
}

/// The nice value of each thread of a process.
fn nice_values(pid: u32) -> Vec<i64> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let nice = |stat: String| stat.rsplit_once(") ")?.1.split(' ').nth(16)?.parse().ok();
    threads.filter_map(|it| nice(fs::read_to_string(it.ok()?.path().join("stat")).ok()?)).collect()
}

#[test]
#[ignore = "cargo xtask test: host"]
fn no_thread_and_no_command_keeps_the_priority_of_the_start() {
    let (folder, own) = (Folder::new(), nice_values(std::process::id())[0]);
    for command in ["record", "watch --dir history --listen 0"] {
        let mut command = profiler(&format!("{command} --"));
        command.args(["sh", "-c", "nice >draft; mv draft nice; exec sleep 1000"]);
        let tracing = Tracing::of(command.current_dir(&folder.0));
        wait_until("the command has run", || folder.0.path().join("nice").exists());
        assert_eq!(folder.read("nice").trim().parse(), Ok(own));
        wait_until("every thread has its usual priority", || {
            nice_values(tracing.process.id()).iter().all(|&nice| nice == own)
        });
        tracing.process.signal(nix::sys::signal::SIGINT).unwrap();
        tracing.output();
        fs::remove_file(folder.0.path().join("nice")).unwrap();
    }
}

#[test]
#[ignore = "cargo xtask test: host"]
fn the_priority_is_raised_for_the_start_unless_the_user_has_lowered_it() {
    let is_raised = |nice: &str| {
        let script = format!(
            r#"strace -o calls -e setpriority {nice} "$PROFILER" syscalls -- true; cat calls"#
        );
        Folder::new().script("", &script).contains("setpriority(PRIO_PROCESS, 0, -20)")
    };
    // The first command goes back to 0 from whatever the tests run at.
    assert_eq!([r#"nice -n "$((-$(nice)))""#, "nice -n 39"].map(is_raised), [true, false]);
}
