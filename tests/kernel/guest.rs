//! Tests that trace the whole machine or change its settings, and the helpers that other such tests
//! use. They run only in a QEMU guest, never on the host.

use std::{fs, path::PathBuf};

use profiler_tests::process::Gated;

use crate::harness::*;

/// A changed kernel setting: its path and its old value, which is restored when this is dropped.
pub struct Setting(PathBuf, String);

impl Setting {
    pub fn change(path: &str, value: &str) -> Self {
        require_guest();
        let old = fs::read_to_string(path).unwrap();
        fs::write(path, value).unwrap();
        // Some kernel settings read as a list of choices, with the current one in brackets or parentheses.
        let old = old.split(['[', ']', '(', ')']).nth(1).unwrap_or(&old);
        Self(path.into(), old.to_owned())
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        let _ = fs::write(&self.0, &self.1);
    }
}

/// A shell command that runs PostgreSQL's server program, which only prints its version and exits.
pub const POSTGRES_VERSION_COMMAND: &str =
    r#""$(ls /usr/lib/postgresql/*/bin/postgres | head -1)" -V"#;

pub fn require_guest() {
    assert!(is_guest(), "this test affects the whole machine, and runs only in a guest");
}

/// Runs a shell script when it is dropped.
pub struct AtEnd(pub &'static str);

impl Drop for AtEnd {
    fn drop(&mut self) {
        let _ = shell("", self.0).status();
    }
}

/// Loads kernel modules, whose names are separated by spaces.
pub fn load_modules(names: &str) {
    require_guest();
    stdout(&mut shell("", &format!(r#"modprobe --dirname "$PROFILER_KERNEL_ROOT" --all {names}"#)));
}

pub fn move_to_cgroup(workload: &Gated, cgroup: &str) {
    fs::create_dir_all(format!("/sys/fs/cgroup/{cgroup}")).unwrap();
    fs::write(format!("/sys/fs/cgroup/{cgroup}/cgroup.procs"), workload.pid()).unwrap();
}

#[test]
#[ignore = "cargo xtask test: guests"]
fn the_whole_machine_includes_old_new_and_stuck_processes() {
    require_guest();
    let (mut old, stuck) = (gated("calls 30"), gated("calls 1"));
    wait_until_in_call(&stuck.pid(), libc::SYS_read);
    let tracing = Tracing::start("");
    old.run().unwrap();
    stdout(&mut workload("calls 400"));
    let report = tracing.stop().exact();
    assert_eq!(report.marks(), 430);
    let stuck =
        report.processes().iter().find(|process| process["pid"] == stuck.process.id()).unwrap();
    assert_eq!(rows(stuck).next().unwrap()["unfinished_ns"], report.duration_ns());
}

#[test]
#[ignore = "cargo xtask test: guests"]
fn an_idle_machine_shows_no_kernel_thread_and_nothing_longer_than_the_capture() {
    require_guest();
    let report = Tracing::start("-d 1").report().exact();
    assert!(!report.processes().is_empty());
    for process in report.processes() {
        let command_line =
            fs::read(format!("/proc/{}/cmdline", process["pid"])).unwrap_or(b"gone".into());
        assert!(number(&process["pid"]) > 0 && !command_line.is_empty(), "{process}");
    }
}

#[test]
#[ignore = "cargo xtask test: guests"]
fn a_name_target_matches_exactly_and_only_while_the_process_has_that_name() {
    require_guest();
    let tracing = Tracing::start("--name wanted --name befor --name before-not");
    stdout(&mut workload("named 10"));
    stdout(&mut workload("named 100"));
    assert_eq!(tracing.stop().exact().marks(), 220);
}

#[test]
#[ignore = "cargo xtask test: guests"]
fn a_name_target_covers_all_threads_and_the_capture_ends_when_its_processes_do() {
    require_guest();
    let mut workload = gated("threads 3 100");
    let tracing = Tracing::start("--name workload");
    workload.run().unwrap();
    assert_eq!(tracing.report().exact().marks(), 300);
}

#[test]
#[ignore = "cargo xtask test: guests"]
fn a_cgroup_covers_its_subtree_and_follows_moves() {
    require_guest();
    let [mut below, mut joining, mut leaving, mut beside] =
        ["processes 2 1", "calls 30", "calls 400", "calls 5000"].map(gated);
    move_to_cgroup(&below, "db/main/backends");
    move_to_cgroup(&leaving, "db");
    move_to_cgroup(&beside, "db2");
    let captures =
        ["/sys/fs/cgroup/db", "/db"].map(|path| Tracing::start(&format!("--cgroup {path} -d 600")));
    move_to_cgroup(&joining, "db/main");
    move_to_cgroup(&leaving, "db2");
    for workload in [&mut below, &mut joining, &mut leaving, &mut beside] {
        workload.run().unwrap();
    }
    assert_eq!(captures.map(|tracing| tracing.stop().exact().marks()), [32, 32]);
}

#[test]
#[ignore = "cargo xtask test: guests"]
fn processes_outside_the_profilers_pid_namespace_have_no_pid() {
    require_guest();
    let mut outsider = gated("calls 77");
    let tracing = Tracing::of(&mut shell(
        "unshare --pid --fork --mount-proc",
        r#"exec "$PROFILER" syscalls --json"#,
    ));
    outsider.run().unwrap();
    let report = tracing.stop_child().exact();
    let (process, marks) = report.markers()[0];
    assert!(process["pid"].is_null() && process["name"] == "workload" && marks == 77, "{process}");
}

#[test]
#[ignore = "cargo xtask test: guests"]
fn a_cpu_that_comes_online_later_is_covered() {
    let offline = Setting::change("/sys/devices/system/cpu/cpu1/online", "0");
    let mut workload = gated("on-cpu 1 500");
    // With only 16 entries, the probes' in-kernel table overflows into sums that are kept per CPU. So the
    // second capture checks that those sums are also read for a CPU that has just come online.
    let captures = ["", "--map-entries 16"]
        .map(|size| Tracing::start(&format!("-p {} {size}", workload.pid())));
    drop(offline);
    workload.run().unwrap();
    let [large_table, small_table] = captures.map(Tracing::report);
    let calls = |report: &Report| report.rows().map(|row| number(&row["count"])).sum::<u64>();
    assert_eq!(calls(&small_table), calls(&large_table));
    assert_eq!(large_table.exact().marks(), 500);
}

#[test]
#[ignore = "cargo xtask test: guests"]
fn hardening_sysctls_do_not_stop_a_capture() {
    let _settings = [
        Setting::change("/proc/sys/kernel/kptr_restrict", "2"),
        Setting::change("/proc/sys/kernel/perf_event_paranoid", "3"),
        Setting::change("/proc/sys/net/core/bpf_jit_harden", "2"),
    ];
    assert_eq!(trace("", "calls 100").exact().marks(), 100);
}

#[test]
#[ignore = "cargo xtask test: guests"]
fn the_verifier_accepts_every_option_at_once() {
    require_guest();
    let patterns: String =
        (0..8).map(|index| format!(" --name n{index} --cgroup /c{index}")).collect();
    for index in 0..8 {
        fs::create_dir_all(format!("/sys/fs/cgroup/c{index}")).unwrap();
    }
    let options = format!("-v --json --by thread -e getppid{patterns}");
    let script = format!(r#"exec "$PROFILER" syscalls {options} -- "$WORKLOAD" calls 100"#);
    let ledger = format!(
        r#"cd /run; exec "$PROFILER" record -v --json --by thread {patterns} -- {POSTGRES_VERSION_COMMAND}"#
    );
    let inside = "unshare --pid --fork --mount-proc";
    for wrapper in ["", inside] {
        assert_eq!(Report::parse(&stdout(&mut shell(wrapper, &script))).exact().marks(), 100);
    }
    let report = Report::parse(&stdout(&mut shell(inside, &ledger)));
    assert!(
        report.0["collectors"]
            .as_object()
            .unwrap()
            .values()
            .all(|collector| collector["status"] == "active"),
        "{}",
        report.0
    );
}
