//! Coordinates the parts of `watch`, and decides the order in which they act.
//!
//! The main loop sleeps until [`Watcher::next_step`] and then calls [`Watcher::step`], which does
//! whatever is due: closing or opening a tracing window, the once-a-second readings, an incident's
//! capture, following a server's restart, or ending a recording. All of it runs on one thread.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{
    budget::Budget,
    follow::Follower,
    health::Health,
    history::Writer,
    incidents::{Incident, Incidents},
    metrics::seconds,
    options::Options,
    overhead::Overhead,
    published::Published,
    readings::{FINAL_STACKS_TIMEOUT, Readings, STACKS_TIMEOUT},
    recent::{Findings, Recent},
    recordings::Recordings,
    schedule::Schedule,
};
use crate::{
    capture,
    machine::{self, priority},
    model::{Context, Profile, Target},
    recorder::{Plan, windows::Windows},
    words,
};

pub struct Watcher<'a> {
    plan: &'a Plan,
    published: &'a Published,
    windows: Windows,
    schedule: Schedule,
    overhead: Overhead<'a>,
    readings: Readings<'a>,
    incidents: Incidents<'a>,
    recordings: Recordings<'a>,
    recent: Recent,
    findings: Findings,
    health: Health<'a>,
    pub follower: Follower,
}

impl<'a> Watcher<'a> {
    /// Loads the probes and opens the first tracing window.
    pub fn start(
        plan: &'a Plan,
        options: &Options,
        history: &'a Writer,
        published: &'a Published,
    ) -> Result<Self> {
        let budget = Budget::new(options.budget, machine::host().cpus);
        let follower =
            Follower::new(&plan.capture.target, options.servers, options.besides_servers.as_ref());
        let mut windows = Windows::load(plan.capture.clone(), budget.stack_rate())?;
        machine::release_memory();
        published.state().metrics.describe(windows.context());
        let recordings = Recordings::start(windows.context(), plan.interval, history);
        let overhead = Overhead::new(budget, &windows, published);
        windows.open(false)?;
        let now = Instant::now();
        let this = Self {
            plan,
            published,
            windows,
            schedule: Schedule::new(now, &overhead.budget),
            overhead,
            readings: Readings::start(now, published),
            incidents: Incidents::new(options.cooldown, history, published),
            recordings,
            recent: Recent::default(),
            findings: Findings::new(),
            health: Health::new(history, published),
            follower,
        };
        this.publish_health();
        Ok(this)
    }

    pub fn context(&self) -> &Context {
        self.windows.context()
    }

    /// When [`Self::step`] should next be called.
    pub fn next_step(&self) -> Instant {
        self.schedule.next_step(self.recordings.open.end).min(self.readings.due_at())
    }

    /// Does whatever `watch` has due, such as opening or closing a tracing window. Returns a
    /// recording if one has ended.
    pub fn step(&mut self) -> Option<Profile> {
        let polled = self.windows.poll();
        let is_affordable =
            || self.overhead.is_full_capture_affordable(&self.windows, self.incidents.cooldown());
        if polled.is_err() || self.schedule.is_window_over(is_affordable) {
            self.close_window();
        }
        let is_reading_due = Instant::now() >= self.readings.due_at();
        if is_reading_due {
            self.run_each_second();
        }
        if !self.schedule.is_in_gap() {
            return None;
        }
        if is_reading_due && let Some(target) = self.follower.detect_restart() {
            return self.reload(target);
        }
        if Instant::now() >= self.recordings.open.end {
            return Some(self.end_recording());
        }
        if let Some(length) = self.schedule.due_window()
            && self.open_window(false)
        {
            self.schedule.begin_window(length);
        }
        None
    }

    /// Closes any open tracing window, and returns the last recording.
    pub fn finish(mut self) -> Profile {
        self.close_window();
        self.take_all_stacks();
        self.end_recording()
    }

    /// Starts a tracing window, and returns whether that worked. Either way a new gap in tracing is
    /// scheduled, which the caller replaces with the window on success.
    fn open_window(&mut self, is_full: bool) -> bool {
        self.overhead.charge_gap(&self.windows);
        let opened = self.windows.open(is_full);
        self.schedule.begin_gap(&self.overhead.budget);
        let is_open = opened.is_ok();
        if !is_open {
            self.health.note_window(opened);
        }
        is_open
    }

