//! Tests of how a ledger divides a thread's time between categories, such as blocked and runnable.

use bytemuck::Zeroable;
use profiler_common::ledger::{Ledger, Schedstat, Split, run_state};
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

#[test]
fn the_schedulers_totals_show_how_a_wait_ended_that_the_probes_missed() {
    // The thread left its CPU at 200, was woken at 700 and was switched in at 900. The time is 1000, and the
    // scheduler has added up `ran_ns` of the thread's turn so far.
    let split = |ledger: Ledger, ran_ns, queued_ns, turns| {
        let end = ledger.reconstruct(Schedstat { ran_ns, queued_ns, turns }, 1000)?;
        let Split { first_ns, second_ns } = end.split(200, 1000);
        Some([first_ns, second_ns])
    };
    assert_eq!(split(ledger(run_state::BLOCKED, 200, 700), 0, 200, 1), Some([500, 200]));
    assert_eq!(split(ledger(run_state::BLOCKED, 200, 0), 100, 200, 1), Some([500, 200]));
    let found_asleep = Ledger { was_found_asleep: 1, ..ledger(run_state::UNKNOWN, 0, 0) };
    assert_eq!(split(found_asleep, 100, 200, 1), Some([500, 200]));
    // The same thread, if it was preempted at 200, and if it was found waiting for a CPU.
    assert_eq!(split(ledger(run_state::RUNNABLE, 200, 0), 0, 700, 1), Some([0, 700]));
    assert_eq!(split(ledger(run_state::UNKNOWN, 0, 0), 100, 750, 1), Some([0, 700]));
    // The totals cannot explain two turns, and a kernel that keeps no totals explains none.
    assert_eq!(split(ledger(run_state::BLOCKED, 200, 700), 100, 200, 2), None);
    assert_eq!(split(ledger(run_state::BLOCKED, 200, 700), 0, 0, 0), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

    #[test]
    fn a_reconstructed_wait_leaves_room_for_the_time_that_the_thread_ran(times: [u32; 6], run_state in 0..5_u32) {
        let [since_ns, woken_ns, until_ns, now_ns, ran_ns, queued_ns] = times.map(u64::from);
        let schedstat = Schedstat { ran_ns, queued_ns, turns: 1 };
        if let Some(end) = ledger(run_state, since_ns, woken_ns).reconstruct(schedstat, now_ns) {
            let Split { first_ns, second_ns } = end.split(since_ns, until_ns);
            let most_ns = now_ns.saturating_sub(ran_ns).min(until_ns).saturating_sub(since_ns);
            prop_assert!(first_ns + second_ns <= most_ns);
        }
    }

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
