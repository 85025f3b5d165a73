//! Starts the profiler and the workloads, and reads their reports.

use std::{
    env, fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::{ChildStderr, Command, Output, Stdio},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use profiler_tests::process::{Gated, Owned};
use serde_json::Value;

pub const WORKLOAD: &str = env!("CARGO_BIN_EXE_workload");
pub const NOBODY: u32 = 65534;

pub fn is_guest() -> bool {
    fs::read_to_string("/proc/cmdline").unwrap().contains("profiler.guest")
}

/// Emulation is some thirty times slower.
pub fn scaled(count: u64) -> u64 {
    if is_guest() { count / 20 } else { count }
}

pub fn profiler_path() -> PathBuf {
    env::var_os("PROFILER")
        .map_or_else(|| Path::new(WORKLOAD).with_file_name("profiler"), PathBuf::from)
}

/// `profiler` with these space-separated arguments, as if root had started it without sudo.
pub fn profiler(arguments: &str) -> Command {
    let mut command = Command::new(profiler_path());
    command
        .args(arguments.split_whitespace())
        .env_remove("SUDO_UID")
        .env_remove("SUDO_GID")
        .env_remove("DEBUGINFOD_URLS")
        .stdin(Stdio::null());
    command
}

/// A script behind a wrapper such as `unshare`, with `$PROFILER` and `$WORKLOAD` set.
pub fn shell(wrapper: &str, script: &str) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper.split_whitespace()).args(["sh", "-ec", script]).stdin(Stdio::null());
    command.env("PROFILER", profiler_path()).env("WORKLOAD", WORKLOAD);
    command.env_remove("SUDO_UID").env_remove("DEBUGINFOD_URLS");
    command
}

pub fn workload(arguments: &str) -> Command {
    let mut command = Command::new(WORKLOAD);
    command.args(arguments.split_whitespace());
    command
}

pub fn gated(arguments: &str) -> Gated {
    Gated::start(&mut workload(&format!("--gated {arguments}"))).unwrap()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// The standard output of a command that must succeed.
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}: {}", output.status, stderr(&output));
    String::from_utf8(output.stdout).unwrap()
}

/// The one line of a command that must fail with status 1.
pub fn failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = stderr(&output);
    assert_eq!(
        (output.status.code(), message.lines().count(), output.stdout.len()),
        (Some(1), 1, 0),
        "{message}"
    );
    message
}

/// Traces a workload from its start to its end.
pub fn trace(options: &str, workload: &str) -> Report {
    observe(&format!("syscalls {options}"), workload)
}

/// The same, with any command.
pub fn observe(command: &str, workload: &str) -> Report {
    Report::parse(&stdout(
        profiler(&format!("{command} --json --")).arg(WORKLOAD).args(workload.split(' ')),
    ))
}

/// The numbers in the next line that a workload prints.
pub fn numbers<const COUNT: usize>(workload: &mut Gated) -> [u64; COUNT] {
    let line = workload.read_line().unwrap();
    let numbers: Vec<_> = line.split(' ').map(|number| number.parse().unwrap()).collect();
    numbers.try_into().unwrap()
}

/// The option that saves a capture under this name, when `cargo xtask recordings` runs the test.
pub fn keep_as(name: &str) -> String {
    let option = |folder| format!("-o {folder}/{name}.kprof");
    env::var(profiler_tests::RECORDINGS).map(option).unwrap_or_default()
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

pub fn wait_until_in_call(pid: &str, number: i64) {
    let call = || fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
    wait_until("the workload is in its call", || call().starts_with(&format!("{number} ")));
}

/// A profiler whose probes are attached.
pub struct Tracing {
    pub process: Owned,
    stdout: JoinHandle<String>,
    stderr: BufReader<ChildStderr>,
}

impl Tracing {
    pub fn start(options: &str) -> Self {
        Self::with(&format!("syscalls {options}"))
    }

    pub fn with(command: &str) -> Self {
        Self::of(&mut profiler(&format!("{command} --json")))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut process =
            Owned::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped())).unwrap();
        let (stdout, mut stderr) =
            (process.stdout.take().unwrap(), BufReader::new(process.stderr.take().unwrap()));
        let mut said = String::new();
        while !said.lines().any(|line| line.starts_with("Tracing")) {
            assert_ne!(stderr.read_line(&mut said).unwrap(), 0, "{said}");
        }
        Self { process, stdout: thread::spawn(|| std::io::read_to_string(stdout).unwrap()), stderr }
    }

    /// Waits for it to end by itself, and returns its output.
    pub fn output(mut self) -> String {
        wait_until("the profiler ends", || self.process.try_wait().unwrap().is_some());
        if !self.process.wait().unwrap().success() {
            let mut said = String::new();
            self.stderr.read_to_string(&mut said).unwrap();
            panic!("the profiler failed: {said}");
        }
        self.stdout.join().unwrap()
    }

    pub fn report(self) -> Report {
        Report::parse(&self.output())
    }

    /// Stops a profiler that is the child of a wrapper, such as `unshare --fork`.
    pub fn stop_child(self) -> Report {
        let children = format!("/proc/{0}/task/{0}/children", self.process.id());
        let child = fs::read_to_string(children).unwrap().trim().parse().unwrap();
        kill(Pid::from_raw(child), Signal::SIGINT).unwrap();
        self.report()
    }

    pub fn stop(self) -> Report {
        self.process.signal(Signal::SIGINT).unwrap();
        self.report()
    }
}

