//! What the cheapest syscall costs this thread now.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

const BATCH: u32 = 50;
const BATCHES: usize = 100;
/// A capture calibrates twice.
const TIME_LIMIT: Duration = Duration::from_millis(50);

/// Nanoseconds per call in the fastest batch, and in the median one.
pub fn null_call_ns() -> (u64, u64) {
    let start = Instant::now();
    let batch = |_| {
        let start = Instant::now();
        (0..BATCH).for_each(|_| _ = black_box(nix::unistd::getppid()));
        (start.elapsed() / BATCH).as_nanos() as u64
    };
    let mut times: Vec<_> = (0..BATCHES)
        .take_while(|&index| index == 0 || start.elapsed() < TIME_LIMIT)
        .map(batch)
        .collect();
    times.sort_unstable();
    (times[0], times[times.len() / 2])
}
