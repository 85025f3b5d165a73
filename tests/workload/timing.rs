//! Workloads that time themselves.

use std::{
    sync::{Arc, Barrier, mpsc},
    thread,
    time::{Duration, Instant},
};

use nix::sys::{prctl, signal::Signal::SIGKILL};

use crate::sys::{self, mark};

/// Sleeps for each number of milliseconds, and then prints the nanoseconds that each took.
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

/// For each byte of input, prints the nanoseconds that a marker call takes on the slowest of
/// `threads` pinned threads, beside `processes` children that each make calls now and then.
pub fn cost(threads: u64, processes: u64) {
    for _ in 0..processes {
        sys::fork(|| {
            prctl::set_pdeathsig(SIGKILL).expect("a death signal");
            loop {
                mark(10);
                thread::sleep(Duration::from_millis(500));
            }
        });
    }
    // The threads are there from the start, because `perf trace -p` follows no new ones.
    let barrier = Arc::new(Barrier::new(threads as usize + 1));
    let (report, results) = mpsc::channel();
    for cpu in 0..threads {
        let (barrier, report) = (Arc::clone(&barrier), report.clone());
        thread::spawn(move || while report.send(fastest_batch(cpu, &barrier)).is_ok() {});
    }
    println!("ready");
    while sys::wait_for_input() {
        barrier.wait();
        println!("{}", results.iter().take(threads as usize).fold(0.0, f64::max));
    }
}

/// The fastest batch is the one that nothing else disturbed.
fn fastest_batch(cpu: u64, barrier: &Barrier) -> f64 {
    const BATCH: u64 = 200;
    const RUN: Duration = Duration::from_millis(800);
    sys::pin(cpu);
    barrier.wait();
    let (start, mut best) = (Instant::now(), Duration::MAX);
    while start.elapsed() < RUN {
        let batch = Instant::now();
        mark(BATCH);
        best = best.min(batch.elapsed());
    }
    best.as_nanos() as f64 / BATCH as f64
}
