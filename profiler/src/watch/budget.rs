//! Chooses the lengths of `watch`'s tracing windows and of the gaps between them, so that the
//! profiler's CPU overhead stays within its budget.
//!
//! The choice rests on moving averages of the overhead measured so far. Times and costs are in
//! seconds. A rate of overhead is in CPUs, that is, CPU seconds per second.

use std::time::Duration;

/// The fraction of the overhead budget that routine tracing windows and the gaps between them aim to use. The
/// rest is for the longer captures that incidents trigger, and for overhead that the estimate misses.
const ROUTINE_FRACTION: f64 = 0.7;
/// The fraction of the overhead budget for full captures, the longer traces that incidents trigger.
const FULL_CAPTURE_FRACTION: f64 = 0.2;
/// The fraction of the overhead budget that the thread sampler may use. It is part of the routine fraction.
const SAMPLING_FRACTION: f64 = 0.35;
const SHORTEST_WINDOW: f64 = 0.1;
const LONGEST_WINDOW: f64 = 1.0;
const FIRST_WINDOW: f64 = 0.5;
/// The seconds from the start of one tracing window to the next, at an overhead budget of 1% and
/// when tracing is cheap.
const USUAL_CYCLE: f64 = 8.0;
/// The most seconds from the start of one tracing window to the next, on average, whatever the
/// overhead and its budget.
const LONGEST_CYCLE: f64 = 600.0;
/// Up to this many CPU seconds of the profiler's own work for one tracing window are never treated
/// as an outlier when its average is updated.
const PLAUSIBLE_WINDOW_COST: f64 = 0.015;
/// The time constant of the moving average of the overhead between tracing windows, in seconds.
const AVERAGING_SECONDS: f64 = 60.0;

pub struct Budget {
    /// The share of the machine's CPU time that profiling may use, from 0 to 1.
    pub share: f64,
    cpus: f64,
    /// How many CPUs are busy, on average. Overhead slows only the work that is running, so idle
    /// CPUs add nothing to the overhead budget.
    busy_cpus: f64,
    /// The profiler's overhead between tracing windows, in CPU seconds per second.
    gap_rate: f64,
    /// The probes' overhead during a tracing window, in CPU seconds per second, or `None` until a
    /// window has been measured.
    probes_rate: Option<f64>,
    /// The CPU time that the profiler's own process uses for each tracing window.
    window_cost: f64,
    /// The CPU time that has been spent beyond the overhead budget and not yet made up for.
    debt: f64,
}

/// The lengths of the next pause in tracing and of the tracing window after it.
pub struct Cycle {
    pub gap: Duration,
    pub window: Duration,
}

impl Budget {
    pub fn new(share: f64, cpus: usize) -> Self {
        Self {
            share,
            cpus: cpus.max(1) as f64,
            busy_cpus: 1.0,
            gap_rate: 0.0,
            probes_rate: None,
            window_cost: 0.0,
            debt: 0.0,
        }
    }

    /// The overhead that the budget allows, in CPU seconds per second. An idle machine counts as
    /// having one busy CPU.
    fn allowed_rate(&self) -> f64 {
        self.share * self.busy_cpus.clamp(1.0, self.cpus)
    }

    /// The most stacks to sample in a second. Unwinding one takes about 40 us.
    pub fn stack_rate(&self) -> u32 {
        (2500.0 * self.share * self.cpus.min(4.0)).clamp(2.0, 2000.0) as u32
    }

    /// The share of one CPU that the thread sampler may use.
    pub fn for_sampling(&self) -> f64 {
        SAMPLING_FRACTION * self.allowed_rate()
    }

    /// The CPU time that one full capture (a longer trace that an incident triggers) may use, given
    /// that there is at most one per `cooldown`.
    pub fn for_full_capture(&self, cooldown: Duration) -> f64 {
        FULL_CAPTURE_FRACTION * self.allowed_rate() * cooldown.as_secs_f64()
    }

    /// Whether the overhead between tracing windows uses up the budget, and leaves none for tracing.
    pub fn is_exhausted(&self) -> bool {
        self.gap_rate >= ROUTINE_FRACTION * self.allowed_rate()
    }

    /// Records that all CPUs together did `busy` seconds of work in `elapsed` seconds.
    pub fn note_work(&mut self, elapsed: f64, busy: f64) {
        // The moving average of busy CPUs falls quickly and rises slowly, to err toward less overhead.
        let level = busy / elapsed.max(1e-3);
        self.busy_cpus += (level - self.busy_cpus)
            * (elapsed / if level < self.busy_cpus { 3.0 } else { 10.0 }).min(1.0);
    }

    /// Counts overhead against the budget, without using it to predict future overhead.
    pub fn charge(&mut self, elapsed: f64, cost: f64) {
        self.debt = (self.debt + cost - self.allowed_rate() * elapsed).max(0.0);
    }

    pub fn note_gap(&mut self, elapsed: f64, cost: f64) {
        self.charge(elapsed, cost);
        self.gap_rate += (cost - self.gap_rate * elapsed) / AVERAGING_SECONDS.max(elapsed);
    }

