//! Runs a capture from its start to its end, and yields a [`Profile`] for each reporting interval.
//!
//! The recorder combines the probes with the samplers of stacks and threads, the kernel's own counters and the command that the
//! user launched. [`record`] runs one continuous capture, and [`windows`] runs the short ones of `profiler watch`.

mod command;
mod sampler;
mod setup;
mod signals;
pub mod windows;

use std::{
    mem,
    ops::ControlFlow,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

pub use self::{
    command::{Launch, Running},
    signals::Signals,
};
use self::{sampler::Sampler, setup::Setup};
use crate::{
    capture::{self, Capture},
    machine::{counters::Counters, priority},
    model::{Context, Profile},
    sampling::ThreadSampler,
};

/// How often to see whether the probes' in-kernel table is filling up, and whether the targets still run.
const POLL_PERIOD: Duration = Duration::from_millis(50);
/// The same for a capture that only samples threads, which has no table. Each wake-up costs CPU time.
const SAMPLING_POLL_PERIOD: Duration = Duration::from_millis(250);
/// How often to empty the probes' in-kernel table when it is not filling up.
const DRAIN_PERIOD: Duration = Duration::from_secs(1);
/// How often to look through all threads for surviving targets, when nothing cheaper can tell.
const SCAN_PERIOD: Duration = Duration::from_millis(500);

/// What to capture, for how long, and in which intervals to report it.
pub struct Plan {
    pub capture: capture::Options,
    pub duration: Option<Duration>,
    pub interval: Option<Duration>,
    pub command: Option<Launch>,
}

/// Receives a capture's progress and the profile of each reporting interval while the capture runs.
pub trait Observer {
    /// Called once, when every probe is attached and counting.
    fn started(&mut self, context: &Context);
    fn progressed(&mut self, elapsed: Duration, operations: u64);
    /// Whether nobody is left to read the results, which ends the capture. This is cheap.
    fn has_left(&self) -> bool;
    /// Whether the observer cannot take another profile yet. The current reporting interval is extended
    /// until it can.
    fn is_busy(&self) -> bool;
    /// Takes the profile of each reporting interval but the last, and may end the capture by returning
    /// `Break`.
    fn interval_ended(&mut self, profile: Profile) -> ControlFlow<()>;
}

/// The results that remain when a capture ends.
pub struct Ending {
    /// The profile of the last reporting interval, or of the whole capture if there were no intervals.
    pub profile: Profile,
    /// The exit status of a command that ended by itself, or else zero.
    pub status: u8,
    /// A command that outlived the capture, and has been sent SIGTERM.
    pub terminated: Option<Running>,
}

/// Runs a capture until its duration is over, its command or its targets have exited, its reader has left,
/// or a signal arrives.
pub async fn record(
    plan: &Plan,
    signals: &mut Signals,
    observer: &mut impl Observer,
) -> Result<Ending> {
    let Setup { mut capture, context, sampler, threads, mut counters } = Setup::new(&plan.capture)?;
    let lifetime = Lifetime::new(plan, &mut capture)?;
    counters.restart();
    capture.open();
    threads.iter().for_each(|threads| threads.open(plan.interval));
    let (start, profile) = (Instant::now(), Profile::new(SystemTime::now(), context));
    observer.started(&plan.capture.release(profile.clone()).context);
    priority::lower();
    let command = plan.command.as_ref().map(Launch::start).transpose()?;

    let mut recorder = Recorder {
        plan,
        capture,
        profile,
        command,
        signals,
        counters,
        sampler,
        threads,
        lifetime,
        start,
    };
    let status = recorder.run(observer).await;
    let Recorder {
        mut capture, mut profile, command, mut counters, sampler, threads, signals, ..
    } = recorder;
    counters.add_changes(&mut profile);
    let closed = capture.close(&mut profile);
    threads.into_iter().for_each(|mut threads| threads.finish(&mut profile));
    drop(capture);
    // Stack samples are finished before the launched command is terminated, because some are read from
    // its memory.
    if let Some(mut sampler) = sampler {
        sampler.complete(&mut profile, signals).await;
    }
    let terminated = command.filter(|_| !matches!(status, Ok(Some(_)))).inspect(Running::terminate);
    let status = status?.unwrap_or(0);
    closed?;
    Ok(Ending { profile: plan.capture.release(profile), status, terminated })
}

struct Recorder<'a> {
    plan: &'a Plan,
    capture: Capture,
    profile: Profile,
    command: Option<Running>,
    signals: &'a mut Signals,
    counters: Counters,
    sampler: Option<Sampler>,
    threads: Option<ThreadSampler>,
    lifetime: Lifetime,
    start: Instant,
}

