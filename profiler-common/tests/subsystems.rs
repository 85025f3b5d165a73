//! Tests of the arithmetic with which the probes describe block requests, kernel locks and TCP connections.

use profiler_common::{
    disk::{operation::*, operation_of},
    locks::{self, Type, Type::*},
    tcp::{Sender, growth},
};
use proptest::{prelude::*, test_runner::RngSeed};

#[test]
fn requests_are_divided_as_in_diskstats_whatever_their_other_flags() {
    // The codes are those of `enum req_op`: 5 is a secure erase, 9 writes zeroes, and 34 is the driver's own.
    for (code, kind) in [
        (0, Some(READ)),
        (1, Some(WRITE)),
        (2, Some(FLUSH)),
        (3, Some(DISCARD)),
        (5, Some(WRITE)),
        (9, Some(WRITE)),
        (34, None),
    ] {
        assert_eq!([operation_of(code), operation_of(code | !0xff)], [kind; 2], "{code}");
    }
}

#[test]
fn the_flags_that_each_primitive_passes_give_its_type() {
    use locks::flag::{MUTEX, PER_CPU, READ, REAL_TIME, SPIN, WRITE};
    for (flags, expected) in [
        (SPIN, Spinlock),
        (SPIN | READ, RwlockRead),
        (SPIN | WRITE, RwlockWrite),
        (MUTEX, Mutex),
        (MUTEX | SPIN, Mutex),
        (READ, RwsemRead),
        (WRITE, RwsemWrite),
        (PER_CPU | READ, PerCpuRead),
        (PER_CPU | WRITE, PerCpuWrite),
        (REAL_TIME | READ, RealTime),
        (0, Semaphore),
    ] {
        assert_eq!(Type::of(flags), expected, "{flags:#b}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

    #[test]
    fn a_counter_grows_across_its_wrap_and_a_stale_reading_adds_nothing(before in 0..1_u64 << 40, step in 0..1_u32 << 31) {
        prop_assert_eq!(growth(before, (before as u32).wrapping_add(step)), u64::from(step));
        prop_assert_eq!(growth(before, (before as u32).wrapping_sub(step)), 0);
    }

    #[test]
    fn only_a_small_write_behind_a_small_segment_is_held_wherever_the_sequence_wraps(first: u32) {
        for (in_flight, small, waiting, window_bytes, is_held) in [
            (100, 100, 10, 9000, true),
            (100, 100, 0, 9000, false),
            (100, 100, 1448, 9000, false),
            (1448, 0, 10, 9000, false),
            (1448, -500, 10, 9000, false),
            (100, 100, 10, 105, false),
        ] {
            let at = |offset: i32| first.wrapping_add_signed(offset);
            let (unsent, written, small_end) = (at(in_flight), at(in_flight + waiting), at(small));
            let sender = Sender { unacknowledged: first, unsent, written, small_end, segment_bytes: 1448, window_bytes };
            prop_assert_eq!(sender.holds_small_write(), is_held, "{:?}", sender);
        }
    }
}
