//! Measures the cost of the cheapest syscall, `getppid`.
//!
//! Without probes, that is the cost of entering and leaving the kernel. With them, it shows what they add.
//!
//! Two things disturb the measurement. An interrupt or a preemption lengthens one *batch* of calls, so batches are
//! short, and only the median of a *round* of them counts. A CPU that shares its core, as in a virtual machine, can be
//! slower for seconds at a time. So rounds are timed on several CPUs and at several moments, each of which is a
//! *pass*, and the fastest round gives the price. The other rounds give its interval.

use std::{
    collections::VecDeque,
    hint::black_box,
    time::{Duration, Instant},
};

use nix::sched::sched_getcpu;

use crate::{machine::affinity, model::Prices};

/// How many syscalls are timed together, so that reading the clock adds little to each.
const CALLS_PER_BATCH: u64 = 50;
const BATCHES_PER_ROUND: usize = 21;
/// The most CPUs among which one pass divides its time.
const MAX_CPUS: usize = 4;
/// How many of the latest passes the price is taken from.
const MAX_PASSES: usize = 3;
/// The percentile of all batches that is the upper end of the price's interval.
const HIGH_PERCENTILE: usize = 90;

/// The length of a pass during the start-up.
pub const PASS: Duration = Duration::from_millis(15);
/// The length of a pass between tracing windows, which is brief because it runs every minute.
pub const BRIEF_PASS: Duration = Duration::from_millis(4);

#[inline(never)]
fn run_batch() {
    // A lightly optimised build calls a function for each step of a range, which would add a tenth to the price.
    let mut calls = 0;
    while calls < CALLS_PER_BATCH {
        black_box(nix::unistd::getppid());
        calls += 1;
    }
}

/// Batches of syscalls that were timed one after the other.
struct Round {
    cpu: Option<usize>,
    /// The time per call in each batch, in ascending order.
    call_ns: [u64; BATCHES_PER_ROUND],
}

impl Round {
    fn measure() -> Self {
        let mut call_ns = [(); BATCHES_PER_ROUND].map(|()| {
            let start = Instant::now();
            run_batch();
            (start.elapsed().as_nanos() as u64 + CALLS_PER_BATCH / 2) / CALLS_PER_BATCH
        });
        call_ns.sort_unstable();
        Self { cpu: sched_getcpu().ok(), call_ns }
    }

    fn median_ns(&self) -> u64 {
        self.call_ns[BATCHES_PER_ROUND / 2]
    }
}

/// Calls `measure` for the given time, and at least once.
fn repeat<T>(time: Duration, mut measure: impl FnMut() -> T) -> Vec<T> {
    let start = Instant::now();
    let turns = (0_u32..).take_while(|&turn| turn == 0 || start.elapsed() < time);
    turns.map(|_| measure()).collect()
}

/// A round with the probes attached, and the time between their two clock readings in one call of it.
type TracedRound = (Round, Option<u64>);

/// The timings from which the prices are estimated. All prices are zero until something is measured.
#[derive(Default)]
pub struct Calibration {
    /// The rounds of each pass, the oldest first.
    passes: VecDeque<Vec<Round>>,
    probes_ns: u64,
    probes_outside_ns: u64,
}

impl Calibration {
    /// Makes a pass of the given length. Call this only while no probe is attached to syscalls.
    pub fn measure_entry(&mut self, time: Duration) {
        let rounds = affinity::visit(MAX_CPUS, time, |share| repeat(share, Round::measure));
        self.add_pass(rounds.into_iter().flatten().collect());
    }

    fn add_pass(&mut self, rounds: Vec<Round>) {
        if self.passes.len() == MAX_PASSES {
            self.passes.pop_front();
        }
        self.passes.push_back(rounds);
    }

    /// Measures what the probes add to a syscall of the calling thread, which must be traced, and returns that.
    /// `last_call_ns` must return the duration of the thread's previous syscall as the probes timed it.
    pub fn measure_probes(&mut self, last_call_ns: impl Fn() -> Option<u64>) -> u64 {
        if !self.passes.is_empty() {
            self.add_traced(repeat(PASS, || {
                let round = Round::measure();
                // The call that is read must be the last of a batch, or it would run on cold branch predictors.
                run_batch();
                (round, last_call_ns())
            }));
        }
        self.probes_ns
    }

