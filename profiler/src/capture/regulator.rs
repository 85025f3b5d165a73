//! Computes how the period between stack samples must change to keep their rate under a limit.
//!
//! Samples are counted over short rounds. Each round ends by scaling the sampling period, and a flood of
//! samples can lengthen the period before the round is over.

use std::time::Duration;

/// How long samples are normally counted before the sampling period is adjusted.
const ROUND: Duration = Duration::from_millis(200);
/// The least and the greatest factor by which one round of rate regulation can scale the sampling period.
const STEPS: (f64, f64) = (0.5, 64.0);

/// The count of on-CPU or of off-CPU stack samples since the sampling period was last due for adjustment.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    samples: u32,
    /// The factor by which the sampling period has already been scaled in this round of counting samples.
    applied: f64,
}

impl Tally {
    pub const EMPTY: Self = Self { samples: 0, applied: 1.0 };

    pub fn count(&mut self) {
        self.samples = self.samples.saturating_add(1);
    }

    fn excess(self, max_rate: u32, age: Duration) -> f64 {
        let allowed = (f64::from(max_rate) * age.as_secs_f64()).max(1.0);
        (f64::from(self.samples) / allowed).clamp(STEPS.0, STEPS.1)
    }

    fn is_flooded(self, max_rate: u32, age: Duration) -> bool {
        f64::from(self.samples) > 2.0 * f64::from(max_rate) * age.as_secs_f64() + 50.0
    }

    /// Whether it is time to end this round of counting samples and adjust the sampling period, given
    /// that every sample so far has been read.
    pub fn is_due(self, max_rate: u32, age: Duration) -> bool {
        age >= ROUND || self.applied > 1.0 || self.is_flooded(max_rate, age)
    }

    /// The factor by which to lengthen the sampling period early, during a flood of stack samples. It
    /// is never less than 1, because a count with samples still unread can only show that the period is
    /// too short.
    pub fn slow_down_early(&mut self, max_rate: u32, age: Duration) -> f64 {
        let needed = if self.is_flooded(max_rate, age) { self.excess(max_rate, age) } else { 1.0 };
        let factor = (needed / self.applied).max(1.0);
        self.applied *= factor;
        factor
    }

    /// The factor by which to scale the stack-sampling period at the end of a round of counting samples.
    pub fn final_factor(self, max_rate: u32, age: Duration) -> f64 {
        (self.excess(max_rate, age) / self.applied).max(STEPS.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_of_the_reader_does_not_undo_an_early_slowdown() {
        let mut tally = Tally { samples: 4000, applied: 1.0 };
        assert_eq!(tally.slow_down_early(2000, Duration::from_millis(100)), 20.0);
        assert_eq!(tally.final_factor(2000, Duration::from_secs(3)), STEPS.0);
    }

    #[test]
    fn a_round_scales_the_period_alike_however_often_its_reading_pauses() {
        let age = Duration::from_millis(250);
        for (samples, expected) in [(250, 0.5), (500, 1.0), (5000, 10.0), (1_000_000, 64.0)] {
            for pause in [1, 64, 1000] {
                let (mut tally, mut factor) = (Tally::EMPTY, 1.0);
                for read in 1..=samples {
                    tally.count();
                    if read % pause == 0 {
                        factor *= tally.slow_down_early(2000, age);
                        assert!(factor <= f64::max(expected, 1.0) + 1e-6);
                    }
                }
                factor *= tally.final_factor(2000, age);
                assert!((factor - expected).abs() < 1e-6, "{samples}, {pause}: {factor}");
            }
        }
    }
}
