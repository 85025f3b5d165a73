//! Tests of the arithmetic and bit packing that the probes share with the profiler.

use profiler_common::{
    arch::{compat, native},
    buckets,
    config::NamePattern,
    syscall::{self, Call},
    tag::{Outcome, Owner, StreamId, Tag},
};
use proptest::{prelude::*, test_runner::RngSeed};

/// Generates latencies that are spread evenly over magnitudes rather than over values.
fn any_latency() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64_u32).prop_map(|(value, shift)| value >> shift)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..<_>::default() })]

    #[test]
    fn a_value_lies_in_its_bucket_and_within_a_32nd_of_the_middle(value in any_latency()) {
        let index = buckets::index(value);
        let (low, high) = buckets::bounds(index);
        prop_assert!((low..=high).contains(&value));
        prop_assert!(buckets::middle(index).abs_diff(value) <= value / 32);
    }

    #[test]
    fn a_tag_gives_back_its_fields(
        errno in 0..4096_u32,
        octave in 0..61_usize,
        outcome in 0..4_usize,
        index in 0..StreamId::MAX_COUNT,
        part in 0..=Tag::MAX_PART,
        flags: [bool; 2],
    ) {
        use Outcome::*;
        let outcome = [Finished, Unfinished, FailedLate, Restarted][outcome];
        let owner = if flags[0] { Owner::Cpu } else { Owner::Thread };
        let replaced = StreamId::new(StreamId::MAX_COUNT - 1, Owner::Cpu).unwrap();
        let tag = Tag::new(replaced, outcome, errno)
            .with_part(part)
            .uninterruptible_if(flags[1])
            .with_stream(StreamId::new(index, owner).unwrap())
            .with_octave(octave);
        prop_assert!(tag.stream().is_on());
        prop_assert_eq!((tag.stream().index(), tag.stream().owner()), (index, owner));
        prop_assert_eq!(
            (tag.outcome(), tag.errno(), tag.part(), tag.is_uninterruptible(), tag.octave()),
            (outcome, errno, part, flags[1], octave)
        );
    }
}

#[test]
fn a_stream_beyond_the_last_number_gets_no_id() {
    assert_eq!(StreamId::new(StreamId::MAX_COUNT, Owner::Thread), None);
    assert!(!StreamId::OFF.is_on() && StreamId::OFF.index() >= StreamId::MAX_COUNT);
}

#[test]
fn buckets_tile_every_u64_without_gaps() {
    let mut next = 0;
    for index in 0..buckets::COUNT {
        let (low, high) = buckets::bounds(index);
        assert_eq!(low, next);
        assert_eq!((buckets::index(low), buckets::index(high)), (index, index));
        next = high.wrapping_add(1);
    }
    assert_eq!(next, 0);
}

#[test]
fn only_the_last_4095_values_are_errors() {
    assert_eq!(syscall::errno(0, false), 0);
    assert_eq!(syscall::errno(-2_i64 as u64, false), 2);
    assert_eq!(syscall::errno(-4095_i64 as u64, false), 4095);
    assert_eq!(syscall::errno(-4096_i64 as u64, false), 0);
    assert_eq!(syscall::errno(0xffff_fffe, false), 0);
    assert_eq!(syscall::errno(0xffff_fffe, true), 2);
    assert_eq!(syscall::errno(0xf7f0_0000, true), 0);
}

#[test]
fn numbers_out_of_range_are_one_call() {
    assert_eq!(Call::new(u64::MAX, false), Call::new(99_999, false));
    assert_eq!(Call::new(u64::MAX, true).number(), None);
    assert_eq!(Call::new(1 << 32 | 12, false).number(), Some(12));
    assert_ne!(Call::new(12, true), Call::new(12, false));
}

#[test]
fn a_name_matches_whole_and_ignores_what_follows_its_terminator() {
    let pattern = NamePattern::new(b"postgres").unwrap();
    assert!(pattern.matches(bytemuck::cast(*b"postgres\0stale\0\0")));
    assert!(!pattern.matches(bytemuck::cast(*b"postgres_export\0")));
    assert!(!pattern.matches(bytemuck::cast(*b"postgre\0\0\0\0\0\0\0\0\0")));
    assert!(NamePattern::new(b"fifteen-letters").is_some());
    assert!(NamePattern::new(b"sixteen--letters").is_none());
}

#[test]
fn only_waiting_futex_operations_name_a_futex() {
    use profiler_common::futex::Futex;
    let awaited = |operation| {
        Futex::awaited_by(Call::new(native::FUTEX.into(), false), [0x1000, operation, 0])
    };
    let waiting: Vec<_> = (0..128).filter(|&operation| awaited(operation).is_some()).collect();
    assert_eq!(waiting, [0, 6, 9, 11, 13]);
    let (private, shared) = (awaited(9 | 128 | 256).unwrap(), awaited(9).unwrap());
    assert_eq!((private.address(), private.is_shared()), (0x1000, false));
    assert_eq!((shared.address(), shared.is_shared()), (0x1000, true));
    assert!(
        !Futex::can_be_awaited_by(Call::new(native::FUTEX.into(), true))
            && Futex::can_be_awaited_by(Call::new(compat::FUTEX.into(), true))
    );
}
