//! Tests of `profiler ... -- COMMAND`, where the profiler starts its own target: which user the
//! command runs as, which limits it inherits, and what happens when it or the capture ends.

use profiler_tests::process::Gated;

use crate::harness::*;

#[test]
#[ignore = "cargo xtask test: host"]
fn the_profiler_exits_with_the_status_of_a_failed_command() {
    for (script, status) in [("exit 7", 7), ("kill -KILL $$", 137)] {
        let output = profiler("syscalls --json -- sh -c").arg(script).output().unwrap();
        assert_eq!(output.status.code(), Some(status));
        assert_eq!(
            Report::parse(&String::from_utf8_lossy(&output.stdout)).sum("execve", "count"),
            1
        );
    }
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_command_that_outlasts_the_capture_gets_sigterm_and_is_no_failure() {
    let output = profiler("syscalls -d 0.1 -- sleep 60").output().unwrap();
    assert!(output.status.success() && !stderr(&output).contains("still running"), "{output:?}");
    // The traced script ends the capture itself, by sending SIGINT to the profiler once its own
    // handler for SIGTERM is in place.
    let script =
        "trap 'echo terminated; exit 9' TERM; kill -INT $PPID; while :; do sleep 0.1; done";
    let output = profiler("syscalls --json -- sh -c").arg(script).output().unwrap();
    assert_eq!(output.status.code(), Some(0));
    assert!(stderr(&output).ends_with("terminated\n"), "{}", stderr(&output));
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_command_runs_as_the_caller_of_sudo_or_as_asked() {
    let ids = |options: &str| {
        let mut command = profiler(&format!("syscalls {options} -- sh -c"));
        command
            .arg("echo $(id -u) $(id -G)")
            .env("SUDO_UID", NOBODY.to_string())
            .env("SUDO_GID", NOBODY.to_string());
        stdout(command.current_dir("/")).lines().next().unwrap().to_owned()
    };
    assert_eq!(ids(""), "65534 65534");
    assert_eq!(ids("--user daemon"), "1 1");
    assert!(ids("--user root").starts_with("0 0"));
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_commands_arguments_stay_out_of_the_report() {
    let report = stdout(&mut profiler("syscalls --json -- true password=secret"));
    assert!(report.contains("/true\"") && !report.contains("secret"));
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_command_that_cannot_be_executed_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("script");
    // A shell writes the script. If this process wrote it, a child that another test forks could
    // inherit the open file, and executing the script would fail with "Text file busy".
    stdout(
        shell("", "echo '#!/no/such/interpreter' >script; chmod +x script").current_dir(&folder),
    );
    let output = profiler("syscalls --").arg(&script).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        stderr(&output)
            .contains(&format!("cannot run {}: its interpreter is missing", script.display()))
    );
}

#[test]
#[ignore = "cargo xtask test: host"]
fn more_pids_than_the_soft_open_file_limit_can_be_traced_and_the_command_keeps_that_limit() {
    let workloads: Vec<_> = (0..70).map(|_| gated("calls 1")).collect();
    let pids = workloads.iter().map(Gated::pid).collect::<Vec<_>>().join(",");
    let script = format!(r#"exec "$PROFILER" syscalls -p {pids} -- sh -c 'ulimit -n'"#);
    assert!(stdout(&mut shell("prlimit --nofile=64:1024", &script)).starts_with("64\n"));
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_command_that_exceeds_the_file_size_limit_ends_as_it_would_without_the_profiler() {
    // SIGXFSZ kills the command, unless the profiler was started with that signal ignored.
    for (signals, status) in [("--default-signal=XFSZ", 128 + 25), ("--ignore-signal=XFSZ", 1)] {
        let folder = tempfile::tempdir().unwrap();
        let script =
            r#"ulimit -c 0; ulimit -f 1; exec "$PROFILER" syscalls -- truncate -s 1M file"#;
        let output = shell(signals, script).current_dir(&folder).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{}", stderr(&output));
    }
}
