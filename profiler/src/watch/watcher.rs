//! Does each thing when it is due: windows, the reading of each second, full captures and recordings.

use std::{
    mem,
    path::Path,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;

use super::{
    DEFAULT_PERIOD, Options, Published,
    budget::Budget,
    cost::{Account, Cost},
    follow::Follower,
    history::{Kind, Writer},
    metrics::{families::*, seconds},
    period::Period,
    recent::Recent,
    trigger::Trigger,
};
use crate::{
    capture,
    machine::{self, load::Load},
    model::{Context, Gaps, Profile, Stacks, Target},
    recorder::{Plan, windows::Windows},
    render::{findings, text},
    report::findings::Diagnosis,
};

const BEAT: Duration = Duration::from_secs(1);
/// How often an open window is looked at.
const TICK: Duration = Duration::from_millis(150);
/// A full capture lasts this long, or between these if it is dear.
const CAPTURE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
/// How long to wait for the names of stacks: each second, and when they are the last of something.
const PATIENCE: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(3)];
const REFRESH: Duration = Duration::from_secs(30);

enum Phase {
    /// With the length of the next window.
    Gap {
        until: Instant,
        next: Duration,
    },
    Window {
        until: Instant,
    },
    Capture {
        since: Instant,
        reason: String,
    },
}

pub struct Watcher<'a> {
    plan: &'a Plan,
    options: &'a Options,
    history: &'a Writer,
    published: Arc<Published>,
    windows: Windows,
    phase: Phase,
    period: Period,
    budget: Budget,
    account: Account,
    recent: Recent,
    trigger: Trigger,
    pub follower: Follower,
    /// The counters, and when they were read.
    load: (Load, Instant),
    /// When stacks were last taken, settings last read, and a full capture last begun.
    sliced_at: Instant,
    refreshed_at: Instant,
    captured_at: Option<Instant>,
    /// Why the last window failed, if it did.
    failure: Option<String>,
    has_warned_of_budget: bool,
    /// Whether the targets are gone for good.
    pub is_over: bool,
}

fn total_cost(windows: &Windows) -> Cost {
    Cost { probes_ns: windows.probes_ns(), own_ns: capture::own_cpu_ns() }
}

impl<'a> Watcher<'a> {
    /// Returns with the first window open.
    pub fn start(
        plan: &'a Plan,
        options: &'a Options,
        history: &'a Writer,
        published: Arc<Published>,
    ) -> Result<Self> {
        let budget = Budget::new(options.budget, machine::host().cpus);
        let follower = Follower::new(&plan.capture.target, options.postmaster);
        let mut windows = Windows::load(plan.capture.clone(), budget.stack_rate())?;
        machine::release_memory();
        published.state().metrics.describe(windows.context());
        let (period, account) = (
            Period::begin(windows.context(), plan.interval.unwrap_or(DEFAULT_PERIOD)),
            Account::new(total_cost(&windows)),
        );
        windows.open(false)?;
        let now = Instant::now();
        let this = Self {
            phase: Phase::Window { until: now + budget.plan(0.0).1 },
            plan,
            options,
            history,
            published,
            windows,
            period,
            budget,
            account,
            follower,
            recent: Recent::default(),
            trigger: Trigger::default(),
            load: (Load::read(Path::new("/proc")), now),
            sliced_at: now,
            refreshed_at: now,
            captured_at: None,
            failure: None,
            has_warned_of_budget: false,
            is_over: false,
        };
        this.publish_health();
        Ok(this)
    }

    pub fn context(&self) -> &Context {
        self.windows.context()
    }

    pub fn next_step(&self) -> Instant {
        let due = match self.phase {
            Phase::Gap { until, .. } => until.min(self.period.end),
            Phase::Window { until } => until.min(Instant::now() + TICK),
            Phase::Capture { .. } => Instant::now() + TICK,
        };
        due.min(self.load.1 + BEAT)
    }

    /// Returns a recording, if one has ended.
    pub fn step(&mut self) -> Option<Profile> {
        let tended = self.windows.tend();
        if tended.is_err() || self.is_window_over() {
            self.close_window();
        }
        let is_beat = self.load.1.elapsed() >= BEAT;
        if is_beat {
            self.beat();
        }
        let Phase::Gap { until, next } = self.phase else { return None };
        if is_beat && let Some(target) = self.follower.look() {
            return self.reload(target);
        }
        if Instant::now() >= self.period.end {
            return Some(self.end_period());
        }
        if Instant::now() >= until && self.open_window(false) {
            self.phase = Phase::Window { until: Instant::now() + next };
        }
        None
    }

