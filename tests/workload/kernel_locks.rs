//! Workloads whose threads wait for the kernel's own locks.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::FileExt},
    sync::{
        atomic::{AtomicU64, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use nix::{
    pty::openpty,
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal::SIGUSR1, sigaction},
    unistd::{Pid, gettid},
};

use crate::{memory::Region, sys};

/// Two threads that read one terminal, which never has any input. The kernel lets `holder` sleep with the
/// terminal's mutex for readers, so `waiter` waits for that mutex until a signal makes it try again.
pub struct TerminalLock {
    pub holder: Pid,
    waiter: Pid,
}

/// How many of the waiter's reads have been interrupted, and the nanoseconds that those took.
static READS: AtomicU64 = AtomicU64::new(0);
static READ_NS: AtomicU64 = AtomicU64::new(0);

impl TerminalLock {
    pub fn new() -> Self {
        extern "C" fn ignore(_: i32) {}
        // SAFETY: the handler does nothing.
        unsafe {
            sigaction(
                SIGUSR1,
                &SigAction::new(SigHandler::Handler(ignore), SaFlags::empty(), SigSet::empty()),
            )
        }
        .expect("a handler");
        let terminal = Box::leak(Box::new(openpty(None, None).expect("a terminal")))
            .slave
            .as_raw_fd() as usize;
        let reader = |name: &str| {
            let (sender, receiver) = mpsc::channel();
            let read_for_ever = move || {
                sender.send(gettid()).expect("a receiver");
                loop {
                    let (start, mut byte) = (Instant::now(), 0_u8);
                    sys::raw(libc::SYS_read, [terminal, &raw mut byte as usize, 1]);
                    READ_NS.fetch_add(start.elapsed().as_nanos() as u64, SeqCst);
                    READS.fetch_add(1, SeqCst);
                }
            };
            thread::Builder::new().name(name.to_owned()).spawn(read_for_ever).expect("a thread");
            let tid = receiver.recv().expect("a thread id");
            wait_until_asleep_in_read(tid);
            tid
        };
        Self { holder: reader("holder"), waiter: reader("waiter") }
    }

    /// Ends one of the waiter's waits.
    pub fn interrupt(&self) {
        let reads = READS.load(SeqCst);
        sys::raw(libc::SYS_tkill, [self.waiter.as_raw() as usize, SIGUSR1 as usize, 0]);
        while READS.load(SeqCst) == reads {
            thread::yield_now();
        }
    }
}

fn wait_until_asleep_in_read(tid: Pid) {
    let call = || fs::read_to_string(format!("/proc/self/task/{tid}/syscall")).expect("a thread");
    while !call().starts_with(&format!("{} ", libc::SYS_read)) {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Makes a thread wait `count` times for a mutex, for at least `millis` each, and then once more until input comes.
/// Prints the id of the thread that holds the mutex, and the nanoseconds of the calls in which the waits ended.
pub fn held_mutex(count: u64, millis: u64) {
    let lock = TerminalLock::new();
    for _ in 0..count {
        thread::sleep(Duration::from_millis(millis));
        lock.interrupt();
        wait_until_asleep_in_read(lock.waiter);
    }
    println!("{} {}", lock.holder, READ_NS.load(SeqCst));
    sys::wait_for_input();
}

/// Has four threads repeat a job for `millis`, and prints the nanoseconds for which they were blocked. That is
/// the time on their own clocks, less the scheduler's totals of running and of waiting for a CPU.
fn fight(millis: u64, job: &(dyn Fn() + Sync)) {
    let awake_ns = || -> u64 {
        let totals = fs::read_to_string("/proc/thread-self/schedstat").expect("schedstat");
        totals.split(' ').take(2).map(|ns| ns.parse::<u64>().expect("a number")).sum()
    };
    let blocked_ns = || {
        let (before_ns, start) = (awake_ns(), Instant::now());
        while start.elapsed() < Duration::from_millis(millis) {
            job();
        }
        (start.elapsed().as_nanos() as u64).saturating_sub(awake_ns() - before_ns)
    };
    let total_ns: u64 = thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(blocked_ns))
            .map(|it| it.join().expect("a thread"))
            .iter()
            .sum()
    });
    println!("{total_ns}");
}

/// Threads fight over `mmap_lock`, which filling a mapping takes for reading, and changing one takes for writing.
pub fn fight_over_memory(millis: u64) {
    fight(millis, &|| Region::small_pages(512).advise(libc::MADV_POPULATE_WRITE).unmap());
}

/// Threads fight over the lock of one inode, by writing to a file in memory.
pub fn fight_over_file(millis: u64) {
    let (file, bytes): (File, _) =
        (tempfile::tempfile_in("/dev/shm").expect("a file"), vec![1; 16 << 20]);
    fight(millis, &|| file.write_all_at(&bytes, 0).expect("room"));
}
