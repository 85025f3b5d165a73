//! Decides when a capture with a budget opens and closes its tracing windows.
//!
//! The budget earns a credit of CPU time, and the profiler's overhead spends it. A window stays open for as long as
//! tracing is affordable, so a capture whose probes cost little counts every event. Otherwise each window is paid
//! for by the gap before it. `watch` plans its windows differently, because it aims at a low and even cost.
//!
//! Times and costs are in seconds. A rate is in CPUs, that is, CPU seconds per second.

use super::spending::Span;

/// The fraction of the budget that is spent. The rest covers the error of the estimated overhead.
const AIM: f64 = 0.75;
/// The fraction of the budget that tracing may use throughout, whatever else has been spent. A debt from other work,
/// such as reading a program's symbols, is no reason to stop tracing that costs so little.
const CHEAP_FRACTION: f64 = 0.4;
/// About what it costs to close a window and open the next. A burst of events that costs less is traced through.
const PAUSE_COST: f64 = 0.01;
/// The seconds for which a window lasts even if it is not affordable.
const SHORTEST_WINDOW: f64 = 0.1;
/// The same for the first window, which may be the only one.
const SHORTEST_FIRST_WINDOW: f64 = 0.2;
/// The most seconds' worth of the budget that is saved up, beyond the cost of the next window. A long quiet time
/// must not buy a long burst of expensive tracing.
const SAVING_SECONDS: f64 = 1.0;
/// The time constant of the moving average of the cost of tracing, in seconds.
const AVERAGING_SECONDS: f64 = 0.2;

pub struct Pacer {
    /// The share of the busy CPUs' time that may be spent, from 0 to 1.
    share: f64,
    /// The rate at which the budget earned credit in the latest span.
    allowed_rate: f64,
    credit: f64,
    /// The age of the open window, and what tracing has lately cost in it, as a rate.
    age: f64,
    tracing_rate: f64,
    /// What tracing has lately cost beyond [`CHEAP_FRACTION`], up to [`PAUSE_COST`].
    excess: f64,
    /// What it cost to open and to close the latest window.
    edges: [f64; 2],
    /// The credit at which the next window opens, or zero in the first window.
    price: f64,
}

impl Pacer {
    /// A pacer whose first window is open.
    pub fn new(share: f64) -> Self {
        Self {
            share,
            allowed_rate: share,
            credit: 0.0,
            age: 0.0,
            tracing_rate: 0.0,
            excess: 0.0,
            edges: [0.0; 2],
            price: 0.0,
        }
    }

    fn charge(&mut self, span: Span) {
        self.allowed_rate = self.share * span.busy_cpus;
        let credit = self.credit + AIM * self.allowed_rate * span.seconds - span.cost;
        self.credit = credit.min(self.price + SAVING_SECONDS * self.allowed_rate);
    }

    /// Accounts for a span in a gap, and returns whether the next window is due.
    pub fn after_gap(&mut self, span: Span) -> bool {
        self.charge(span);
        self.credit >= self.price
    }

    /// Accounts for the span in which a window was opened.
    pub fn after_opening(&mut self, span: Span) {
        self.charge(span);
        (self.age, self.excess, self.edges[0]) = (0.0, 0.0, span.cost);
    }

    /// Accounts for a span in the open window, and returns whether the window must close.
    pub fn after_tracing(&mut self, span: Span) -> bool {
        self.charge(span);
        self.age += span.seconds;
        let memory = self.age.min(AVERAGING_SECONDS).max(span.seconds).max(f64::MIN_POSITIVE);
        self.tracing_rate += (span.tracing - self.tracing_rate * span.seconds) / memory;
        let cheap = CHEAP_FRACTION * self.allowed_rate * span.seconds;
        self.excess = (self.excess + span.tracing - cheap).clamp(0.0, PAUSE_COST);
        let shortest = if self.price == 0.0 { SHORTEST_FIRST_WINDOW } else { SHORTEST_WINDOW };
        self.age >= shortest && self.excess >= PAUSE_COST && self.credit < self.edges[1]
    }

    /// Accounts for the span in which a window was closed. `jitter`, from 0 to 1, varies the next gap and window,
    /// so that they cannot fall into step with periodic work.
    pub fn after_closing(&mut self, span: Span, jitter: f64) {
        self.edges[1] = span.cost;
        let length = SHORTEST_WINDOW * (1.0 + jitter);
        self.price = self.edges.iter().sum::<f64>() + length * self.tracing_rate;
        self.charge(span);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const POLL: f64 = 0.05;

    struct Outcome {
        /// The overhead as a share of the busy CPUs' time.
        cost: f64,
        coverage: f64,
        windows: u32,
    }

    /// Simulates a capture. Tracing costs a share of the busy CPUs, which `tracing` gives for each moment.
    fn simulate(share: f64, cpus: f64, seconds: f64, tracing: impl Fn(f64) -> f64) -> Outcome {
        let (mut pacer, mut random) = (Pacer::new(share), fastrand::Rng::with_seed(1));
        let (mut now, mut spent, mut covered, mut windows, mut is_open) = (0.0, 0.0, 0.0, 1, true);
        while now < seconds {
            let mut pass = |seconds: f64, is_tracing: bool, own: f64| {
                let tracing = if is_tracing { tracing(now) * cpus * seconds } else { 0.0 };
                let cost = tracing + own + 0.3 * share * cpus * seconds;
                (now, spent) = (now + seconds, spent + cost);
                Span { seconds, busy_cpus: cpus, tracing, cost }
            };
            if is_open {
                covered += POLL;
                is_open = !pacer.after_tracing(pass(POLL, true, 0.0));
                if !is_open {
                    pacer.after_closing(pass(0.04, true, 0.005), random.f64());
                }
            } else if pacer.after_gap(pass(POLL, false, 0.0)) {
                pacer.after_opening(pass(0.01, true, 0.005));
                (is_open, windows) = (true, windows + 1);
            }
        }
        Outcome { cost: spent / now / cpus, coverage: covered / now, windows }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

        #[test]
        fn the_budget_holds_under_any_load_and_through_storms(
            share in 0.005..0.2, cpus in 1.0..256.0, calm in 0.0..0.3, storm in 0.0..1.0,
        ) {
            let cost = simulate(share, cpus, 600.0, |now| if now % 50.0 > 40.0 { storm } else { calm }).cost;
            prop_assert!(cost <= share, "{cost} of {share}");
        }
    }

    #[test]
    fn cheap_tracing_never_pauses_and_tracing_that_becomes_cheap_resumes_for_good() {
        let cheap = simulate(0.02, 2.0, 60.0, |now| if now % 5.0 < 0.1 { 0.04 } else { 0.005 });
        assert_eq!((cheap.windows, cheap.coverage), (1, 1.0));
        let calmed = simulate(0.02, 2.0, 60.0, |now| if now < 10.0 { 0.1 } else { 0.001 });
        assert!(calmed.coverage > 0.78, "{}", calmed.coverage);
    }

    #[test]
    fn ten_seconds_of_a_busy_server_get_several_windows_within_the_budget() {
        let Outcome { cost, coverage, windows } = simulate(0.02, 2.0, 10.0, |_| 0.1);
        assert!(windows >= 3 && coverage > 0.04 && cost < 0.02, "{windows}, {coverage}, {cost}");
    }

    #[test]
    fn a_long_quiet_time_buys_no_long_burst() {
        let quiet = simulate(0.02, 2.0, 610.0, |now| if now < 600.0 { 0.0 } else { 0.5 });
        assert!(quiet.coverage * 610.0 < 600.5, "{}", quiet.coverage);
    }
}