    /// Returns the last recording.
    pub fn finish(mut self) -> Profile {
        self.close_window();
        self.take_stacks(PATIENCE[1]);
        self.end_period()
    }

    fn is_window_over(&self) -> bool {
        match &self.phase {
            Phase::Gap { .. } => false,
            Phase::Window { until } => Instant::now() >= *until,
            Phase::Capture { since, .. } => {
                let spent = seconds(self.account.peek(total_cost(&self.windows)).total_ns());
                since.elapsed()
                    >= CAPTURE[usize::from(
                        spent < self.budget.for_capture(self.options.cooldown.unwrap_or_default()),
                    )]
            }
        }
    }

    fn take_cost(&mut self) -> (f64, Cost) {
        let registry = &mut self.published.state().metrics.registry;
        self.account.take(total_cost(&self.windows), self.windows.context().host.cpus, registry)
    }

    fn settle_gap(&mut self) {
        let (elapsed, cost) = self.take_cost();
        self.budget.note_gap(elapsed, seconds(cost.total_ns()));
    }

    fn plan_gap(&mut self) {
        let (gap, next) = self.budget.plan(fastrand::f64());
        // Only failures can leave the budget with no window to go by.
        self.phase = Phase::Gap {
            until: Instant::now() + if gap.is_zero() { 10 * BEAT } else { gap },
            next,
        };
    }

    /// A failure costs one window, and is logged once.
    fn tolerate(&mut self, result: Result<()>) -> bool {
        let failure = result.err().map(|error| format!("cannot capture a window: {error:#}"));
        failure
            .iter()
            .filter(|_| failure != self.failure)
            .for_each(|failure| log::warn!("{failure}"));
        self.failure = failure;
        self.failure.is_none()
    }

    fn open_window(&mut self, is_full: bool) -> bool {
        self.settle_gap();
        let opened = self.windows.open(is_full);
        self.plan_gap();
        opened.is_ok() || self.tolerate(opened)
    }

    fn close_window(&mut self) {
        let reason = match &mut self.phase {
            Phase::Gap { .. } => return,
            Phase::Window { .. } => None,
            Phase::Capture { reason, .. } => Some(mem::take(reason)),
        };
        let closed = self.windows.close();
        self.tolerate(closed);
        if reason.is_some() {
            self.take_stacks(PATIENCE[1]);
        }
        let mut length = 0.0;
        if let Some(mut window) = self.windows.result() {
            reason.iter().for_each(|reason| self.keep_incident(&mut window, reason));
            self.period.add_window(&window);
            let (diagnosis, metrics) =
                (self.recent.diagnose(&window), &mut self.published.state().metrics);
            metrics.add_window(&window);
            metrics.set_findings(&diagnosis);
            length = seconds(window.duration_ns);
        }
        match self.take_cost() {
            (_, cost) if reason.is_none() && length > 0.0 => {
                self.budget.note_window(length, seconds(cost.probes_ns), seconds(cost.own_ns))
            }
            (elapsed, cost) => self.budget.charge(elapsed, seconds(cost.total_ns())),
        }
        self.plan_gap();
    }

    /// Saves a full capture and logs its findings. It is left without the stacks, which the period has already.
    fn keep_incident(&mut self, capture: &mut Profile, reason: &str) {
        capture.overhead_ns = self.account.peek(total_cost(&self.windows)).total_ns();
        capture.context.notes.push(format!("taken because {reason}"));
        let path = self.history.save(capture, Kind::Incident);
        log::info!(
            "Saved {} of full capture as {}",
            text::duration(capture.duration_ns),
            path.display()
        );
        findings::log_lines(&Diagnosis::new(capture)).iter().for_each(|line| log::info!("{line}"));
        let name = path.file_name().unwrap_or_default().display();
        capture.context.notes.pop();
        capture.context.notes.push(format!(
            "{reason}: {name} is a full capture of that, and weighs heavily among these windows"
        ));
        capture.stacks = Stacks::default();
        self.published.state().metrics.registry.add(INCIDENTS, Vec::new(), 1.0);
    }

    fn take_stacks(&mut self, patience: Duration) {
        let span = mem::replace(&mut self.sliced_at, Instant::now()).elapsed();
        let mut slice = self.windows.stacks(patience);
        self.period.profile.add_stacks(&slice);
        if self.published.slices.receiver_count() != 0 {
            slice.started_at = SystemTime::now() - span;
            slice.gaps = Some(Gaps { windows: 0, total_ns: span.as_nanos() as u64 });
            let _ = self.published.slices.send(Arc::new(slice));
        }
    }

