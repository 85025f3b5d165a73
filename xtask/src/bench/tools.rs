//! Starts, measures and stops the tracers that the benchmark compares: the profiler in four modes,
//! libbpf-tools, bpftrace, perf and strace.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::Signal,
    time::{clock_getcpuclockid, clock_gettime},
    unistd::Pid,
};
use profiler_tests::process::Owned;

/// The kind of event that a tracer is asked to time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Syscall,
    Fault,
    Switch,
    Softirq,
    /// Requests to the loop device with this number.
    DiskRequest(u32),
    /// Context switches, which the profiler watches for sleeps in syncs and writes.
    SyncWait,
    LockWait,
    TcpSegment,
}

impl Job {
    /// A bpftrace script that times this kind of event in the same way as the profiler does. Its argument
    /// is the PID to trace.
    fn script(self) -> &'static str {
        match self {
            Self::Syscall => "
                tracepoint:raw_syscalls:sys_enter /pid == $1/ { @start[tid] = nsecs; }
                tracepoint:raw_syscalls:sys_exit /@start[tid]/ {
                    @ns[pid, args->id] = hist(nsecs - @start[tid]); delete(@start[tid]);
                }",
            Self::Fault => "
                software:page-faults:1 /pid == $1/ { @start[tid] = nsecs; }
                software:minor-faults:1, software:major-faults:1 /@start[tid]/ {
                    @ns[pid] = hist(nsecs - @start[tid]); delete(@start[tid]);
                }",
            Self::Switch | Self::SyncWait => "
                tracepoint:sched:sched_wakeup /pid == $1/ { @start[args->pid] = nsecs; }
                tracepoint:sched:sched_switch {
                    if (pid == $1 && args->prev_state == 0) { @start[tid] = nsecs; }
                    $start = @start[args->next_pid];
                    if ($start) { @ns[args->next_pid] = hist(nsecs - $start); delete(@start[args->next_pid]); }
                }",
            Self::Softirq => "
                tracepoint:irq:softirq_entry /$1/ { @start[cpu] = nsecs; }
                tracepoint:irq:softirq_exit /@start[cpu]/ { @ns[cpu, args->vec] = hist(nsecs - @start[cpu]); }",
            // The argument of this script is the device's number. Like bcc's `biolatency`, it leaves the queue out.
            Self::DiskRequest(_) => "
                tracepoint:block:block_rq_issue /args->dev == $1/ { @start[args->dev, args->sector] = nsecs; }
                tracepoint:block:block_rq_complete /@start[args->dev, args->sector]/ {
                    @ns[args->dev] = hist(nsecs - @start[args->dev, args->sector]); delete(@start[args->dev, args->sector]);
                }",
            Self::LockWait => "
                tracepoint:lock:contention_begin /pid == $1 && !@start[tid]/ { @start[tid] = nsecs; @caller[tid] = kstack(5); }
                tracepoint:lock:contention_end /@start[tid]/ {
                    @ns[pid, @caller[tid]] = hist(nsecs - @start[tid]); delete(@start[tid]); delete(@caller[tid]);
                }",
            Self::TcpSegment => "tracepoint:tcp:tcp_probe /pid == $1/ { @ns[pid, args->dport] = hist(args->srtt); }",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    /// The profiler with only the collector for the kind of event that is being timed.
    Profiler,
    /// `profiler time`: the profiler with every collector on.
    Ledger,
    /// `profiler flame --mode wall`, counting exactly: every collector, and stacks both on and off the CPU.
    Flame,
    /// `profiler waits`: the thread sampler alone.
    Waits,
    Syscount,
    Runqlat,
    Softirqs,
    Biolatency,
    Bpftrace,
    Perf,
    Strace,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Profiler => "profiler",
            Self::Ledger => "profiler time",
            Self::Flame => "profiler flame --mode wall",
            Self::Waits => "profiler waits",
            Self::Syscount => "syscount -L",
            Self::Runqlat => "runqlat",
            Self::Softirqs => "softirqs -d",
            Self::Biolatency => "biolatency -Q",
            Self::Bpftrace => "bpftrace",
            Self::Perf => "perf trace -s",
            Self::Strace => "strace -c",
        }
    }

    fn is_ours(self) -> bool {
        matches!(self, Self::Profiler | Self::Ledger | Self::Flame | Self::Waits)
    }

    /// Returns the tracing tool's command, and a string that its output contains only if it has seen the
    /// workload's events.
    fn command(self, job: Job, profiler: &Path, pid: &str) -> (Command, &'static str) {
        const LOOP_MAJOR: u32 = 7;
        let minor = if let Job::DiskRequest(minor) = job { minor } else { 0 };
        let (disk, disk_number) = (format!("loop{minor}"), (LOOP_MAJOR << 20 | minor).to_string());
        let (arguments, evidence): (&[&str], _) = match (self, job) {
            (Self::Profiler, Job::Syscall) => (&["syscalls", "-p", pid], "getppid"),
            (Self::Profiler, Job::Fault) => (&["faults", "-p", pid], "minor"),
            // Given a target, `profiler softirqs` traces that target's context switches and none of
            // its syscalls.
            (Self::Profiler, Job::Switch) => (&["softirqs", "-p", pid], "workload"),
            (Self::Profiler, Job::Softirq) => (&["softirqs"], "NET_RX"),
            (Self::Profiler, Job::DiskRequest(_)) => (&["disk", "-p", pid], " read "),
            (Self::Profiler, Job::SyncWait) => (&["disk", "-p", pid], "disk request"),
            (Self::Profiler, Job::LockWait) => (&["locks", "-p", pid], "n_tty_read"),
            (Self::Profiler, Job::TcpSegment) => (&["net", "-p", pid], "127.0.0.1"),
            (Self::Ledger, _) => (&["time", "-p", pid], "thread time"),
            (Self::Flame, _) => {
                // With only an SVG to write, `flame` would trace in windows, and the fastest batch would be untraced.
                (
                    &["flame", "--mode=wall", "-o", "out.svg", "-o", "out.folded", "-p", pid],
                    "complete stacks",
                )
            }
            (Self::Waits, _) => (&["waits", "--json", "-p", pid], "sampled"),
            (Self::Syscount, _) => (&["syscount", "-L", "-p", pid], "getppid"),
            (Self::Runqlat, _) => (&["runqlat", "-p", pid], "*"),
            (Self::Softirqs, _) => (&["softirqs", "-d"], "net_rx"),
            (Self::Biolatency, _) => (&["biolatency", "-Q", "-d", &disk], "*"),
            (Self::Bpftrace, Job::DiskRequest(_)) => {
                (&["bpftrace", "-e", job.script(), &disk_number], "@ns[")
            }
            (Self::Bpftrace, Job::Syscall) => (&["bpftrace", "-e", job.script(), pid], ", 110]"),
            (Self::Bpftrace, _) => (&["bpftrace", "-e", job.script(), pid], "@ns["),
            (Self::Perf, _) => (&["perf", "trace", "-s", "-p", pid], "getppid"),
            (Self::Strace, _) => (&["strace", "-c", "-f", "-p", pid], "getppid"),
        };
        let mut command =
            Command::new(if self.is_ours() { profiler } else { Path::new(arguments[0]) });
        command.args(&arguments[usize::from(!self.is_ours())..]);
        (command, evidence)
    }

    /// Starts the tracing tool, and returns once it is tracing.
    pub fn start(self, job: Job, profiler: &Path, pid: &str) -> Result<Running> {
        let (command, evidence) = self.command(job, profiler, pid);
        let running = self.launch(command, evidence)?;
        thread::sleep(self.settling());
        Ok(running)
    }

    /// The time from a tool's first sign of tracing until it is sure to be tracing. The other tracers
    /// give no exact sign that their last probe is attached, so they get longer.
    pub fn settling(self) -> Duration {
        Duration::from_millis(if self.is_ours() { 100 } else { 700 })
    }

    /// Runs any command in a folder of its own, and returns at the sign by which this tool shows that it
    /// has begun to trace.
    pub fn launch(self, mut command: Command, evidence: &'static str) -> Result<Running> {
        let log = tempfile::NamedTempFile::new()?;
        let folder = tempfile::tempdir()?;
        command
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(log.as_file().try_clone()?)
            .stderr(log.as_file().try_clone()?);
        let start = Instant::now();
        let mut running = Running {
            tool: self,
            evidence,
            process: Owned::spawn(&mut command)?,
            log,
            _folder: folder,
            start_up: Duration::ZERO,
        };
        while !running.is_ready()? {
            let is_alive =
                running.process.try_wait()?.is_none() && start.elapsed() < Duration::from_secs(30);
            ensure!(is_alive, "{command:?} did not start: {}", running.output()?);
            thread::sleep(Duration::from_millis(2));
        }
        running.start_up = start.elapsed();
        Ok(running)
    }
}

