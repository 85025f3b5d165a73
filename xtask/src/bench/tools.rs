//! The tracers under comparison, each aimed at one process.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use profiler_tests::process::Owned;

/// The same job as ours: a latency histogram per process and syscall.
const BPFTRACE: &str = "
    tracepoint:raw_syscalls:sys_enter /pid == $1/ { @start[tid] = nsecs; }
    tracepoint:raw_syscalls:sys_exit /@start[tid]/ {
        @ns[pid, args->id] = hist(nsecs - @start[tid]); delete(@start[tid]);
    }";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    Profiler,
    Syscount,
    Bpftrace,
    Perf,
    Strace,
}

impl Tool {
    pub const ALL: [Self; 5] =
        [Self::Profiler, Self::Syscount, Self::Bpftrace, Self::Perf, Self::Strace];

    pub fn name(self) -> &'static str {
        match self {
            Self::Profiler => "profiler",
            Self::Syscount => "syscount -L",
            Self::Bpftrace => "bpftrace",
            Self::Perf => "perf trace -s",
            Self::Strace => "strace -c",
        }
    }

    fn command(self, profiler: &Path, pid: &str) -> Command {
        let (program, arguments): (PathBuf, &[&str]) = match self {
            Self::Profiler => (profiler.into(), &["syscalls", "-p", pid]),
            Self::Syscount => ("syscount".into(), &["-L", "-p", pid]),
            Self::Bpftrace => ("bpftrace".into(), &["-e", BPFTRACE, pid]),
            Self::Perf => ("perf".into(), &["trace", "-s", "-p", pid]),
            Self::Strace => ("strace".into(), &["-c", "-f", "-p", pid]),
        };
        let mut command = Command::new(program);
        command.args(arguments);
        command
    }

    /// Returns once the tool is tracing.
    pub fn start(self, profiler: &Path, pid: &str) -> Result<Running> {
        let log = tempfile::NamedTempFile::new()?;
        let mut command = self.command(profiler, pid);
        command
            .stdin(Stdio::null())
            .stdout(log.as_file().try_clone()?)
            .stderr(log.as_file().try_clone()?);
        let start = Instant::now();
        let mut running = Running {
            tool: self,
            process: Owned::spawn(&mut command)?,
            log,
            start_up: Duration::ZERO,
        };
        while !running.is_ready()? {
            let is_alive =
                running.process.try_wait()?.is_none() && start.elapsed() < Duration::from_secs(30);
            ensure!(is_alive, "{} did not start: {}", self.name(), running.output()?);
            thread::sleep(Duration::from_millis(2));
        }
        running.start_up = start.elapsed();
        // The peers give no exact sign that their last probe is attached.
        thread::sleep(Duration::from_millis(if self == Self::Profiler { 100 } else { 700 }));
        Ok(running)
    }
}

pub struct Running {
    tool: Tool,
    process: Owned,
    log: tempfile::NamedTempFile,
    pub start_up: Duration,
}

impl Running {
    fn output(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into_owned())
    }

    fn is_ready(&self) -> Result<bool> {
        let descriptors = || {
            fs::read_dir(format!("/proc/{}/fd", self.process.id())).into_iter().flatten().flatten()
        };
        Ok(match self.tool {
            Tool::Profiler => self.output()?.contains("Tracing"),
            Tool::Strace => self.output()?.contains("attached"),
            _ => descriptors().any(|fd| {
                fs::read_link(fd.path()).is_ok_and(|to| to.ends_with("anon_inode:[perf_event]"))
            }),
        })
    }

    pub fn peak_resident_bytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        Ok(field(&status, "VmHWM:").context("no VmHWM")? * 1024)
    }

    /// What the kernel says the maps of the tool's programs hold.
    pub fn map_bytes(&self) -> Result<u64> {
        let mut maps = std::collections::BTreeMap::new();
        for entry in fs::read_dir(format!("/proc/{}/fdinfo", self.process.id()))? {
            let info = fs::read_to_string(entry?.path()).unwrap_or_default();
            maps.extend(field(&info, "map_id:").zip(field(&info, "memlock:")));
        }
        Ok(maps.values().sum())
    }

    /// Ends the tool, and returns whether it reported the workload's calls.
    pub fn stop(mut self) -> Result<bool> {
        self.process.signal(Signal::SIGINT)?;
        self.process.wait()?;
        let output = self.output()?;
        ensure!(!output.contains("Lost:"), "the profiler lost calls: {output}");
        Ok(output.contains("getppid") || output.contains(", 110]"))
    }
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}
