//! A process's ledger, with the part that no probe can see moved out of user time.

use profiler_common::ledger::{CROSSINGS, Line, Totals};
use serde::Serialize;

use crate::profile::{Activity, Context, collector};

#[derive(Serialize)]
pub struct Time {
    pub wall_ns: u64,
    estimated: [&'static str; 1],
    pub lines: Lines,
    /// Syscalls and faults from user mode.
    pub crossings: u64,
    /// The part of `kernel_other` that is an estimate of the probes' own time.
    pub probes_ns: u64,
}

/// A line that no collector fed is `None`, and its time is in the lines around it.
#[derive(Serialize)]
pub struct Lines {
    pub user: u64,
    pub syscall: u64,
    pub entry: u64,
    pub fault: Option<u64>,
    pub irq: Option<u64>,
    pub kernel_other: u64,
    pub runqueue: u64,
    pub blocked: u64,
    pub unaccounted: u64,
}

impl Time {
    pub fn new(totals: &Totals, context: &Context) -> Self {
        let (line, crossings) = (|line| totals[line as usize], totals[CROSSINGS]);
        // Half of the probes' work lies outside their readings of the clock, and looks like user time too.
        let (entry_price, probes_price) = (context.prices.entry_ns, context.prices.probes_ns / 2);
        let moved_ns = crossings.saturating_mul(entry_price + probes_price).min(line(Line::User));
        let entry = (u128::from(moved_ns) * u128::from(entry_price))
            .checked_div((entry_price + probes_price).into());
        let entry = entry.unwrap_or(0) as u64;
        let has_irq = context.has(collector::SOFTIRQS) || context.has(collector::HARDIRQS);
        Self {
            wall_ns: totals[..CROSSINGS].iter().sum(),
            estimated: ["entry"],
            lines: Lines {
                user: line(Line::User) - moved_ns,
                syscall: line(Line::Syscall),
                entry,
                fault: context.has(collector::FAULTS).then(|| line(Line::Fault)),
                irq: has_irq.then(|| line(Line::Irq)),
                kernel_other: line(Line::KernelOther) + moved_ns - entry,
                runqueue: line(Line::RunQueue),
                blocked: line(Line::Blocked),
                unaccounted: line(Line::Unaccounted),
            },
            crossings,
            probes_ns: moved_ns - entry,
        }
    }

    pub fn of(&self, activity: Activity) -> u64 {
        let lines = &self.lines;
        match activity {
            Activity::User => lines.user,
            Activity::Syscall => lines.syscall,
            Activity::Entry => lines.entry,
            Activity::Fault => lines.fault.unwrap_or(0),
            Activity::Irq => lines.irq.unwrap_or(0),
            Activity::KernelOther => lines.kernel_other,
            Activity::RunQueue => lines.runqueue,
            Activity::Blocked => lines.blocked,
            Activity::Unaccounted => lines.unaccounted,
        }
    }

    /// What processes are ranked by: an idle one has as much wall time as any.
    pub fn active_ns(&self) -> u64 {
        self.wall_ns - self.lines.blocked
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::profile::Prices;

    fn context(entry_ns: u64, probes_ns: u64) -> Context {
        let collectors =
            [collector::FAULTS, collector::SOFTIRQS].map(|name| (name.to_owned(), None)).into();
        Context {
            collectors,
            prices: Prices { entry_ns, probes_ns, entry_spread_ns: 0 },
            ..Context::default()
        }
    }

    #[test]
    fn entry_is_crossings_times_the_price_and_never_more_than_user_time() {
        let time = |user_ns| Time::new(&[user_ns, 0, 0, 0, 0, 0, 0, 0, 10], &context(300, 200));
        let lines = |time: Time| [time.lines.user, time.lines.entry, time.lines.kernel_other];
        assert_eq!(lines(time(10_000)), [6000, 3000, 1000]);
        assert_eq!(lines(time(2000)), [0, 1500, 500]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn the_lines_sum_to_wall_time(totals: [u32; 9], crossings: u16, entry_ns in 0..30_000_u64, probes_ns in 0..3_u64) {
            let mut totals = totals.map(u64::from);
            totals[CROSSINGS] = crossings.into();
            let time = Time::new(&totals, &context(entry_ns, probes_ns * 100));
            let lines = serde_json::to_value(&time.lines).unwrap();
            prop_assert_eq!(lines.as_object().unwrap().values().map(|ns| ns.as_u64().unwrap()).sum::<u64>(), time.wall_ns);
        }
    }
}
