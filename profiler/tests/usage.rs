//! Tests that bad input is refused with a clear message, before any privilege is needed.

use std::{
    fs,
    os::unix::{fs::symlink, process::CommandExt},
    process::Command,
    sync::mpsc,
    thread,
};

fn profiler(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_profiler"));
    command.args(arguments.split_whitespace());
    command
}

#[track_caller]
fn assert_refused(command: &mut Command, status: i32, expected: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.contains(expected), "{message}");
    assert_eq!(
        (output.status.code(), message.lines().count(), output.stdout.len()),
        (Some(status), 1, 0),
        "{message}"
    );
}

#[test]
fn a_target_that_does_not_exist_is_named() {
    for (arguments, expected) in [
        ("-p 4194304", "no process has PID 4194304"),
        ("-p 4294967295", "no process has PID 4294967295"),
        ("--cgroup /no/such/cgroup", "there is no cgroup /no/such/cgroup"),
        ("--cgroup /usr", "/usr is not a cgroup v2 directory"),
        ("-- no-such-command", "cannot run no-such-command: command not found"),
        ("-- /etc/passwd", "cannot run /etc/passwd: not an executable file"),
        ("--user no-such-user -- true", "there is no user no-such-user"),
    ] {
        assert_refused(&mut profiler(&format!("syscalls {arguments}")), 1, expected);
    }
}

#[test]
fn a_thread_id_is_refused_with_the_pid_to_use() {
    let (done, wait) = mpsc::channel::<()>();
    let (tell, tid) = mpsc::channel();
    let _thread = thread::spawn(move || tell.send(nix::unistd::gettid()).map(|()| wait.recv()));
    let (tid, pid) = (tid.recv().unwrap(), std::process::id());
    assert_refused(
        &mut profiler(&format!("syscalls -p {tid}")),
        1,
        &format!("{tid} is a thread of process {pid}"),
    );
    drop(done);
}

#[test]
fn a_malformed_value_is_wrong_usage() {
    for (arguments, expected) in [
        ("-p 0", "a PID is a positive number"),
        ("-p postgres", "a PID is a positive number"),
        ("-d soon", "such as 10s"),
        ("-d -1", "above zero"),
        ("-i 1ms", "the shortest interval is 50ms"),
        ("-e pread", "did you mean pread64"),
        ("-o out.txt", "must end in one of .kprof"),
        ("--name postgres_exporter", "use 'postgres_export'"),
        ("--map-entries 99999999", "not in 16..=4194304"),
        (&"--name x ".repeat(9), "at most 8 times"),
    ] {
        assert_refused(&mut profiler(&format!("syscalls {arguments} -- true")), 2, expected);
    }
}

#[test]
fn a_connection_that_cannot_be_made_as_asked_is_refused_before_the_capture() {
    for (arguments, expected) in [
        (&["syscalls", "--connect"][..], "--connect needs samples of threads"),
        (&["futex", "--query-text"], "--query-text needs samples of threads"),
        (&["waits", "--connect", "host=a.invalid sslmode=require"], "the profiler has no TLS"),
        (&["time", "--connect=pasword=a"], "--connect: libpq has no such keyword"),
        (&["watch", "--connect", "postgresql://a.invalid:b"], "port (PGPORT) is not a number"),
        (&["waits", "--connect", "a.kprof"], "not a recording"),
    ] {
        let mut command = profiler("");
        assert_refused(command.env_clear().args(arguments).args(["--", "/bin/true"]), 2, expected);
    }
}

#[test]
fn top_says_what_to_use_instead_of_what_it_cannot_do() {
    for (arguments, expected) in [
        ("-p 1", "top needs a terminal; `profiler waits`"),
        ("a.kprof", "top needs a terminal; `profiler report --show waits`"),
        ("-- true", "cannot share its terminal"),
        ("--json", "`profiler waits` takes both"),
        ("-i 5", "refreshes once a second"),
        ("-o a.kprof", "press s in the view"),
        ("a.kprof --postgres", "a replay takes neither targets nor -d"),
        ("a.kprof --connect", "need a running server"),
    ] {
        assert_refused(&mut profiler(&format!("top {arguments}")), 2, expected);
    }
}

#[test]
fn an_unwritable_output_is_found_before_the_command_runs() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("folder.json")).unwrap();
    symlink("elsewhere", folder.path().join("link.json")).unwrap();
    for (file, cause) in [
        ("missing/out.json", "No such file"),
        ("folder.json", "it exists and is not"),
        ("link.json", "it exists and is not"),
    ] {
        let mut command = profiler(&format!("syscalls -o {file} -- touch ran"));
        assert_refused(command.current_dir(&folder), 1, &format!("cannot write {file}: {cause}"));
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn an_ordinary_user_is_told_to_use_sudo() {
    // Run the binary through an open file descriptor, because the unprivileged user may have no access to
    // its folder.
    let mut command = Command::new("/proc/self/fd/0");
    command.stdin(fs::File::open(env!("CARGO_BIN_EXE_profiler")).unwrap()).current_dir("/").args([
        "syscalls",
        "--",
        "/bin/true",
    ]);
    if nix::unistd::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    assert_refused(
        &mut command,
        1,
        "cannot load probes: CAP_BPF and CAP_PERFMON are missing; run with sudo",
    );
}

#[test]
fn a_list_may_be_separated_by_commas_spaces_or_newlines_but_may_not_be_empty() {
    // The list is accepted if the profiler gets as far as looking for its last PID.
    let own = std::process::id();
    for list in [format!("{own} 4194304"), format!("{own}\n4194304\n"), format!("{own}, 4194304,")]
    {
        let mut command = profiler("syscalls -e");
        assert_refused(command.args(["read write", "-p", &list]), 1, "no process has PID 4194304");
    }
    assert_refused(&mut profiler(&format!("syscalls -p {own} 4194304")), 1, "PID 4194304");
    for (list, cause) in [("", "empty"), (",\n", "empty"), ("4194304\nx", "a positive number")] {
        assert_refused(profiler("syscalls -p").args([list, "--", "true"]), 2, cause);
    }
}

#[test]
fn a_capital_m_is_reported_as_months_before_anything_else_happens() {
    for arguments in [
        "syscalls -p 4194304 -d 5M",
        "watch -p 4194304 -i 5M",
        "report --dir /no/such/folder --since 5M",
        "diff --dir /no/such/folder 5M..now 1m..now",
    ] {
        let message = String::from_utf8(profiler(arguments).output().unwrap().stderr).unwrap();
        let warning =
            "warning: 5M is taken as 5months, because M means months; for minutes, write 5m\n";
        assert!(message.starts_with(warning) && message.lines().count() == 2, "{message}");
    }
}