impl Recorder<'_> {
    /// Returns at the end of the capture, with the command's status if that is what ended it.
    async fn run(&mut self, observer: &mut impl Observer) -> Result<Option<u8>> {
        let deadline = self.plan.duration.map(|duration| self.start + duration);
        let mut interval_end = self.plan.interval.map(|interval| self.start + interval);
        let mut drained = self.start;
        let poll_period =
            if self.plan.capture.only_samples() { SAMPLING_POLL_PERIOD } else { POLL_PERIOD };
        loop {
            let (next_interval, poll) =
                if observer.is_busy() { (None, POLL_PERIOD) } else { (interval_end, poll_period) };
            let wake = [deadline, next_interval]
                .into_iter()
                .flatten()
                .fold(Instant::now() + poll, Instant::min);
            tokio::select! {
                // Signals are checked first. Ctrl-C also kills the command, which must not count as its failure.
                biased;
                () = self.signals.next() => return Ok(None),
                status = Running::end_of(&mut self.command) => return status.map(Some),
                () = sleep_until(wake) => {}
            }
            let now = Instant::now();
            if deadline.is_some_and(|deadline| now >= deadline)
                || observer.has_left()
                || self.lifetime.is_over(&mut self.capture)?
            {
                return Ok(None);
            }
            if let (Some(end), Some(interval)) = (&mut interval_end, self.plan.interval)
                && now >= *end
                && !observer.is_busy()
            {
                self.counters.add_changes(&mut self.profile);
                self.capture.end_interval(&mut self.profile)?;
                self.threads.iter_mut().for_each(|threads| threads.end_interval(&mut self.profile));
                let is_signalled = match &mut self.sampler {
                    Some(sampler) => sampler.complete(&mut self.profile, self.signals).await,
                    None => false,
                };
                drained = now;
                // After a delay, skip to the next scheduled boundary rather than catch up with short intervals.
                while *end <= Instant::now() {
                    *end += interval;
                }
                let next = Profile::new(self.profile.ended_at(), self.profile.context.clone());
                let ended = self.plan.capture.release(mem::replace(&mut self.profile, next));
                if observer.interval_ended(ended).is_break() || is_signalled {
                    return Ok(None);
                }
            } else if self.capture.is_filling_up()
                || (now - drained >= DRAIN_PERIOD && !is_soon(interval_end) && !is_soon(deadline))
            {
                self.capture.drain(&mut self.profile)?;
                self.profile.make_room();
                drained = now;
            }
            self.capture.poll(&mut self.profile);
            // A command that the profiler started is left to finish.
            if self.capture.has_detached_functions() && self.command.is_none() {
                return Ok(None);
            }
            observer.progressed(now - self.start, self.capture.operations);
        }
    }
}

/// Whether the end of a reporting interval or of the capture is near. Emptying the probes' table waits
/// for the kernel, and would delay it.
fn is_soon(edge: Option<Instant>) -> bool {
    let now = Instant::now();
    edge.is_some_and(|edge| (now..now + 2 * POLL_PERIOD).contains(&edge))
}

/// Detects when all target processes have exited, which ends the capture.
struct Lifetime {
    /// When to scan for live targets next, or `None` if the capture does not end with its targets.
    next_scan: Option<Instant>,
}

impl Lifetime {
    fn new(plan: &Plan, capture: &mut Capture) -> Result<Self> {
        let target = &plan.capture.target;
        let has_patterns = !target.names.is_empty() || !target.cgroups.is_empty();
        let has_no_match_yet = has_patterns && !capture.survivors()?.of_patterns;
        if has_no_match_yet && plan.command.is_none() {
            log::warn!("no process has that name or cgroup yet; any that comes will be traced");
        }
        // Another process can take a target name or join a target cgroup at any time, so a capture with
        // `-d` runs to its end.
        let is_open_ended = has_no_match_yet || (has_patterns && plan.duration.is_some());
        let can_end = !target.is_whole_machine() && plan.command.is_none() && !is_open_ended;
        Ok(Self { next_scan: can_end.then(Instant::now) })
    }

    fn is_over(&mut self, capture: &mut Capture) -> Result<bool> {
        if self.next_scan.is_none_or(|next| Instant::now() < next) || capture.has_live_root() {
            return Ok(false);
        }
        self.next_scan = Some(Instant::now() + SCAN_PERIOD);
        let survivors = capture.survivors()?;
        Ok(!survivors.of_pids && !survivors.of_patterns)
    }
}
