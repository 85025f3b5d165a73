//! Workloads with a known pace or duration. Most measure themselves and print the result, so that a
//! test can compare the profiler's times with an independent clock in the same run.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use crate::{sys, tasks::spawn};

/// Sleeps once for each duration in `millis`, and then prints the nanoseconds that each sleep took.
pub fn sleeps(millis: &[u64]) {
    let sleep = |&millis: &u64| {
        let time = libc::timespec {
            tv_sec: millis as i64 / 1000,
            tv_nsec: millis as i64 % 1000 * 1_000_000,
        };
        let start = Instant::now();
        sys::raw(libc::SYS_nanosleep, [&raw const time as usize, 0, 0]);
        start.elapsed().as_nanos().to_string()
    };
    println!("{}", millis.iter().map(sleep).collect::<Vec<_>>().join(" "));
}

/// Runs threads named `worker` that share CPU 0, and that alternate between spinning and sleeping.
/// Each prints the nanoseconds that it ran, waited for the CPU and slept, according to the
/// scheduler's `schedstat`.
pub fn share(threads: u64, rounds: u64) {
    const TURN: Duration = Duration::from_millis(40);
    let work = || {
        let start = Instant::now();
        let clocks = || -> Vec<u128> {
            let text = fs::read_to_string("/proc/thread-self/schedstat").expect("schedstat");
            text.split_whitespace().map(|ns| ns.parse().expect("a number")).collect()
        };
        let before_start = clocks()[1];
        for _ in 0..rounds {
            let turn = Instant::now();
            while turn.elapsed() < TURN {
                (0..100_000).for_each(|step| _ = std::hint::black_box(step));
            }
            thread::sleep(TURN / 2);
        }
        let (end, wall) = (clocks(), start.elapsed().as_nanos());
        println!("{} {} {}", end[0], end[1], (wall + before_start).saturating_sub(end[0] + end[1]));
    };
    sys::pin(0);
    thread::scope(|scope| {
        for _ in 0..threads {
            spawn(scope, "worker", work);
        }
    });
}

/// Makes `per_second` `getppid` calls in each second of wall-clock time, for ever.
pub fn paced(per_second: u64) {
    let (start, mut made) = (Instant::now(), 0);
    loop {
        let due = start.elapsed().as_micros() as u64 * per_second / 1_000_000;
        sys::mark(due - std::mem::replace(&mut made, due));
        thread::sleep(Duration::from_millis(2));
    }
}

/// Runs threads that sleep about 40 ms at a time, for ever. Their periods differ slightly, so they
/// do not wake together.
pub fn pollers(threads: u64) {
    thread::scope(|scope| {
        for index in 0..threads {
            scope.spawn(move || {
                loop {
                    thread::sleep(Duration::from_micros(40_000 + 37 * index))
                }
            });
        }
    });
}

/// Makes batches of 1,000 `getppid` calls. Prints the nanoseconds that the machine's uneven speed added,
/// meaning how much longer the batches took than if each had been as fast as the fastest.
pub fn timed_calls(batches: u64) {
    let time = |_| {
        let start = Instant::now();
        sys::mark(1000);
        start.elapsed()
    };
    let times: Vec<_> = (0..batches).map(time).collect();
    let fastest = *times.iter().min().expect("a batch");
    println!("{}", times.iter().map(|&time| time - fastest).sum::<Duration>().as_nanos());
}

/// Runs a thread named `worker` that computes, makes syscalls, takes page faults and sleeps, in
/// turn. The thread prints its own lifetime in nanoseconds.
pub fn mixed(rounds: u64) {
    let work = move || {
        let start = Instant::now();
        for _ in 0..rounds {
            (0..1_000_000).for_each(|step| _ = std::hint::black_box(step));
            sys::mark(1000);
            crate::memory::fresh_pages(1000);
            thread::sleep(Duration::from_millis(5));
        }
        println!("{}", start.elapsed().as_nanos());
    };
    thread::scope(|scope| spawn(scope, "worker", work));
}
