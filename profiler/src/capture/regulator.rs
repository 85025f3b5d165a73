//! Judges by how much the period between samples must change to keep their rate under a limit.

use std::time::Duration;

/// How often the rate is judged.
const WINDOW: Duration = Duration::from_millis(200);
/// The least and the most by which one window scales a period.
const STEPS: (f64, f64) = (0.5, 64.0);

/// One class of samples, in one window.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    samples: u32,
    /// What the period has been scaled by already.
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

    /// Whether the window should end, now that every sample in it has been read.
    pub fn is_ripe(self, max_rate: u32, age: Duration) -> bool {
        age >= WINDOW || self.applied > 1.0 || self.is_flooded(max_rate, age)
    }

    /// The factor for the period while samples are still unread, which can only show it too short.
    pub fn brake(&mut self, max_rate: u32, age: Duration) -> f64 {
        let needed = if self.is_flooded(max_rate, age) { self.excess(max_rate, age) } else { 1.0 };
        let factor = (needed / self.applied).max(1.0);
        self.applied *= factor;
        factor
    }

    /// The factor for the period at the window's end.
    pub fn verdict(self, max_rate: u32, age: Duration) -> f64 {
        (self.excess(max_rate, age) / self.applied).max(STEPS.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_of_the_reader_does_not_release_the_brake() {
        let mut tally = Tally { samples: 4000, applied: 1.0 };
        assert_eq!(tally.brake(2000, Duration::from_millis(100)), 20.0);
        assert_eq!(tally.verdict(2000, Duration::from_secs(3)), STEPS.0);
    }

    #[test]
    fn a_window_scales_the_period_alike_however_often_its_reading_pauses() {
        let age = Duration::from_millis(250);
        for (samples, expected) in [(250, 0.5), (500, 1.0), (5000, 10.0), (1_000_000, 64.0)] {
            for pause in [1, 64, 1000] {
                let (mut tally, mut factor) = (Tally::EMPTY, 1.0);
                for read in 1..=samples {
                    tally.count();
                    if read % pause == 0 {
                        factor *= tally.brake(2000, age);
                        assert!(factor <= f64::max(expected, 1.0) + 1e-6);
                    }
                }
                factor *= tally.verdict(2000, age);
                assert!((factor - expected).abs() < 1e-6, "{samples}, {pause}: {factor}");
            }
        }
    }
}
