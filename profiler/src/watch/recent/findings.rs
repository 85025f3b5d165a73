//! The findings of the last one to two minutes, which `/metrics` reports.
//!
//! The tracing windows are diagnosed as each one ends. The rules that need thread samples get a diagnosis of their
//! own, because they should not wait for a window. That one is rare unless the samples show that something is wrong.

use std::{
    collections::BTreeMap,
    mem,
    time::{Duration, Instant, SystemTime},
};

use super::Recent;
use crate::{
    explain::Diagnosis,
    model::{Context, Gaps, Profile, samples::State},
    registry,
};

/// How long the results of tracing windows are added to one summed profile before a new one is started. A finding
/// from thread samples is also reported for this long after it was last made.
const SUM_LENGTH: Duration = Duration::from_secs(60);
/// The time between two diagnoses of the samples, just after trouble has begun and when nothing changes.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The least time before new trouble shortens that pause again.
const HURRY_PAUSE: Duration = Duration::from_secs(30);
/// The longest span of samples that one diagnosis reads, in nanoseconds.
const DIAGNOSED_NS: u64 = 30_000_000_000;
/// The most sums of samples that one diagnosis reads, which bounds its cost. It reads the latest.
const MAX_ENTRIES: usize = 1500;

/// The result of each rule that was checked, by its id: its finding's share of the time that is not idle, if it has one.
pub type Verdicts = BTreeMap<&'static str, Option<f64>>;

fn verdicts(diagnosis: &Diagnosis) -> Verdicts {
    let share = |id| {
        let finding = diagnosis.findings.iter().find(|finding| finding.id == id)?;
        Some(finding.cost_ns as f64 / diagnosis.busy_ns.max(1) as f64)
    };
    diagnosis.checked.iter().map(|&id| (id, share(id))).collect()
}

pub struct Findings {
    /// The summed results of this minute's tracing windows and of the last minute's, each with the time
    /// when it began.
    sums: Vec<(Instant, Profile)>,
    traced: Verdicts,
    /// The verdicts on the samples, each with the time when it was reached.
    sampled: BTreeMap<&'static str, (Option<f64>, Instant)>,
    sampled_at: Instant,
    pause: Duration,
    was_troubled: bool,
    /// When trouble last shortened the pause.
    hurried_at: Option<Instant>,
}

impl Findings {
    pub fn new() -> Self {
        let (sums, traced, sampled) = <_>::default();
        let (sampled_at, pause) = (Instant::now(), SHORTEST_PAUSE);
        Self { sums, traced, sampled, sampled_at, pause, was_troubled: false, hurried_at: None }
    }

    /// Every rule's verdict. A rule that needs no samples is judged on the windows, as long as there are any.
    pub fn verdicts(&self) -> Verdicts {
        let sampled = self.sampled.iter().map(|(&id, &(share, _))| (id, share));
        sampled.chain(self.traced.clone()).collect()
    }

    /// Adds a tracing window's profile, which must have no stacks, and diagnoses all recent windows together.
    pub fn add_window(&mut self, window: &Profile) {
        self.expire();
        if self.sums.last().is_none_or(|(began, _)| began.elapsed() >= SUM_LENGTH) {
            self.sums.push((Instant::now(), window.emptied()));
        }
        if let Some((_, latest)) = self.sums.last_mut() {
            latest.add(window);
            // Summing all but the 100 busiest processes keeps short-lived ones from piling up in
            // memory.
            latest.fold(100);
        }
        let mut sum = window.emptied();
        self.sums.iter().for_each(|(_, part)| sum.add(part));
        sum.gaps = Some(Gaps::default());
        self.traced = verdicts(&registry::analyse(&sum).diagnose());
    }

    /// Drops old windows, and diagnoses the samples if that is due. Call this once a second. Returns whether any
    /// verdict can have changed.
    pub fn update(&mut self, recent: &Recent, context: &Context) -> bool {
        let has_expired = self.expire();
        let is_troubled = is_troubled(recent);
        let has_begun = !mem::replace(&mut self.was_troubled, is_troubled) && is_troubled;
        // Trouble that comes and goes must not keep the diagnoses frequent.
        if has_begun && self.hurried_at.is_none_or(|at| at.elapsed() >= HURRY_PAUSE) {
            (self.pause, self.hurried_at) = (SHORTEST_PAUSE, Some(Instant::now()));
        }
        let is_due = self.sampled_at.elapsed() >= self.pause;
        if is_due {
            self.diagnose_samples(recent, context);
            (self.sampled_at, self.pause) = (Instant::now(), (2 * self.pause).min(LONGEST_PAUSE));
        }
        has_expired || is_due
    }

    /// Drops the summed profiles that began two minutes ago or more. Returns whether that ended the windows' verdicts.
    fn expire(&mut self) -> bool {
        self.sums.retain(|(began, _)| began.elapsed() < 2 * SUM_LENGTH);
        self.sums.is_empty() && !mem::take(&mut self.traced).is_empty()
    }

    fn diagnose_samples(&mut self, recent: &Recent, context: &Context) {
        let mut profile = Profile::new(SystemTime::now(), context.clone());
        profile.samples = recent.latest(DIAGNOSED_NS, MAX_ENTRIES);
        profile.gaps = Some(Gaps { windows: 0, total_ns: profile.samples.covered_ns() });
        self.sampled.retain(|_, (share, at)| share.is_some() && at.elapsed() < SUM_LENGTH);
        for (id, share) in verdicts(&registry::analyse(&profile).diagnose()) {
            if share.is_some() || !self.sampled.contains_key(id) {
                self.sampled.insert(id, (share, Instant::now()));
            }
        }
    }
}

/// Whether the latest samples show a lasting block or a stopped thread.
fn is_troubled(recent: &Recent) -> bool {
    let mut latest = recent.samples().periods.last().into_iter().flat_map(|period| &period.times);
    !recent.blocks().is_empty()
        || latest.any(|(sample, _)| matches!(sample.status.state, State::Stopped | State::Frozen))
}
