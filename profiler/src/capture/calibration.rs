//! What the cheapest syscall costs this thread now.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

const BATCH: u32 = 50;

/// A capture calibrates twice. A moment can be slow throughout, so each lasts a while.
pub const TIME: Duration = Duration::from_millis(30);

/// Nanoseconds per call in the fastest batch, and in the median one.
pub fn null_call_ns(time: Duration) -> (u64, u64) {
    let start = Instant::now();
    let batch = |_| {
        let start = Instant::now();
        (0..BATCH).for_each(|_| _ = black_box(nix::unistd::getppid()));
        (start.elapsed() / BATCH).as_nanos() as u64
    };
    let mut times: Vec<_> =
        (0_u32..).take_while(|&index| index == 0 || start.elapsed() < time).map(batch).collect();
    times.sort_unstable();
    (times[0], times[times.len() / 2])
}