    /// Closes the tracing window or incident's capture in progress, if any, and begins a gap in tracing.
    fn close_window(&mut self) {
        if self.schedule.is_in_gap() {
            return;
        }
        let incident_reason = self.schedule.take_reason();
        self.health.note_window(self.windows.close());
        if incident_reason.is_some() {
            self.take_all_stacks();
        }
        let mut length_ns = 0;
        if let Some(mut window) = self.windows.result() {
            if let Some(reason) = &incident_reason {
                window.overhead_ns = self.overhead.uncharged_ns(&self.windows);
                self.incidents.save(&mut window, reason);
            }
            self.add_window(&window);
            length_ns = window.duration_ns;
        }
        if incident_reason.is_none() && length_ns > 0 {
            self.overhead.charge_window(&self.windows, length_ns);
        } else {
            self.overhead.charge_one_off(&self.windows);
        }
        self.schedule.begin_gap(&self.overhead.budget);
    }

    /// Adds a finished tracing window's results to the current recording, the diagnosis of recent
    /// problems and the Prometheus metrics.
    fn add_window(&mut self, window: &Profile) {
        self.recordings.open.add_window(window);
        self.findings.add_window(window);
        let metrics = &mut self.published.state().metrics;
        metrics.add_window(window);
        metrics.set_findings(&self.findings.verdicts());
    }

    fn take_stacks(&mut self, timeout: Duration) {
        let samples =
            self.readings.take_stacks(&mut self.windows, &mut self.recordings.open, timeout);
        self.recent.add(&samples);
        self.published.state().metrics.add_samples(&self.recent);
    }

    /// Takes the stacks up to this moment, after any that were late for an earlier call.
    fn take_all_stacks(&mut self) {
        let had_late = self.windows.has_late_stacks();
        self.take_stacks(FINAL_STACKS_TIMEOUT);
        if had_late && !self.windows.has_late_stacks() {
            self.take_stacks(FINAL_STACKS_TIMEOUT);
        }
    }

    fn publish_health(&self) {
        self.health.publish(self.overhead.budget.share, self.follower.is_target_up());
    }

    fn run_each_second(&mut self) {
        let (increase, elapsed) = self.readings.read_load(&mut self.recordings.open);
        self.overhead.budget.note_work(elapsed.as_secs_f64(), seconds(increase.busy_ns()));
        self.windows.limit_sampling(self.overhead.budget.for_sampling());
        self.take_stacks(STACKS_TIMEOUT);
        self.publish_health();
        let is_capturing = self.schedule.is_in_full_capture();
        if let Some(incident) =
            self.incidents.observe(&increase, elapsed, &self.recent, is_capturing)
        {
            self.recordings.open.profile.mark(incident.mark.clone());
            if incident.needs_capture {
                self.begin_full_capture(incident);
            }
        }
        self.recordings.save_part(self.windows.context());
        if self.findings.update(&self.recent, self.windows.context()) {
            self.published.state().metrics.set_findings(&self.findings.verdicts());
        }
        if self.schedule.is_in_gap() {
            self.overhead.charge_gap(&self.windows);
            self.schedule.shorten_gap(&self.overhead.budget);
            self.follower.detect_end(|| self.windows.has_members().is_ok_and(|has| !has));
        }
    }

    fn begin_full_capture(&mut self, incident: Incident) {
        self.close_window();
        if self.open_window(true) {
            let since = self.incidents.begin_capture(incident.mark, &self.recent);
            self.schedule.begin_full_capture(since, incident.symptoms);
        }
    }

    fn end_recording(&mut self) -> Profile {
        if self.recordings.take_due_refresh() {
            self.windows.refresh();
            self.published.state().metrics.describe(self.windows.context());
            machine::release_memory();
            self.overhead.warn_if_exhausted();
        }
        self.overhead.charge_gap(&self.windows);
        self.recordings.rotate(self.windows.context(), self.overhead.take_unrecorded_ns())
    }

    /// Loads the probes again for a traced server or cgroup that has started or restarted. On success this
    /// ends the open recording and returns it, since the next one has other targets and settings.
    fn reload(&mut self, target: Target) -> Option<Profile> {
        self.overhead.charge_gap(&self.windows);
        priority::raise();
        let options = capture::Options { target, ..self.plan.capture.clone() }.with_enricher();
        let loaded = Windows::load(options, self.overhead.budget.stack_rate());
        priority::lower();
        self.overhead.charge_one_off(&self.windows);
        let windows = loaded
            .inspect_err(|error| {
                log::warn!(
                    "cannot trace the target that has started, and will try again: {error:#}"
                )
            })
            .ok()?;
        self.take_stacks(STACKS_TIMEOUT);
        let recording = self.end_recording();
        self.windows = windows;
        self.overhead.switch_probes(&self.windows);
        let change = self.follower.note_reload(self.windows.target());
        self.recordings.open.profile.context = self.windows.context().clone();
        self.published.state().metrics.describe(self.windows.context());
        machine::release_memory();
        log::info!("Following {change}: now tracing {}", words::target(&self.context().target));
        self.schedule.end_gap();
        Some(recording)
    }
}
