//! The ledger: all the time of a group of threads, divided into the categories ("lines") of [`Activity`].

use std::ops::{Index, IndexMut};

use profiler_common::ledger::{CROSSINGS, TURNS, Totals};

use super::{
    activity::{Activity, Mode},
    context::Prices,
};

/// Nanoseconds for each [`Activity`], summed over threads. Index it with an activity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    lines: [u64; Activity::ALL.len()],
    /// The number of times that a syscall or a page fault entered the kernel from user mode.
    pub crossings: u64,
    /// The number of times that a thread was switched onto a CPU.
    pub turns: u64,
    /// The part of [`Activity::KernelOther`] that is an estimate of the probes' own time.
    pub probes_ns: u64,
}

impl Index<Activity> for Ledger {
    type Output = u64;

    fn index(&self, activity: Activity) -> &u64 {
        &self.lines[activity as usize]
    }
}

impl IndexMut<Activity> for Ledger {
    fn index_mut(&mut self, activity: Activity) -> &mut u64 {
        &mut self.lines[activity as usize]
    }
}

impl From<&Totals> for Ledger {
    fn from(totals: &Totals) -> Self {
        let mut this =
            Self { crossings: totals[CROSSINGS], turns: totals[TURNS], ..Self::default() };
        this.lines[..CROSSINGS].copy_from_slice(&totals[..CROSSINGS]);
        this
    }
}

impl Ledger {
    pub fn add(&mut self, other: &Self) {
        self.lines.iter_mut().zip(other.lines).for_each(|(sum, ns)| *sum = sum.saturating_add(ns));
        self.crossings = self.crossings.saturating_add(other.crossings);
        self.turns = self.turns.saturating_add(other.turns);
        self.probes_ns = self.probes_ns.saturating_add(other.probes_ns);
    }

    pub fn wall_ns(&self) -> u64 {
        self.lines.iter().sum()
    }

    /// The time in which threads were not blocked. Processes are ranked by this time, because an idle
    /// process has as much wall time as a busy one.
    pub fn active_ns(&self) -> u64 {
        self.wall_ns() - self[Activity::Blocked]
    }

    /// The time on a CPU, excluding the probes' own time.
    pub fn cpu_ns(&self) -> u64 {
        self[Activity::User] + self.system_ns()
    }

    /// The time on a CPU in the kernel, excluding the probes' own time.
    pub fn system_ns(&self) -> u64 {
        let lines = Activity::ALL.into_iter().filter(|&activity| Mode::System.has(activity));
        lines.map(|activity| self[activity]).sum::<u64>() - self.probes_ns
    }

    pub(super) fn magnitude(&self) -> u128 {
        self.lines
            .iter()
            .chain([&self.crossings, &self.turns])
            .map(|&number| u128::from(number))
            .sum()
    }

    /// Moves up to `ns` from user time to another category of time, and returns the amount that was moved.
    pub(super) fn move_user_time(&mut self, to: Activity, ns: u64) -> u64 {
        let ns = ns.min(self[Activity::User]);
        self[Activity::User] -= ns;
        self[to] += ns;
        ns
    }

    /// Moves the estimated cost of entering the kernel out of user time, where the probes put it
    /// because they cannot see it. Some of the probes' own work happens outside their clock readings
    /// and also looks like user time, so it moves too. If there is too little user time for both, the
    /// probes' part gives way: it is a difference of three timings, whereas the price is timed directly.
    ///
    /// The estimate is made once, at capture time, so that captures with different entry costs can be summed.
    pub(super) fn estimate_entry(&mut self, prices: Prices) {
        let [entry_ns, probes_ns] =
            [prices.entry_ns, prices.probes_outside_ns].map(|ns| self.crossings.saturating_mul(ns));
        self.move_user_time(Activity::Entry, entry_ns);
        self.probes_ns += self.move_user_time(Activity::KernelOther, probes_ns);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn estimated(totals: Totals, entry_ns: u64, probes_outside_ns: u64) -> Ledger {
        let mut ledger = Ledger::from(&totals);
        ledger.estimate_entry(Prices { entry_ns, probes_outside_ns, ..<_>::default() });
        ledger
    }

    #[test]
    fn entry_is_crossings_times_the_price_and_never_more_than_user_time() {
        let lines = |user_ns| {
            let ledger = estimated([user_ns, 0, 0, 0, 0, 0, 0, 0, 10, 0], 300, 100);
            [Activity::User, Activity::Entry, Activity::KernelOther].map(|line| ledger[line])
        };
        assert_eq!(lines(10_000), [6000, 3000, 1000]);
        assert_eq!([lines(3500), lines(2000)], [[0, 3000, 500], [0, 2000, 0]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn the_estimate_leaves_wall_time_as_it_was(totals: [u32; 10], crossings: u16, entry_ns in 0..30_000_u64, probes_ns in 0..3_u64) {
            let mut totals = totals.map(u64::from);
            totals[CROSSINGS] = crossings.into();
            prop_assert_eq!(estimated(totals, entry_ns, probes_ns * 100).wall_ns(), totals[..CROSSINGS].iter().sum::<u64>());
        }
    }
}
