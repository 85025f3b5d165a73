//! Decides when the sampler makes its next pass: ten times a second, or less often if that would cost more
//! CPU time than its budget allows.

use std::time::Duration;

/// The mean time from one pass to the next at the full rate, in seconds.
const USUAL_GAP: f64 = 0.1;
/// The longest mean time from one pass to the next, in seconds.
const LONGEST_GAP: f64 = 10.0;
/// The share of one CPU that the sampler and its helper threads may use, from 0 to 1.
const MAX_BUDGET: f64 = 0.03;
/// For how many seconds the budget can be saved up for a burst of work, such as the first pass.
const SAVING_SECONDS: f64 = 10.0;
/// Over how many passes a debt is paid off, so that the gaps between them stay even.
const PAYBACK_PASSES: f64 = 4.0;

pub struct Pace {
    /// The share of one CPU that sampling may use.
    budget: f64,
    /// The CPU time that the budget has allowed and that has not been used, in seconds. It can be negative.
    savings: f64,
    random: fastrand::Rng,
    /// Whether the budget has delayed a pass since this was last cleared.
    pub has_slowed: bool,
}

impl Pace {
    pub fn new(random: fastrand::Rng) -> Self {
        Self { budget: MAX_BUDGET, savings: SAVING_SECONDS * MAX_BUDGET, random, has_slowed: false }
    }

    /// Lowers the budget to a share of one CPU, or raises it again up to the usual one.
    pub fn limit(&mut self, budget: f64) {
        self.budget = budget.clamp(f64::MIN_POSITIVE, MAX_BUDGET);
    }

    /// Whether the budget is delaying the next pass.
    pub fn is_slow(&self) -> bool {
        -self.savings > USUAL_GAP * PAYBACK_PASSES * self.budget
    }

    /// The time until the next pass, given the time since the previous one and the CPU time used in it.
    pub fn next_gap(&mut self, elapsed: Duration, cost: Duration) -> Duration {
        let earned = self.budget * elapsed.as_secs_f64() - cost.as_secs_f64();
        let debt_per_second_of_gap = PAYBACK_PASSES * self.budget;
        self.savings = (self.savings + earned)
            .clamp(-LONGEST_GAP * debt_per_second_of_gap, SAVING_SECONDS * self.budget);
        let gap = (-self.savings / debt_per_second_of_gap).max(USUAL_GAP);
        self.has_slowed |= self.is_slow();
        // The jitter keeps the passes from locking on to a periodic load.
        Duration::from_secs_f64(gap * (0.5 + self.random.f64()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The passes per second over an hour in which each costs this much, and whether they were slowed.
    fn rate(cost: Duration) -> (f64, bool) {
        let mut pace = Pace::new(fastrand::Rng::with_seed(1));
        let (mut gap, mut total, mut passes) = (Duration::ZERO, Duration::ZERO, 0.0);
        while total.as_secs() < 3600 {
            gap = pace.next_gap(gap, cost);
            (total, passes) = (total + gap, passes + 1.0);
        }
        (passes / total.as_secs_f64(), pace.has_slowed)
    }

    #[test]
    fn passes_keep_the_full_rate_within_the_budget_and_slow_down_to_it_otherwise() {
        for (cost_ms, expected, is_slowed) in
            [(2, 10.0, false), (6, 5.0, true), (60, 0.5, true), (200, 0.15, true)]
        {
            let (rate, has_slowed) = rate(Duration::from_millis(cost_ms));
            assert!((rate / expected - 1.0).abs() < 0.05, "{cost_ms} ms: {rate}");
            assert_eq!(has_slowed, is_slowed);
        }
    }
}
