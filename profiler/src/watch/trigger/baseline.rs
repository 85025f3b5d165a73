//! Detects when a measure of load jumps above its own recent level.

use std::collections::VecDeque;

/// How many once-a-second readings must be high in a row to count as a jump. This is longer than any
/// tracing window, so that a window's own overhead is not taken for a jump.
pub const JUMP_READINGS: usize = 3;
/// The fewest earlier readings that are needed to establish the usual level.
const MIN_BASELINE_READINGS: usize = 5;
/// The most earlier readings from which the usual level is computed.
pub const MAX_BASELINE_READINGS: usize = 300;
/// How many readings without a jump must pass for the next jump to count as another incident.
const CALM_READINGS: usize = 10;

/// How far above its usual level a measure must be to have jumped. Both conditions must hold.
pub struct Threshold {
    pub factor: f64,
    pub rise: f64,
}

pub struct Jump {
    /// The median of the earlier readings.
    pub usual: f64,
    /// The least of the latest readings.
    pub now: f64,
    /// Whether the jump continues one that an earlier reading has shown.
    pub is_repeat: bool,
}

/// The recent readings of one measure of load.
#[derive(Default)]
pub struct Baseline {
    /// The readings, the oldest first.
    readings: VecDeque<f64>,
    /// For how many more readings a jump would continue the latest one.
    repeats_for: usize,
}

impl Baseline {
    /// Forgets the latest readings, so that they are no part of the usual level.
    pub fn forget_latest(&mut self, count: usize) {
        self.readings.truncate(self.readings.len().saturating_sub(count));
    }

    /// Adds a reading, and returns the jump if the latest readings show one.
    pub fn add(&mut self, reading: f64, least: Threshold) -> Option<Jump> {
        if self.readings.len() == MAX_BASELINE_READINGS + JUMP_READINGS {
            self.readings.pop_front();
        }
        self.readings.push_back(reading);
        let is_repeat = self.repeats_for != 0;
        self.repeats_for = self.repeats_for.saturating_sub(1);
        let (earlier, latest) =
            self.readings.make_contiguous().split_last_chunk::<JUMP_READINGS>()?;
        let now = latest.iter().copied().fold(f64::MAX, f64::min);
        let mut earlier = (earlier.len() >= MIN_BASELINE_READINGS && now >= least.rise)
            .then(|| earlier.to_vec())?;
        earlier.sort_unstable_by(f64::total_cmp);
        // A level of load that is reached a tenth of the time anyway does not count as an incident.
        let (usual, high) = (earlier[earlier.len() / 2], earlier[(earlier.len() - 1) * 9 / 10]);
        (now >= (least.factor * usual).max(usual + least.rise).max(1.2 * high)).then(|| {
            self.repeats_for = CALM_READINGS;
            Jump { usual, now, is_repeat }
        })
    }
}