    /// What the counters have gained, and in how long.
    fn read_load(&mut self) -> (Load, Duration) {
        let (before, then) =
            mem::replace(&mut self.load, (Load::read(Path::new("/proc")), Instant::now()));
        let gains = self.load.0.since(&before);
        self.period.add_load(&gains);
        self.published.state().metrics.add_load(&gains);
        (gains, self.load.1 - then)
    }

    fn beat(&mut self) {
        let (gains, elapsed) = self.read_load();
        self.budget.note_work(elapsed.as_secs_f64(), seconds(gains.busy_ns()));
        self.take_stacks(PATIENCE[0]);
        self.publish_health();
        let is_due = |cooldown| self.captured_at.is_none_or(|then| then.elapsed() >= cooldown);
        let jump = self.trigger.observe(&gains, elapsed.as_nanos() as u64);
        if let Some(reason) = jump.filter(|_| {
            self.options.cooldown.is_some_and(is_due)
                && !matches!(self.phase, Phase::Capture { .. })
        }) {
            self.close_window();
            log::info!("Capturing in full, because {reason}");
            if self.open_window(true) {
                self.phase =
                    Phase::Capture { since: *self.captured_at.insert(Instant::now()), reason };
            }
        }
        if self.recent.expire() {
            self.published.state().metrics.clear_findings();
        }
        if let Phase::Gap { until, .. } = self.phase {
            self.settle_gap();
            // Work that has come since the gap was planned earns a shorter one.
            if until > Instant::now() + 2 * self.budget.plan(1.0).0.max(10 * BEAT) {
                self.plan_gap();
            }
            self.is_over =
                self.follower.can_end() && self.windows.has_members().is_ok_and(|has| !has);
        }
    }

    fn publish_health(&self) {
        let (history, mut state) = (self.history.health(), self.published.state());
        let gauges = [
            (BUDGET, self.budget.share),
            (TARGET, self.follower.is_whole().into()),
            (HISTORY, history.bytes as f64),
            (WAITING, history.waiting as f64),
            (DROPPED, history.dropped as f64),
        ];
        gauges
            .into_iter()
            .for_each(|(family, value)| state.metrics.registry.set(family, Vec::new(), value));
        let backlog =
            (history.waiting > 3).then(|| "the history's disk does not answer".to_owned());
        (state.heard, state.trouble) =
            (Instant::now(), self.failure.clone().or(history.error).or(backlog));
    }

    fn end_period(&mut self) -> Profile {
        if self.refreshed_at.elapsed() >= REFRESH {
            self.refreshed_at = Instant::now();
            self.windows.refresh();
            self.published.state().metrics.describe(self.windows.context());
            machine::release_memory();
            if self.budget.is_exhausted() && !mem::replace(&mut self.has_warned_of_budget, true) {
                log::warn!(
                    "stacks, counters and requests alone take up the budget, so windows are rare; raise --budget or lower -F"
                );
            }
        }
        self.settle_gap();
        let next =
            Period::begin(self.windows.context(), self.plan.interval.unwrap_or(DEFAULT_PERIOD));
        let recording = mem::replace(&mut self.period, next)
            .finish(self.windows.context(), mem::take(&mut self.account.unrecorded_ns));
        self.history.save(&recording, Kind::Period);
        recording
    }

    /// Ends the recording, since the next has other targets and settings.
    fn reload(&mut self, target: Target) -> Option<Profile> {
        self.settle_gap();
        let options = capture::Options { target, ..self.plan.capture.clone() }.with_servers();
        let loaded = Windows::load(options, self.budget.stack_rate());
        let (elapsed, cost) = self.take_cost();
        self.budget.charge(elapsed, seconds(cost.total_ns()));
        let windows = loaded
            .inspect_err(|error| log::warn!("cannot follow a restart yet: {error:#}"))
            .ok()?;
        self.take_stacks(PATIENCE[0]);
        let recording = self.end_period();
        self.windows = windows;
        self.account.rebase(self.windows.probes_ns());
        self.follower.settle(&self.windows.context().target);
        self.period.profile.context = self.windows.context().clone();
        self.published.state().metrics.describe(self.windows.context());
        machine::release_memory();
        log::info!("Following a restart: now tracing {}", text::target(&self.context().target));
        if let Phase::Gap { until, .. } = &mut self.phase {
            *until = Instant::now();
        }
        Some(recording)
    }
}