    pub fn note_window(&mut self, length: f64, probes_cost: f64, own_cost: f64) {
        self.charge(length, probes_cost + own_cost);
        let now = probes_cost / length.max(1e-3);
        let weight = if self.probes_rate.is_none() { 1.0 } else { 0.25 };
        let before = self.probes_rate.unwrap_or(0.0);
        self.probes_rate =
            Some(before + (now - before) * if now > 2.0 * before { 1.0 } else { weight });
        // Capping one tracing window's CPU cost keeps a one-off cost, such as reading a program's
        // symbols, from being taken as typical.
        self.window_cost += (own_cost.min(2.0 * self.window_cost + PLAUSIBLE_WINDOW_COST)
            - self.window_cost)
            * weight;
    }

    /// Plans the next gap in tracing and the tracing window after it. `jitter`, from 0 to 1, scales
    /// the gap by 0.5 to 1.5.
    pub fn plan(&self, jitter: f64) -> Cycle {
        let Some(probes) = self.probes_rate else {
            return Cycle { gap: Duration::ZERO, window: Duration::from_secs_f64(FIRST_WINDOW) };
        };
        // Tracing windows get half as much CPU time while past overspending exceeds ten seconds'
        // worth of the overhead budget.
        let spare_rate = (ROUTINE_FRACTION * self.allowed_rate() - self.gap_rate).max(1e-9)
            * if self.debt > 10.0 * self.allowed_rate() { 0.5 } else { 1.0 };
        // At an overhead budget of 1% on up to four CPUs, the profiler's own work for tracing
        // windows may use 0.2% of one CPU.
        let own_rate = (self.share * (self.cpus / 20.0).max(0.2)).min(spare_rate / 2.0);
        let usual = (USUAL_CYCLE * 0.01 / self.share).clamp(1.0, 30.0);
        let cycle = usual
            .max(self.window_cost / own_rate)
            .max((self.window_cost + SHORTEST_WINDOW * probes) / spare_rate)
            .min(LONGEST_CYCLE);
        let affordable = (spare_rate * cycle - self.window_cost) / probes.max(1e-9);
        let length = affordable
            .min(cycle * (10.0 * self.share).min(0.8))
            .clamp(SHORTEST_WINDOW, LONGEST_WINDOW);
        // The jitter keeps tracing windows from falling into step with periodic work, such as a cron job.
        Cycle {
            gap: Duration::from_secs_f64((cycle - length) * (0.5 + jitter)),
            window: Duration::from_secs_f64(length),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Simulates two hours of `watch`. Returns the overhead as a share of the machine, and the
    /// share of the time that tracing windows cover.
    fn simulate(
        share: f64,
        cpus: usize,
        probes_share: impl Fn(f64) -> f64,
        window_cost: f64,
    ) -> (f64, f64) {
        let (mut budget, mut random) = (Budget::new(share, cpus), fastrand::Rng::with_seed(1));
        let (mut now, mut spent, mut covered, cpus) = (0.0, 0.0, 0.0, cpus as f64);
        while now < 7200.0 {
            let Cycle { gap, window } = budget.plan(random.f64());
            let [gap, length] = [gap, window].map(|time| time.as_secs_f64());
            let (steady, probes) = (share * 0.2 * gap, probes_share(now) * cpus * length);
            budget.note_work(gap + length, cpus * (gap + length));
            budget.note_gap(gap, steady);
            budget.note_window(length, probes, window_cost);
            (now, spent, covered) =
                (now + gap + length, spent + steady + probes + window_cost, covered + length);
        }
        (spent / now / cpus, covered / now)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

        #[test]
        fn the_budget_holds_under_any_load_and_through_storms(
            share in 0.002..0.2, cpus in 1..256_usize, calm in 0.0..0.3, storm in 0.0..1.0, window_cost in 0.001..0.1,
        ) {
            let (cost, coverage) = simulate(share, cpus, |now| if now % 300.0 < 60.0 { storm } else { calm }, window_cost);
            prop_assert!(cost <= share && coverage > 0.0, "{cost} of {share}");
        }
    }

    #[test]
    fn more_expensive_probes_get_less_time_and_the_budget_is_still_used() {
        let [(cheap_cost, cheap), (expensive_cost, expensive)] =
            [0.1, 0.4].map(|probes_share| simulate(0.01, 2, |_| probes_share, 0.01));
        assert!((3.5..4.5).contains(&(cheap / expensive)), "{cheap} and {expensive}");
        assert!(cheap_cost.min(expensive_cost) > 0.006, "{cheap_cost} and {expensive_cost}");
    }

    #[test]
    fn one_expensive_start_does_not_delay_the_next_window() {
        let mut budget = Budget::new(0.01, 2);
        budget.note_window(0.5, 0.001, 0.1);
        assert!(budget.plan(0.5).gap < Duration::from_secs(12));
    }

    #[test]
    fn the_first_window_comes_at_once() {
        assert_eq!(Budget::new(0.0001, 1).plan(0.9).gap, Duration::ZERO);
    }
}
