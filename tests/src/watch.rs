//! Runs the `profiler watch` daemon for tests and the benchmark, and reads its log and its HTTP
//! routes. Each daemon gets a history folder and a port of its own, so several can run at once.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::process::Owned;

/// The environment variable that names the folder of Prometheus's programs.
pub const PROMETHEUS: &str = "PROFILER_PROMETHEUS";
/// How long to wait for an HTTP response, a line in the `watch` daemon's log or a value in its metrics.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Sends a raw HTTP request to a server that the calling test has started. Returns the response's
/// status code and body.
pub fn exchange(address: &str, request: &[u8]) -> Result<(u16, Vec<u8>)> {
    let (mut stream, mut response) = (TcpStream::connect(address)?, Vec::new());
    stream.set_read_timeout(Some(TIMEOUT))?;
    // I/O errors are ignored here: a server that refuses a request may not read all of it, and then
    // resets the connection after it has responded.
    let _ = stream.write_all(request).and_then(|()| stream.read_to_end(&mut response));
    let end = response.windows(4).position(|bytes| bytes == b"\r\n\r\n").context("no response")?;
    Ok((str::from_utf8(&response[9..12])?.parse()?, response.split_off(end + 4)))
}

pub fn get(address: &str, path: &str) -> Result<(u16, String)> {
    let (status, body) = exchange(address, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    Ok((status, String::from_utf8_lossy(&body).into_owned()))
}

/// The text of one scrape of `/metrics`.
pub struct Metrics(pub String);

impl Metrics {
    /// The text line of each of the profiler's Prometheus series, without the `profiler_` prefix.
    pub fn series(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(|line| line.strip_prefix("profiler_"))
    }

    /// Sums the Prometheus series that are called `name` and whose labels contain every string in
    /// `pieces`.
    pub fn sum(&self, name: &str, pieces: &[&str]) -> f64 {
        let fits = |line: &&str| {
            line.split(['{', ' ']).next() == Some(name)
                && pieces.iter().all(|piece| line.contains(piece))
        };
        self.series()
            .filter(fits)
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum()
    }
}

/// A running `profiler watch`.
pub struct Watch {
    pub process: Owned,
    pub address: String,
    folder: TempDir,
}

impl Watch {
    /// Appends `watch` and its options to a command whose last word is the profiler's path, runs
    /// it, and returns once the daemon is tracing.
    pub fn start(command: &mut Command, options: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        command
            .args(["watch", "--listen=0", "--dir"])
            .arg(folder.path().join("history"))
            .args(options.split_whitespace());
        let log = fs::File::create(folder.path().join("log"))?;
        let process = Owned::spawn(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log))?;
        let mut this = Self { process, address: String::new(), folder };
        let log = this.wait_for("Tracing")?;
        let address = log.split_once("http://").and_then(|(_, rest)| rest.split('/').next());
        this.address = address.context("no address")?.to_owned();
        Ok(this)
    }

    pub fn history(&self) -> PathBuf {
        self.folder.path().join("history")
    }

    /// Waits until the `watch` daemon's log contains `text`, and returns the whole log.
    pub fn wait_for(&mut self, text: &str) -> Result<String> {
        let start = Instant::now();
        loop {
            let is_alive = self.process.try_wait()?.is_none();
            let log = fs::read_to_string(self.folder.path().join("log"))?;
            if log.contains(text) {
                return Ok(log);
            }
            ensure!(is_alive && start.elapsed() < TIMEOUT, "`{text}` is not in the log: {log}");
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn metrics(&self) -> Result<Metrics> {
        let (status, text) = get(&self.address, "/metrics")?;
        ensure!(status == 200, "{status}: {text}");
        Ok(Metrics(text))
    }

    /// Scrapes `/metrics` until a scrape satisfies `passes`, and returns that scrape.
    pub fn scrape_until(&self, passes: impl Fn(&Metrics) -> bool) -> Result<Metrics> {
        let start = Instant::now();
        loop {
            match self.metrics()? {
                metrics if passes(&metrics) => return Ok(metrics),
                last => {
                    ensure!(start.elapsed() < TIMEOUT, "the metrics stayed like this: {}", last.0)
                }
            }
            thread::sleep(Duration::from_millis(250));
        }
    }

    /// Waits until `count` more of `watch`'s tracing windows have ended, and returns the metrics at that
    /// point.
    pub fn after_windows(&self, count: f64) -> Result<Metrics> {
        let wanted = self.metrics()?.sum("windows_total", &[]) + count;
        self.scrape_until(|metrics| metrics.sum("windows_total", &[]) >= wanted)
    }

    /// Counts the tracepoints that the `watch` daemon has attached. The count rises during a tracing
    /// window.
    pub fn tracepoints(&self) -> usize {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", self.process.id()));
        let infos = descriptors.into_iter().flatten().flatten();
        infos
            .filter_map(|info| fs::read_to_string(info.path()).ok())
            .filter(|info| {
                info.contains("link_type:\ttracing") || info.contains("link_type:\traw_tracepoint")
            })
            .count()
    }

    pub fn stop(&mut self) -> Result<()> {
        self.process.signal(Signal::SIGTERM)?;
        let status = self.process.wait()?;
        ensure!(status.success(), "{status}: {}", self.wait_for("")?);
        Ok(())
    }
}