/// A tracer that is running.
pub struct Running {
    tool: Tool,
    evidence: &'static str,
    process: Owned,
    log: tempfile::NamedTempFile,
    _folder: tempfile::TempDir,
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
            tool if tool.is_ours() => self
                .output()?
                .lines()
                .any(|it| it.starts_with("Tracing") || it.starts_with("Sampling")),
            Tool::Strace => self.output()?.contains("attached"),
            _ => descriptors().any(|fd| {
                fs::read_link(fd.path()).is_ok_and(|to| {
                    to.ends_with("anon_inode:[perf_event]") || to.ends_with("anon_inode:bpf_link")
                })
            }),
        })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn peak_resident_bytes(&self) -> Result<u64> {
        status_bytes(self.process.id(), "VmHWM:")
    }

    pub fn map_bytes(&self) -> Result<u64> {
        map_bytes(self.process.id())
    }

    pub fn interrupt(&mut self) -> Result<()> {
        self.process.signal(Signal::SIGINT)
    }

    /// Stops the tracing tool, and returns all that it printed.
    pub fn finish(mut self) -> Result<String> {
        self.interrupt()?;
        self.process.wait()?;
        self.output()
    }

    /// Stops the tracing tool, and returns whether it reported the workload's events.
    pub fn stop(self) -> Result<bool> {
        let (evidence, output) = (self.evidence, self.finish()?);
        let lost = output.lines().find(|line| line.starts_with("Lost:"));
        ensure!(lost.is_none(), "the profiler lost events: {output}");
        Ok(output.contains(evidence))
    }
}

/// Returns the CPU seconds that all the threads of a process have used, not counting its children.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    Ok(Duration::from(clock_gettime(clock_getcpuclockid(Pid::from_raw(pid as i32))?)?)
        .as_secs_f64())
}

/// Reads one of the sizes in `/proc/PID/status`, in bytes.
pub fn status_bytes(pid: u32, name: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    Ok(field(&status, name).with_context(|| format!("no {name}"))? * 1024)
}

/// Returns the bytes of memory that the kernel reports for the BPF maps that a process has open.
pub fn map_bytes(pid: u32) -> Result<u64> {
    let mut maps = std::collections::BTreeMap::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        let info = fs::read_to_string(entry?.path()).unwrap_or_default();
        maps.extend(field(&info, "map_id:").zip(field(&info, "memlock:")));
    }
    Ok(maps.values().sum())
}

/// Reads the first word after `name` in a file of `/proc` that has one name on each line.
pub fn text_field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next())
}

pub fn field(text: &str, name: &str) -> Option<u64> {
    text_field(text, name)?.parse().ok()
}
