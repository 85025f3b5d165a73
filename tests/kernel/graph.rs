//! Helpers for the tests of flamegraphs: a parser and queries for folded stacks, and a temporary
//! folder in which to run `profiler flame`.

use std::{fs, process::Command};

use tempfile::TempDir;

use crate::harness::*;

/// A flamegraph as folded stacks: each stack's frames, joined by `;`, and its time in microseconds.
pub struct Graph(pub Vec<(String, u64)>);

impl Graph {
    pub fn parse(text: &str) -> Self {
        let line = |line: &str| {
            let (stack, us) = line.rsplit_once(' ').unwrap();
            (stack.to_owned(), us.parse().unwrap())
        };
        Self(text.lines().map(line).collect())
    }

    /// Returns the stacks that contain all the strings in `pieces`, in that order.
    pub fn stacks<'a>(&'a self, pieces: &'a [&str]) -> impl Iterator<Item = &'a (String, u64)> {
        self.0.iter().filter(|(stack, _)| {
            pieces
                .iter()
                .try_fold(stack.as_str(), |rest, piece| Some(rest.split_once(piece)?.1))
                .is_some()
        })
    }

    /// Sums the microseconds of the stacks that contain `pieces`. With no pieces, that is the whole
    /// graph.
    pub fn us(&self, pieces: &[&str]) -> u64 {
        self.stacks(pieces).map(|stack| stack.1).sum()
    }

    /// Asserts that the stacks that contain `pieces` have at least the fraction `least` of all the
    /// time.
    #[track_caller]
    pub fn assert_share(&self, pieces: &[&str], least: f64) {
        let share = self.us(pieces) as f64 / self.us(&[]) as f64;
        let mut widest: Vec<_> =
            self.0.iter().filter(|stack| !self.stacks(pieces).any(|its| its == *stack)).collect();
        widest.sort_by_key(|stack| std::cmp::Reverse(stack.1));
        assert!(
            share >= least,
            "{pieces:?} has {share}; the rest: {:#?}",
            &widest[..widest.len().min(6)]
        );
    }
}

/// A temporary folder in which one test runs commands and keeps its files.
pub struct Folder(pub TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn command(&self, options: &str) -> Command {
        let mut command = profiler(&format!("flame --json -o out.folded {options}"));
        command.current_dir(&self.0);
        command
    }

    pub fn graph(&self) -> Graph {
        Graph::parse(&self.read("out.folded"))
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub fn run(&self, options: &str, workload: &str) -> (Graph, Report) {
        let report = stdout(self.command(options).args(["--", WORKLOAD]).args(workload.split(' ')));
        (self.graph(), Report::parse(&report))
    }

    /// Reads a profile with `go tool pprof -top`. Returns a function's time including its callees,
    /// and the whole table.
    pub fn pprof_total(&self, file: &str, function: &str, unit: &str) -> (f64, String) {
        let top = self.script("", &format!("go tool pprof -top -cum -unit {unit} {file}"));
        let row =
            top.lines().find(|line| line.ends_with(function)).unwrap_or_else(|| panic!("{top}"));
        (row.split_whitespace().nth(3).unwrap().trim_end_matches(unit).parse().unwrap(), top)
    }

    /// Runs a shell script in the test's temporary folder, and returns its output. In the script, `flame`
    /// stands for `profiler flame -o out.folded`.
    pub fn script(&self, wrapper: &str, script: &str) -> String {
        let script = format!(r#"flame() {{ "$PROFILER" flame -o out.folded "$@"; }}; {script}"#);
        stdout(shell(wrapper, &script).current_dir(&self.0))
    }
}
