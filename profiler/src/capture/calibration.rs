//! Measures the cost of the cheapest syscall, `getppid`.
//!
//! Without probes, that is the cost of entering and leaving the kernel. With them, it shows what they add.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

/// How many syscalls are timed together, so that reading the clock adds little to each.
const BATCH: u32 = 50;

/// How long syscall cost is measured, once without the probes and once with them. A much shorter
/// measurement could fall entirely within a moment when the machine is slow.
pub const TIME: Duration = Duration::from_millis(30);

/// Times syscalls for the given time. Returns the nanoseconds per call in the fastest batch and in the median one.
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