/// A field of `/proc/PID/fdinfo`, from each descriptor that has it.
pub fn descriptor_values(pid: u32, field: &str) -> Vec<u64> {
    let infos = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let value =
        |info: String| info.lines().find_map(|line| line.strip_prefix(field)?.trim().parse().ok());
    infos.filter_map(|entry| value(fs::read_to_string(entry.ok()?.path()).ok()?)).collect()
}

pub struct Report(pub Value);

impl Report {
    pub fn parse(json: &str) -> Self {
        Self(serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}: {json}")))
    }

    pub fn processes(&self) -> &[Value] {
        self.0["processes"].as_array().unwrap()
    }

    pub fn rows(&self) -> impl Iterator<Item = &Value> {
        self.processes().iter().flat_map(rows)
    }

    /// The sum of a field over every process's row of this syscall.
    pub fn sum(&self, syscall: &str, field: &str) -> u64 {
        self.rows().filter(|row| row["name"] == syscall).map(|row| number(&row[field])).sum()
    }

    /// The rows with this name in one list of every process, or of every CPU.
    pub fn named<'a>(&'a self, list: &'a str, name: &'a str) -> impl Iterator<Item = &'a Value> {
        let owners = self.processes().iter().chain(self.0["cpus"].as_array().into_iter().flatten());
        owners
            .filter_map(move |owner| owner[list].as_array())
            .flatten()
            .filter(move |row| row["name"] == name)
    }

    /// The sum over those rows of what a JSON pointer leads to.
    pub fn total(&self, list: &str, name: &str, pointer: &str) -> u64 {
        self.named(list, name).filter_map(|row| row.pointer(pointer)).map(number).sum()
    }

    pub fn thread(&self, name: &str) -> &Value {
        let found = self.processes().iter().find(|thread| thread["thread_name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {}", self.0))
    }

    /// PostgreSQL's client backends.
    pub fn backends(&self) -> impl Iterator<Item = &Value> {
        self.processes().iter().filter(|process| process["role"] == "client backend")
    }

    /// The row of a syscall that only one process made.
    pub fn row(&self, syscall: &str) -> &Value {
        let rows: Vec<_> = self.rows().filter(|row| row["name"] == syscall).collect();
        assert_eq!(rows.len(), 1, "{syscall} in {}", self.0);
        rows[0]
    }

    /// How many marker calls there were in all.
    pub fn marks(&self) -> u64 {
        self.sum("getppid", "count")
    }

    /// Each process that made marker calls, and how many.
    pub fn markers(&self) -> Vec<(&Value, u64)> {
        let marks = |process| {
            Some((process, number(&rows(process).find(|row| row["name"] == "getppid")?["count"])))
        };
        self.processes().iter().filter_map(marks).collect()
    }

    pub fn duration_ns(&self) -> u64 {
        number(&self.0["duration_ns"])
    }

    /// How many losses of this kind there were.
    pub fn lost(&self, kind: &str) -> u64 {
        self.0["lost"][kind].as_u64().unwrap_or(0)
    }

    /// Nothing was lost, and no figure is impossible.
    #[track_caller]
    pub fn exact(self) -> Self {
        assert_eq!(self.0["lost"], serde_json::json!({}));
        for row in self.rows() {
            assert!(row["max_ns"].as_u64() <= Some(self.duration_ns()), "{row}");
            assert!(
                number(&row["unfinished_ns"]) <= number(&row["unfinished"]) * self.duration_ns(),
                "{row}"
            );
        }
        self
    }
}

pub fn rows(process: &Value) -> impl Iterator<Item = &Value> {
    process["syscalls"].as_array().into_iter().flatten()
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn assert_near(what: &str, found: u64, truth: u64, tolerance: f64) {
    assert!(
        found.abs_diff(truth) as f64 <= truth as f64 * tolerance,
        "{what}: {found}, against {truth}"
    );
}

#[track_caller]
pub fn assert_between(what: &str, found: u64, least: u64, most: u64) {
    assert!((least..=most).contains(&found), "{what}: {found}, and not {least} to {most}");
}
