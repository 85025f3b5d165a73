//! The windows that the active findings are of: those of the last one to two minutes.

use std::time::{Duration, Instant};

use crate::{
    model::{Gaps, Profile},
    report::findings::Diagnosis,
};

const TURN: Duration = Duration::from_secs(60);

/// The sums of this minute and of the last, with when each began.
#[derive(Default)]
pub struct Recent(Vec<(Instant, Profile)>);

impl Recent {
    /// Forgets the old windows. Returns whether none is left.
    pub fn expire(&mut self) -> bool {
        self.0.retain(|(began, _)| began.elapsed() < 2 * TURN);
        self.0.is_empty()
    }

    /// Takes a window that has no stacks.
    pub fn diagnose(&mut self, window: &Profile) -> Diagnosis {
        let empty = || Profile::new(window.started_at, window.context.clone());
        self.expire();
        if self.0.last().is_none_or(|(began, _)| began.elapsed() >= TURN) {
            self.0.push((Instant::now(), empty()));
        }
        if let Some((_, latest)) = self.0.last_mut() {
            latest.add(window);
            // Processes that come and go must not pile up. Many of those that stay are as good summed.
            latest.fold(100);
        }
        let mut sum = empty();
        self.0.iter().for_each(|(_, part)| sum.add(part));
        sum.gaps = Some(Gaps::default());
        Diagnosis::new(&sum)
    }
}
