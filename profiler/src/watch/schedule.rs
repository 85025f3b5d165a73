//! The schedule of windows and gaps: which one is in progress, and when it ends.
//!
//! The collectors are attached during a window and detached during a gap. A full capture is a
//! longer window that an incident starts. [`Budget`] chooses the lengths, and the watcher acts on
//! them.

use std::{
    mem,
    time::{Duration, Instant},
};

use super::budget::Budget;

/// How often the probes' table is checked while a window is open.
const POLL_INTERVAL: Duration = Duration::from_millis(150);
/// The length of a full capture, if its overhead stays within its part of the budget.
const LONGEST_FULL_CAPTURE: Duration = Duration::from_secs(5);
/// The least length of a full capture, whatever its overhead.
const SHORTEST_FULL_CAPTURE: Duration = Duration::from_secs(1);
/// The gap between attempts for as long as no window has succeeded.
const RETRY_GAP: Duration = Duration::from_secs(10);
/// A gap with no more than this much time left is never planned again.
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
    /// A schedule whose first window opened at `now`.
    pub fn new(now: Instant, budget: &Budget) -> Self {
        Self { phase: Phase::Window { until: now + budget.plan(0.0).window } }
    }

    pub fn is_in_gap(&self) -> bool {
        matches!(self.phase, Phase::Gap { .. })
    }

    pub fn is_in_full_capture(&self) -> bool {
        matches!(self.phase, Phase::FullCapture { .. })
    }

    /// When the schedule next needs attention. A recording can end only during a gap.
    pub fn next_step(&self, recording_end: Instant) -> Instant {
        match self.phase {
            Phase::Gap { until, .. } => until.min(recording_end),
            Phase::Window { until } => until.min(Instant::now() + POLL_INTERVAL),
            Phase::FullCapture { .. } => Instant::now() + POLL_INTERVAL,
        }
    }

    /// The length of the next window, if the gap before it has ended.
    pub fn due_window(&self) -> Option<Duration> {
        match self.phase {
            Phase::Gap { until, next_window } => (Instant::now() >= until).then_some(next_window),
            Phase::Window { .. } | Phase::FullCapture { .. } => None,
        }
    }

    /// Whether an open window should close. `is_affordable` says whether a full capture may go on.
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

    /// `reason` says in words which counter jumped.
    pub fn begin_full_capture(&mut self, since: Instant, reason: String) {
        self.phase = Phase::FullCapture { since, reason };
    }

    /// Takes the reason for the full capture that is in progress, if there is one.
    pub fn take_reason(&mut self) -> Option<String> {
        match &mut self.phase {
            Phase::FullCapture { reason, .. } => Some(mem::take(reason)),
            Phase::Gap { .. } | Phase::Window { .. } => None,
        }
    }

    pub fn begin_gap(&mut self, budget: &Budget) {
        let plan = budget.plan(fastrand::f64());
        // The budget plans no gap until it has measured a window. That can be so here only if every
        // window so far has failed.
        let gap = if plan.gap.is_zero() { RETRY_GAP } else { plan.gap };
        self.phase = Phase::Gap { until: Instant::now() + gap, next_window: plan.window };
    }

    /// Plans the current gap again if its rest is over twice the longest gap that the budget would
    /// choose now. That happens when the machine gets busier, since busy CPUs add to the budget.
    pub fn shorten_gap(&mut self, budget: &Budget) {
        if let Phase::Gap { until, .. } = self.phase
            && until > Instant::now() + (2 * budget.plan(1.0).gap).max(SHORT_GAP)
        {
            self.begin_gap(budget);
        }
    }

    /// Makes the next window due at once.
    pub fn end_gap(&mut self) {
        if let Phase::Gap { until, .. } = &mut self.phase {
            *until = Instant::now();
        }
    }
}
