//! Workloads whose work is done by threads that io_uring adds to the process, and that never leave the kernel.

use std::{fs::File, os::fd::AsRawFd};

use io_uring::{IoUring, opcode, squeue::Flags, types::Fd};
use nix::time::ClockId;

use crate::sys;

/// Has the kernel read from `/dev/zero` until it has used `millis` of CPU time for that: in a thread that
/// polls the ring (SQPOLL) with `polls`, or else in a worker thread. Prints the nanoseconds that it used,
/// according to the scheduler.
pub fn read_zeroes(polls: bool, millis: u64) {
    const IDLE_MILLIS: u32 = 1;
    let mut builder = IoUring::builder();
    if polls {
        builder.setup_sqpoll(IDLE_MILLIS);
    }
    // The polling thread can complete a request before it frees that entry of the ring.
    let mut ring: IoUring = builder.build(4).expect("the kernel allows io_uring");
    let (zeroes, mut buffer) = (File::open("/dev/zero").expect("/dev/zero"), vec![1_u8; 16 << 20]);
    let read = opcode::Read::new(Fd(zeroes.as_raw_fd()), buffer.as_mut_ptr(), buffer.len() as u32)
        .build()
        .flags(if polls { Flags::empty() } else { Flags::ASYNC });
    let helpers_time = || {
        let all = sys::cpu_time();
        all.saturating_sub(ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("a clock").into())
    };
    while helpers_time().as_millis() < millis.into() {
        // SAFETY: the buffer and the file outlive the read, which completes before the next round.
        unsafe { ring.submission().push(&read) }.expect("room in the ring");
        ring.submit_and_wait(1).expect("a submission");
        assert!(ring.completion().all(|done| done.result() > 0));
    }
    println!("{}", helpers_time().as_nanos());
}
