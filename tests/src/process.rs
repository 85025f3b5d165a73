//! Child processes that never outlive their owner.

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

/// Killed when dropped.
pub struct Owned(Child);

impl Owned {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).with_context(|| format!("cannot run {command:?}"))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.id() as i32), signal)?)
    }

    /// Passes on each line of its piped output, to the end.
    pub fn read_lines(&mut self, mut see: impl FnMut(&str)) -> Result<()> {
        let mut lines = BufReader::new(self.stdout.take().context("no pipe")?).split(b'\n');
        lines.try_for_each(|line| {
            see(String::from_utf8_lossy(&line?).trim_end());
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

/// A `workload --gated`, which does nothing until it is told to.
pub struct Gated {
    pub process: Owned,
    output: BufReader<ChildStdout>,
}

impl Gated {
    /// Returns once the workload is waiting.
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

    pub fn go(&mut self) -> Result<()> {
        Ok(self.process.stdin.as_mut().context("no pipe")?.write_all(b"\n")?)
    }

    /// Empty at the end of the output.
    pub fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        Ok(line.trim_end().to_owned())
    }

    /// Lets it run to its end.
    pub fn run(&mut self) -> Result<()> {
        self.go()?;
        let status = self.process.wait()?;
        ensure!(status.success(), "the workload failed: {status}");
        Ok(())
    }
}
