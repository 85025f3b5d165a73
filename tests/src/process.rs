//! Child processes for tests and the benchmark. Each is killed when its handle is dropped, so a
//! failed assertion leaves nothing running.

use std::{
    io::{BufRead, BufReader, Write},
    ops::{Deref, DerefMut},
    process::{Child, ChildStdout, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// A child process that is killed and reaped when this handle is dropped.
pub struct Owned(Child);

impl Owned {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).with_context(|| format!("cannot run {command:?}"))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.id() as i32), signal)?)
    }

    /// Calls `on_line` with each line of the child's piped standard output, until the output ends.
    pub fn read_lines(&mut self, mut on_line: impl FnMut(&str)) -> Result<()> {
        let mut lines = BufReader::new(self.stdout.take().context("no pipe")?).split(b'\n');
        lines.try_for_each(|line| {
            on_line(String::from_utf8_lossy(&line?).trim_end());
            Ok(())
        })
    }
}

impl Deref for Owned {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Owned {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A running `workload --gated`. The workload waits for a byte of input before it does its work,
/// which gives a test time to attach the profiler.
pub struct Gated {
    pub process: Owned,
    output: BufReader<ChildStdout>,
}

impl Gated {
    /// Starts the workload, and returns once it has printed `ready`.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut process = Owned::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let output = BufReader::new(process.stdout.take().context("no pipe")?);
        let mut this = Self { process, output };
        ensure!(this.read_line()? == "ready", "the workload did not start");
        Ok(this)
    }

    pub fn pid(&self) -> String {
        self.process.id().to_string()
    }

    /// Sends the byte of input that the workload is waiting for.
    pub fn go(&mut self) -> Result<()> {
        Ok(self.process.stdin.as_mut().context("no pipe")?.write_all(b"\n")?)
    }

    /// Reads the workload's next line of output. Returns an empty string once the output has ended.
    pub fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        Ok(line.trim_end().to_owned())
    }

    /// Lets the waiting workload start its work, waits for it to exit, and fails unless it succeeded.
    pub fn run(&mut self) -> Result<()> {
        self.go()?;
        let status = self.process.wait()?;
        ensure!(status.success(), "the workload failed: {status}");
        Ok(())
    }
}
