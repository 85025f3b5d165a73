//! Chooses the length of the windows and of the gaps between them, from what they have cost.
//!
//! Times are in seconds, and rates of cost are in CPUs.

use std::time::Duration;

/// The part of the budget that the ordinary work aims at. The rest is for full captures, and for
/// what the estimate misses.
const AIM: f64 = 0.7;
const FOR_CAPTURES: f64 = 0.2;
const SHORTEST_WINDOW: f64 = 0.1;
const LONGEST_WINDOW: f64 = 1.0;
const FIRST_WINDOW: f64 = 0.5;
/// From one window to the next at a budget of 1%, if they are cheap; and at any budget and cost.
const USUAL_PERIOD: f64 = 8.0;
const LONGEST_PERIOD: f64 = 600.0;
const LIGHT_UPKEEP: f64 = 0.015;
/// How long it takes to forget a level.
const MEMORY: f64 = 60.0;

pub struct Budget {
    /// Of the machine.
    pub share: f64,
    cpus: f64,
    /// How many CPUs have work. The cost falls on that work, so idle CPUs earn no budget.
    busy: f64,
    /// The cost between windows, and that of the probes in one.
    steady: f64,
    probes: Option<f64>,
    /// This process's CPU time for each window.
    upkeep: f64,
    /// What has been spent beyond the budget.
    debt: f64,
}

impl Budget {
    pub fn new(share: f64, cpus: usize) -> Self {
        Self {
            share,
            cpus: cpus.max(1) as f64,
            busy: 1.0,
            steady: 0.0,
            probes: None,
            upkeep: 0.0,
            debt: 0.0,
        }
    }

    fn rate(&self) -> f64 {
        self.share * self.busy.clamp(1.0, self.cpus)
    }

    /// The most stacks to sample in a second. Unwinding one takes about 40 us.
    pub fn stack_rate(&self) -> u32 {
        (2500.0 * self.share * self.cpus.min(4.0)).clamp(2.0, 2000.0) as u32
    }

    /// What a full capture may cost, if there is at most one in this time.
    pub fn for_capture(&self, cooldown: Duration) -> f64 {
        FOR_CAPTURES * self.rate() * cooldown.as_secs_f64()
    }

    /// Whether the cost between windows leaves nothing for them.
    pub fn is_exhausted(&self) -> bool {
        self.steady >= AIM * self.rate()
    }

    pub fn note_work(&mut self, elapsed: f64, busy: f64) {
        // It falls at once and rises slowly, to err on the cheap side.
        let level = busy / elapsed.max(1e-3);
        self.busy +=
            (level - self.busy) * (elapsed / if level < self.busy { 3.0 } else { 10.0 }).min(1.0);
    }

    /// For a cost that says nothing of those to come.
    pub fn charge(&mut self, elapsed: f64, cost: f64) {
        self.debt = (self.debt + cost - self.rate() * elapsed).max(0.0);
    }

    pub fn note_gap(&mut self, elapsed: f64, cost: f64) {
        self.charge(elapsed, cost);
        self.steady += (cost - self.steady * elapsed) / MEMORY.max(elapsed);
    }

    pub fn note_window(&mut self, length: f64, probes_cost: f64, own_cost: f64) {
        self.charge(length, probes_cost + own_cost);
        let now = probes_cost / length.max(1e-3);
        let weight = if self.probes.is_none() { 1.0 } else { 0.25 };
        let before = self.probes.unwrap_or(0.0);
        self.probes = Some(before + (now - before) * if now > 2.0 * before { 1.0 } else { weight });
        // A cost that comes once, as that of reading a program's symbols does, must not pass for the rule.
        self.upkeep += (own_cost.min(2.0 * self.upkeep + LIGHT_UPKEEP) - self.upkeep) * weight;
    }

    /// The gap before the next window, and that window's length. `chance` lies between 0 and 1.
    pub fn plan(&self, chance: f64) -> (Duration, Duration) {
        let Some(probes) = self.probes else {
            return (Duration::ZERO, Duration::from_secs_f64(FIRST_WINDOW));
        };
        let room = (AIM * self.rate() - self.steady).max(1e-9)
            * if self.debt > 10.0 * self.rate() { 0.5 } else { 1.0 };
        // At a budget of 1%, the upkeep of windows takes no more than 0.2% of one CPU.
        let own_room = (self.share * (self.cpus / 20.0).max(0.2)).min(room / 2.0);
        let usual = (USUAL_PERIOD * 0.01 / self.share).clamp(1.0, 30.0);
        let period = usual
            .max(self.upkeep / own_room)
            .max((self.upkeep + SHORTEST_WINDOW * probes) / room)
            .min(LONGEST_PERIOD);
        let affordable = (room * period - self.upkeep) / probes.max(1e-9);
        let length = affordable
            .min(period * (10.0 * self.share).min(0.8))
            .clamp(SHORTEST_WINDOW, LONGEST_WINDOW);
        // Random, so that it keeps no step with a checkpoint or a cron job.
        (
            Duration::from_secs_f64((period - length) * (0.5 + chance)),
            Duration::from_secs_f64(length),
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// The cost as a share of the machine, and the share of the time that windows cover.
    fn simulate(share: f64, cpus: usize, tax: impl Fn(f64) -> f64, upkeep: f64) -> (f64, f64) {
        let (mut budget, mut random) = (Budget::new(share, cpus), fastrand::Rng::with_seed(1));
        let (mut now, mut spent, mut covered, cpus) = (0.0, 0.0, 0.0, cpus as f64);
        while now < 7200.0 {
            let (gap, length) = budget.plan(random.f64());
            let [gap, length] = [gap, length].map(|time| time.as_secs_f64());
            let (steady, probes) = (share * 0.2 * gap, tax(now) * cpus * length);
            budget.note_work(gap + length, cpus * (gap + length));
            budget.note_gap(gap, steady);
            budget.note_window(length, probes, upkeep);
            (now, spent, covered) =
                (now + gap + length, spent + steady + probes + upkeep, covered + length);
        }
        (spent / now / cpus, covered / now)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

        #[test]
        fn the_budget_holds_under_any_load_and_through_storms(
            share in 0.002..0.2, cpus in 1..256_usize, calm in 0.0..0.3, storm in 0.0..1.0, upkeep in 0.001..0.1,
        ) {
            let (cost, coverage) = simulate(share, cpus, |now| if now % 300.0 < 60.0 { storm } else { calm }, upkeep);
            prop_assert!(cost <= share && coverage > 0.0, "{cost} of {share}");
        }
    }

    #[test]
    fn dearer_probes_get_less_time_and_the_budget_is_still_used() {
        let [(cheap_cost, cheap), (dear_cost, dear)] =
            [0.1, 0.4].map(|tax| simulate(0.01, 2, |_| tax, 0.01));
        assert!((3.5..4.5).contains(&(cheap / dear)), "{cheap} and {dear}");
        assert!(cheap_cost.min(dear_cost) > 0.006, "{cheap_cost} and {dear_cost}");
    }

    #[test]
    fn one_dear_start_does_not_put_off_the_next_window() {
        let mut budget = Budget::new(0.01, 2);
        budget.note_window(0.5, 0.001, 0.1);
        assert!(budget.plan(0.5).0 < Duration::from_secs(12));
    }

    #[test]
    fn the_first_window_comes_at_once() {
        assert_eq!(Budget::new(0.0001, 1).plan(0.9).0, Duration::ZERO);
    }
}
