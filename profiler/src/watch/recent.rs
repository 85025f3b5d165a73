//! The results of the tracing windows of the last one to two minutes, from which the problems that
//! `/metrics` reports are diagnosed.

use std::time::{Duration, Instant};

use crate::{
    explain::Diagnosis,
    model::{Gaps, Profile},
    registry,
};

/// How long the results of tracing windows are added to one summed profile before a new one is started.
const SUM_LENGTH: Duration = Duration::from_secs(60);

/// The summed results of this minute's tracing windows and of the last minute's, each with the time
/// when it began.
#[derive(Default)]
pub struct Recent(Vec<(Instant, Profile)>);

impl Recent {
    /// Drops the summed profiles that began two minutes ago or more. Returns whether no sum is left.
    pub fn expire(&mut self) -> bool {
        self.0.retain(|(began, _)| began.elapsed() < 2 * SUM_LENGTH);
        self.0.is_empty()
    }

    /// Adds a tracing window's profile, which must have no stacks, and diagnoses all recent windows together.
    pub fn diagnose(&mut self, window: &Profile) -> Diagnosis {
        self.expire();
        if self.0.last().is_none_or(|(began, _)| began.elapsed() >= SUM_LENGTH) {
            self.0.push((Instant::now(), window.emptied()));
        }
        if let Some((_, latest)) = self.0.last_mut() {
            latest.add(window);
            // Summing all but the 100 busiest processes keeps short-lived ones from piling up in
            // memory.
            latest.fold(100);
        }
        let mut sum = window.emptied();
        self.0.iter().for_each(|(_, part)| sum.add(part));
        sum.gaps = Some(Gaps::default());
        registry::analyse(&sum).diagnose()
    }
}
