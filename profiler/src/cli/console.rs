//! Writes results, messages and progress to standard output and standard error. Either stream can be a
//! pipe whose reader has exited, which must not crash the profiler.

use std::{
    io::{self, BufWriter, StdoutLock, Write},
    ops::ControlFlow,
    os::fd::AsFd,
    sync::{LazyLock, PoisonError, RwLock},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use log::{Level, LevelFilter, Log, Metadata, Record};
use nix::{
    libc::{S_IFIFO, S_IFMT, S_IFSOCK},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::stat::{FileStat, fstat},
};

use crate::words::{counted, inert};

/// A capture shows no progress until it has run this long.
const QUIET_START: Duration = Duration::from_secs(1);

/// The progress line, which is drawn only if standard error is a terminal.
static PROGRESS: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style =
        ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr_with_hz(4)).with_style(style)
});

/// Takes the lines that are meant for standard error.
pub type Diversion = Box<dyn Fn(&str) + Send + Sync>;

static DIVERSION: RwLock<Option<Diversion>> = RwLock::new(None);

/// Sends all further lines to a function instead of standard error, or with `None` to standard error again.
pub fn divert(diversion: Option<Diversion>) {
    *DIVERSION.write().unwrap_or_else(PoisonError::into_inner) = diversion;
}

/// Writes one line to standard error.
pub fn say(line: &str) {
    if let Some(diversion) = &*DIVERSION.read().unwrap_or_else(PoisonError::into_inner) {
        return diversion(line);
    }
    PROGRESS.suspend(|| _ = io::stderr().write_all(format!("{}\n", inert(line)).as_bytes()));
}

/// Writes a result to standard output. Returns `Break` if the reader has exited.
pub fn print(
    write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>,
) -> Result<ControlFlow<()>> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        result => result.map(ControlFlow::Continue).context("cannot write to standard output"),
    }
}

/// Whether standard output is a pipe or a socket whose reader has gone. A terminal that has hung up does not
/// count, because SIGHUP reports that, and a job that was disowned is meant to outlive its terminal.
pub fn is_output_closed() -> bool {
    let stdout = io::stdout();
    // With no events requested, `poll` reports only errors and hang-ups.
    let mut polled = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
    let is_pipe_or_socket =
        |status: FileStat| matches!(status.st_mode & S_IFMT, S_IFIFO | S_IFSOCK);
    poll(&mut polled, PollTimeout::ZERO) == Ok(1) && fstat(&stdout).is_ok_and(is_pipe_or_socket)
}

/// Whether standard output has been redirected into a regular file.
pub fn is_output_a_file() -> bool {
    std::fs::metadata("/proc/self/fd/1").is_ok_and(|output| output.is_file())
}

pub fn show_progress(elapsed: Duration, planned: Option<Duration>, operations: Option<u64>) {
    if elapsed >= QUIET_START && !PROGRESS.is_hidden() {
        let planned =
            planned.map(|planned| format!(" of {:.0}", planned.as_secs_f64())).unwrap_or_default();
        let events = operations.map(|count| format!(", {}", counted(count, "event", "events")));
        PROGRESS.set_message(format!(
            "{}{planned} s{}",
            elapsed.as_secs(),
            events.unwrap_or_default()
        ));
    }
}

/// A bar that shows how many of some files have been read, once that has taken a while. It is cleared when it is dropped.
pub struct Progress {
    start: Instant,
    done: u64,
    total: u64,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        Self { start: Instant::now(), done: 0, total: total as u64 }
    }

    pub fn advance(&mut self) {
        self.done += 1;
        if self.start.elapsed() >= QUIET_START / 2 && !PROGRESS.is_hidden() {
            const WIDTH: usize = 30;
            let bar = "#".repeat((self.done * WIDTH as u64 / self.total.max(1)) as usize);
            PROGRESS.set_message(format!("[{bar:-<WIDTH$}] {} of {} files", self.done, self.total));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if !PROGRESS.message().is_empty() {
            PROGRESS.finish_and_clear();
            PROGRESS.set_message("");
            PROGRESS.reset();
        }
    }
}

pub fn clear_progress() {
    PROGRESS.finish_and_clear();
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // Warnings that libraries log are shown only under -v. If one matters, the profiler reports
        // an error of its own as well.
        let is_ours =
            ["profiler::", "probes::"].iter().any(|ours| metadata.target().starts_with(ours));
        is_ours || (log::max_level() >= LevelFilter::Debug && metadata.level() <= Level::Warn)
    }

    fn log(&self, record: &Record) {
        let message = record.args().to_string();
        match record.level() {
            _ if !self.enabled(record.metadata()) => {}
            Level::Error => say(&format!("error: {message}")),
            Level::Warn if record.target().starts_with("profiler::") => {
                say(&format!("warning: {message}"))
            }
            Level::Info if record.target().starts_with("profiler::") => say(&message),
            _ => message.lines().for_each(|line| say(&format!("[{}] {line}", record.target()))),
        }
    }

    fn flush(&self) {}
}

pub fn install_logger(verbose: bool) {
    let _ = log::set_logger(&Logger);
    log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Info });
}
