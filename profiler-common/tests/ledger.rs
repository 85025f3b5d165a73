//! Tests of how a ledger divides a thread's time between categories, such as blocked and runnable.

use bytemuck::Zeroable;
use profiler_common::ledger::{Ledger, Split, run_state};
use proptest::{prelude::*, test_runner::RngSeed};

fn ledger(run_state: u32, since_ns: u64, woken_ns: u64) -> Ledger {
    Ledger { run_state, since_ns, woken_ns, ..Ledger::zeroed() }
}

#[test]
fn a_wake_up_divides_blocked_from_runnable() {
    let split = |ledger: Ledger| {
        ledger
            .off_cpu(ledger.open_ns(100, 1000), 1000)
            .map(|split| [split.first_ns, split.second_ns])
    };
    assert_eq!(split(ledger(run_state::BLOCKED, 200, 900)), Some([700, 100]));
    assert_eq!(split(ledger(run_state::RUNNABLE, 200, 0)), Some([0, 800]));
    // Threads that blocked before the capture, woke before it, woke after it, and had no context switch.
    assert_eq!(split(ledger(run_state::BLOCKED, 10, 900)), Some([800, 100]));
    assert_eq!(split(ledger(run_state::BLOCKED, 10, 50)), Some([0, 900]));
    assert_eq!(split(ledger(run_state::BLOCKED, 200, 1500)), Some([800, 0]));
    assert_eq!(split(ledger(run_state::UNKNOWN, 0, 400)), Some([300, 600]));
    // A missed wake-up or a missed context switch leaves the division into blocked and runnable time unknown.
    assert_eq!(split(ledger(run_state::BLOCKED, 200, 0)), None);
    assert_eq!(split(ledger(run_state::ON_CPU, 200, 0)), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

    #[test]
    fn no_split_makes_or_loses_time(times: [u32; 5], run_state in 0..5_u32) {
        let [since_ns, woken_ns, start_ns, now_ns, irq_ns] = times.map(u64::from);
        let ledger = Ledger { irq_mark_ns: woken_ns, ..ledger(run_state, since_ns, woken_ns) };
        let open_ns = ledger.open_ns(start_ns, now_ns);
        prop_assert!(open_ns <= now_ns.saturating_sub(start_ns));
        for Split { first_ns, second_ns } in ledger.off_cpu(open_ns, now_ns).into_iter().chain([ledger.on_cpu(open_ns, irq_ns)]) {
            prop_assert_eq!(first_ns + second_ns, open_ns);
        }
    }
}
