//! The schedule of `watch`'s tracing windows and the gaps between them: which one is in progress,
//! and when it ends.
//!
//! The tracing probes are attached during a window and detached during a gap. A full capture is a longer
//! window that an incident starts. [`Budget`] chooses the lengths, and the watcher acts on them.

use std::{
    mem,
    time::{Duration, Instant},
};

use super::budget::Budget;

/// How often the probes' in-kernel table of statistics is checked during a tracing window.
const POLL_INTERVAL: Duration = Duration::from_millis(150);
/// The length of the full capture that an incident triggers, if its overhead stays within its part
/// of the budget.
const LONGEST_FULL_CAPTURE: Duration = Duration::from_secs(5);
/// The least length of the full capture that an incident triggers, whatever its overhead.
const SHORTEST_FULL_CAPTURE: Duration = Duration::from_secs(1);
/// The pause between attempts to start a tracing window, for as long as none has succeeded.
const RETRY_GAP: Duration = Duration::from_secs(10);
/// A gap between tracing windows is never shortened once it has no more than this much time left.
const SHORT_GAP: Duration = Duration::from_secs(20);

enum Phase {
    Gap { until: Instant, next_window: Duration },
    Window { until: Instant },
    FullCapture { since: Instant, reason: String },
}

pub struct Schedule {
    phase: Phase,
}

impl Schedule {
    /// A schedule whose first tracing window opened at `now`.
    pub fn new(now: Instant, budget: &Budget) -> Self {
        Self { phase: Phase::Window { until: now + budget.plan(0.0).window } }
    }

    pub fn is_in_gap(&self) -> bool {
        matches!(self.phase, Phase::Gap { .. })
    }

    pub fn is_in_full_capture(&self) -> bool {
        matches!(self.phase, Phase::FullCapture { .. })
    }

    /// When `watch` must next act on its tracing schedule. A recording can end only between tracing windows.
    pub fn next_step(&self, recording_end: Instant) -> Instant {
        match self.phase {
            Phase::Gap { until, .. } => until.min(recording_end),
            Phase::Window { until } => until.min(Instant::now() + POLL_INTERVAL),
            Phase::FullCapture { .. } => Instant::now() + POLL_INTERVAL,
        }
    }

    /// The length of the next tracing window, if the gap before it has ended.
    pub fn due_window(&self) -> Option<Duration> {
        match self.phase {
            Phase::Gap { until, next_window } => (Instant::now() >= until).then_some(next_window),
            Phase::Window { .. } | Phase::FullCapture { .. } => None,
        }
    }

    /// Whether the current tracing window should end. `is_affordable` says whether an incident's
    /// capture is still within its overhead budget.
    pub fn is_window_over(&self, is_affordable: impl FnOnce() -> bool) -> bool {
        match self.phase {
            Phase::Gap { .. } => false,
            Phase::Window { until } => Instant::now() >= until,
            Phase::FullCapture { since, .. } => {
                let length =
                    if is_affordable() { LONGEST_FULL_CAPTURE } else { SHORTEST_FULL_CAPTURE };
                since.elapsed() >= length
            }
        }
    }

    pub fn begin_window(&mut self, length: Duration) {
        self.phase = Phase::Window { until: Instant::now() + length };
    }

    /// Starts the full capture for an incident. `reason` says in words what triggered it.
    pub fn begin_full_capture(&mut self, since: Instant, reason: String) {
        self.phase = Phase::FullCapture { since, reason };
    }

    /// Takes the description of the incident that triggered the capture in progress, if there is one.
    pub fn take_reason(&mut self) -> Option<String> {
        match &mut self.phase {
            Phase::FullCapture { reason, .. } => Some(mem::take(reason)),
            Phase::Gap { .. } | Phase::Window { .. } => None,
        }
    }

    pub fn begin_gap(&mut self, budget: &Budget) {
        let plan = budget.plan(fastrand::f64());
        // No gap in tracing is planned until the overhead of one tracing window has been measured.
        // That can be so here only if every window so far has failed.
        let gap = if plan.gap.is_zero() { RETRY_GAP } else { plan.gap };
        self.phase = Phase::Gap { until: Instant::now() + gap, next_window: plan.window };
    }

    /// Shortens the current gap between tracing windows if what is left of it is over twice the
    /// longest gap that the overhead budget would choose now. That happens when the machine gets
    /// busier, since busy CPUs add to the budget.
    pub fn shorten_gap(&mut self, budget: &Budget) {
        if let Phase::Gap { until, .. } = self.phase
            && until > Instant::now() + (2 * budget.plan(1.0).gap).max(SHORT_GAP)
        {
            self.begin_gap(budget);
        }
    }

    /// Makes the next tracing window due at once.
    pub fn end_gap(&mut self) {
        if let Phase::Gap { until, .. } = &mut self.phase {
            *until = Instant::now();
        }
    }
}