    fn add_traced(&mut self, mut rounds: Vec<TracedRound>) {
        rounds.sort_by_key(|(round, _)| round.median_ns());
        let Some((fastest, _)) = rounds.first() else { return };
        // The latest pass on the same CPU is the likeliest to have run at the same speed.
        let nearby = self.passes.back().into_iter().flatten().filter(|it| it.cpu == fastest.cpu);
        let untraced_ns = nearby.map(Round::median_ns).min().unwrap_or(self.prices().entry_ns);
        self.probes_ns = fastest.median_ns().saturating_sub(untraced_ns);

        // A clock can advance in steps of 10 ns or more, so single calls are averaged, without the outliers.
        let faster_half = &rounds[..rounds.len().div_ceil(2)];
        let mut inside_ns = Vec::from_iter(faster_half.iter().filter_map(|&(_, ns)| ns));
        inside_ns.sort_unstable();
        let middle = &inside_ns[inside_ns.len() / 4..inside_ns.len() - inside_ns.len() / 4];
        let sum_ns = middle.iter().fold(0, |sum: u64, &ns| sum.saturating_add(ns));
        // The probes time no call that a filter leaves out, and the two parts are then taken to be equal.
        let inside_ns = sum_ns.checked_div(middle.len() as u64).unwrap_or(self.probes_ns / 2);
        self.probes_outside_ns = self.probes_ns.saturating_sub(inside_ns);
    }

    pub fn prices(&self) -> Prices {
        let rounds = || self.passes.iter().flatten();
        let mut batches = Vec::from_iter(rounds().flat_map(|round| round.call_ns));
        batches.sort_unstable();
        let percentile = |percent| batches.get(batches.len() * percent / 100).copied().unwrap_or(0);
        Prices {
            entry_ns: rounds().map(Round::median_ns).min().unwrap_or(0),
            entry_low_ns: percentile(0),
            entry_high_ns: percentile(HIGH_PERCENTILE),
            entry_spread_ns: percentile(50) - percentile(0),
            probes_ns: self.probes_ns,
            probes_outside_ns: self.probes_outside_ns,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// A round whose calls take `ns`, except in one batch that reads a little short and one that was preempted.
    fn round(cpu: usize, ns: u64) -> Round {
        let mut call_ns = [ns; BATCHES_PER_ROUND];
        (call_ns[0], call_ns[BATCHES_PER_ROUND - 1]) = (ns - 2, 1000 * ns);
        Round { cpu: Some(cpu), call_ns }
    }

    /// A calibration from the time per call on each of two CPUs in each pass.
    fn calibration(passes: &[[u64; 2]]) -> Calibration {
        let mut calibration = Calibration::default();
        for &[first_ns, second_ns] in passes {
            calibration.add_pass(vec![round(0, first_ns), round(1, second_ns)]);
        }
        calibration
    }

    #[test]
    fn one_undisturbed_round_gives_the_price_and_the_slow_ones_widen_its_interval() {
        let figures = |passes| {
            let it = calibration(passes).prices();
            [it.entry_low_ns, it.entry_ns, it.entry_high_ns, it.entry_spread_ns]
        };
        assert_eq!(figures(&[[100, 100], [100, 100]]), [98, 100, 100, 2]);
        assert_eq!(figures(&[[125, 100], [125, 125]]), [98, 100, 125, 27]);
        assert_eq!(figures(&[]), [0; 4]);
    }

    #[test]
    fn the_price_follows_a_machine_that_stays_slower() {
        let price_ns = |passes| calibration(passes).prices().entry_ns;
        assert_eq!(price_ns(&[[100; 2], [150; 2], [150; 2]]), 100);
        assert_eq!(price_ns(&[[100; 2], [150; 2], [150; 2], [150; 2]]), 150);
    }

    #[test]
    fn a_slow_cpu_is_not_blamed_on_the_probes_and_their_split_is_measured() {
        let probes = |inside_ns: [Option<u64>; 8]| {
            let mut calibration = calibration(&[[1000, 1000], [1000, 1250]]);
            calibration.add_traced(inside_ns.map(|ns| (round(1, 1450), ns)).into());
            let prices = calibration.prices();
            [prices.probes_ns, prices.probes_outside_ns]
        };
        assert_eq!(probes([120, 130, 9000, 120, 130, 120, 130, 120].map(Some)), [200, 75]);
        assert_eq!(probes([None; 8]), [200, 100]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn the_price_lies_in_its_interval(rounds in vec(any::<[u32; BATCHES_PER_ROUND]>(), 1..20)) {
            let sorted = |mut batches: [u32; _]| {
                batches.sort_unstable();
                Round { cpu: None, call_ns: batches.map(u64::from) }
            };
            let mut calibration = Calibration::default();
            calibration.add_pass(rounds.into_iter().map(sorted).collect());
            let prices = calibration.prices();
            prop_assert!((prices.entry_low_ns..=prices.entry_high_ns).contains(&prices.entry_ns));
        }
    }
}
