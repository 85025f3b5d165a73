//! Helpers that all of xtask's tasks share: running cargo and other programs, becoming root, reporting
//! progress, and finding the workspace and the cache.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};

pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Returns the folder in which downloaded and built tools are kept. All of a user's checkouts share
/// it.
pub fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| env::home_dir().map(|home| home.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?;
    let cache = base.join("profiler-xtask");
    std::fs::create_dir_all(&cache)
        .with_context(|| format!("cannot create {}", cache.display()))?;
    Ok(cache)
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace());
    cargo
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Returns a command that runs `program` as root: through `sudo`, unless this process is root
/// already.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

/// Looks for a program on the `PATH` and then in `sbin`, which Debian leaves off an ordinary user's
/// `PATH`.
pub fn find(program: &str) -> Option<PathBuf> {
    which::which(program).or_else(|_| which::which_in(program, Some("/usr/sbin:/sbin"), "/")).ok()
}

/// Prints a line of progress.
pub fn step(what: &str) {
    eprintln!("==> {what}");
}

/// Runs two jobs in parallel, so that one can use the CPUs while the other is downloading or in a
/// single-threaded step.
pub fn together<A: Send, B>(
    first: impl FnOnce() -> Result<A> + Send,
    second: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        Ok((first.join().map_err(|_| anyhow!("a task's thread panicked"))??, second?))
    })
}

pub trait Run {
    /// Runs the command to its end, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;
    /// Like [`Run::run`], but captures the command's standard output and returns it trimmed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_run(self))?;
        ensure!(status.success(), "{self:?} failed: {status}");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output().with_context(|| cannot_run(self))?;
        ensure!(output.status.success(), "{self:?} failed: {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

fn cannot_run(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}

/// Runs a cargo build, and returns a function that gives the path of each executable that it made,
/// by name.
pub fn build(cargo: &mut Command) -> Result<impl Fn(&str) -> Result<PathBuf> + use<>> {
    build_with(cargo, &[])
}

/// Like [`build`], with flags that `cargo rustc` passes on to the compiler.
pub fn build_with(
    cargo: &mut Command,
    flags: &[&str],
) -> Result<impl Fn(&str) -> Result<PathBuf> + use<>> {
    cargo.args(["--locked", "--message-format=json-render-diagnostics"]);
    let messages = cargo.args(flags.first().map(|_| "--")).args(flags).read()?;
    Ok(move |name: &str| {
        let artifacts = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        let mut named = artifacts.filter(|artifact| artifact["target"]["name"] == name);
        named
            .find_map(|artifact| artifact["executable"].as_str().map(PathBuf::from))
            .with_context(|| format!("cargo built no {name}"))
    })
}

/// Builds the profiler and the workloads in release mode, and returns the path of the profiler.
pub fn build_release() -> Result<PathBuf> {
    step("Building the profiler");
    build(cargo().args(["build", "--release", "--workspace", "--exclude", "xtask"]))?("profiler")
}

/// How the profiler and its tests are compiled. `Cargo.toml` defines each profile.
#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    /// Compiles quickly, for the tests that do not depend on speed.
    Gate,
    /// What the packages contain.
    Release,
}

impl Profile {
    /// The option that selects this profile in a cargo command.
    pub fn option(self) -> &'static str {
        match self {
            Self::Gate => "--profile=gate",
            Self::Release => "--profile=release",
        }
    }
}
