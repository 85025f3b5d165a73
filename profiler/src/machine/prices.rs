//! What a few basic operations cost on this machine now, with no probe attached.

use std::{
    hint::black_box,
    io::{self, Read, Write},
    thread,
    time::{Duration, Instant},
};

use memmap2::{Advice, MmapMut};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::model::{Value, setting};

const BATCH: usize = 50;
const PAGE: usize = 4096;
const TIME_EACH: Duration = Duration::from_millis(15);

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Nanoseconds per operation in the fastest batch.
fn fastest(mut batch: impl FnMut() -> Option<Duration>) -> Option<u64> {
    let (start, mut best) = (Instant::now(), batch()?);
    while start.elapsed() < TIME_EACH {
        best = best.min(batch()?);
    }
    Some((best / BATCH as u32).as_nanos() as u64)
}

fn fault_ns() -> Option<u64> {
    fastest(|| {
        let mut pages = MmapMut::map_anon(BATCH * PAGE).ok()?;
        let _ = pages.advise(Advice::NoHugePage);
        Some(timed(|| pages.iter_mut().step_by(PAGE).for_each(|byte| *black_box(byte) = 1)))
    })
}

/// Two threads on one CPU wake each other through pipes, so this includes a read and a write.
fn switch_ns() -> Option<u64> {
    let mut cpu = CpuSet::new();
    cpu.set(sched_getcpu());
    sched_setaffinity(None, &cpu).ok()?;
    let ((mut ping, mut to_peer), (mut from_peer, mut pong)) = (io::pipe().ok()?, io::pipe().ok()?);
    let peer =
        move || while ping.read_exact(&mut [0]).and_then(|()| pong.write_all(&[0])).is_ok() {};
    let peer = thread::Builder::new().spawn(peer).ok()?;
    let mut round_trip =
        move || _ = to_peer.write_all(&[0]).and_then(|()| from_peer.read_exact(&mut [0]));
    let ns = fastest(move || Some(timed(|| (0..BATCH / 2).for_each(|_| round_trip()))));
    peer.join().ok().and(ns)
}

/// A thousand multiplications that each need the last, so that it follows the clock and little else.
fn loop_ns() -> Option<u64> {
    let square = |number: u64, _| number.wrapping_mul(number) | 1;
    fastest(|| Some(timed(|| _ = black_box((0..BATCH * 1000).fold(black_box(3), square)))))
}

/// As settings. One that cannot be measured is absent.
pub fn measure() -> impl Iterator<Item = (String, Value)> {
    // On a thread of its own, which may be pinned.
    let all = || {
        [
            (setting::LOOP_NS, loop_ns()),
            (setting::FAULT_NS, fault_ns()),
            (setting::SWITCH_NS, switch_ns()),
        ]
    };
    let measured = thread::Builder::new().spawn(all).ok().and_then(|thread| thread.join().ok());
    measured
        .into_iter()
        .flatten()
        .filter_map(|(name, ns)| Some((name.to_owned(), Value::Number(ns? as i64))))
}
