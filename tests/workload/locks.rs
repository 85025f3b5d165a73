//! Workloads that wait on futexes for known lengths of time, with known wakers. The tests of the
//! futex collector and of the findings about locks run them.

use std::{
    fs::{self, File},
    io::Write,
    sync::{
        Condvar, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::{Signal, kill};

use crate::{sys, tasks::spawn};

/// How long a lock is held in each round.
const HOLD: Duration = Duration::from_millis(10);

fn futex(word: &AtomicU32, operation: i32, value: u32, timeout: Option<&libc::timespec>) {
    let timeout = timeout.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the futex word and the timeout, to which the syscall gets pointers, outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, timeout, 0, 0) };
}

/// Makes the thread `waiter` wait 10 ms on a futex, `rounds` times. Normally the thread `holder`
/// sleeps that long before it wakes the waiter. With `is_cpu_late`, the holder wakes the waiter
/// almost at once and then spins on their shared CPU at real-time priority, so that the wait is
/// spent in the run queue.
pub fn handoff(is_cpu_late: bool, rounds: u64) {
    let word = AtomicU32::new(0);
    sys::pin(0);
    thread::scope(|scope| {
        spawn(scope, "waiter", || {
            for round in 0..rounds as u32 {
                while word.load(SeqCst) == round {
                    futex(&word, libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, round, None);
                }
            }
        });
        spawn(scope, "holder", || {
            let priority = libc::sched_param { sched_priority: 1 };
            assert_eq!(
                sys::raw(
                    libc::SYS_sched_setscheduler,
                    [0, libc::SCHED_FIFO as usize, &raw const priority as usize]
                ),
                0
            );
            for _ in 0..rounds {
                thread::sleep(if is_cpu_late { HOLD / 10 } else { HOLD });
                word.fetch_add(1, SeqCst);
                futex(&word, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1, None);
                let start = Instant::now();
                while is_cpu_late && start.elapsed() < HOLD {}
            }
        });
    });
}

/// The uncontended counterpart of [`handoff`]: the same two threads take a lock every 10 ms, but
/// hold it only for a moment.
pub fn free_lock(rounds: u64) {
    let turns = Mutex::new(0);
    let take_turn = |_| {
        thread::sleep(HOLD);
        *turns.lock().expect("a lock") += 1;
    };
    sys::pin(0);
    thread::scope(|scope| {
        for name in ["waiter", "holder"] {
            spawn(scope, name, || (0..rounds).for_each(take_turn));
        }
    });
}

/// Counts this process's threads that are inside `futex` or `futex_waitv`.
fn waiting_threads() -> usize {
    let is_waiting = |task: &fs::DirEntry| {
        let call = fs::read_to_string(task.path().join("syscall")).expect("a thread's call");
        [libc::SYS_futex, libc::SYS_futex_waitv]
            .iter()
            .any(|number| call.starts_with(&format!("{number} ")))
    };
    fs::read_dir("/proc/self/task").expect("/proc").flatten().filter(is_waiting).count()
}

/// Starts one thread for each way to wait on a futex, and names the thread after that way. All the
/// waits end a second after the threads began to wait.
pub fn every_wait() {
    let (mutex, signalled, condition) = (Mutex::new(()), Mutex::new(false), Condvar::new());
    let [pi, vectored, never] = [nix::unistd::gettid().as_raw() as u32, 0, 0].map(AtomicU32::new);
    // SAFETY: all zeroes are a valid `sem_t`, and `sem_init` initialises it before any use.
    let mut semaphore: libc::sem_t = unsafe { std::mem::zeroed() };
    let semaphore = &raw mut semaphore as usize;
    // SAFETY: the semaphore outlives the threads. It is process-shared, as PostgreSQL's are.
    unsafe { libc::sem_init(semaphore as _, 1, 0) };
    let guard = mutex.lock();
    thread::scope(|scope| {
        spawn(scope, "mutex", || drop(mutex.lock()));
        // SAFETY: the semaphore is initialised, and outlives this thread.
        spawn(scope, "semaphore", || _ = unsafe { libc::sem_wait(semaphore as _) });
        spawn(scope, "condition", || {
            drop(condition.wait_while(signalled.lock().expect("a lock"), |is_set| !*is_set))
        });
        spawn(scope, "pi", || futex(&pi, libc::FUTEX_LOCK_PI, 0, None));
        spawn(scope, "vector", || {
            // A `struct futex_waitv`: the expected value, the address, and the flag for a 32-bit
            // word.
            let waiter = [0, vectored.as_ptr() as u64, 2];
            sys::raw(libc::SYS_futex_waitv, [waiter.as_ptr() as usize, 1, 0]);
        });
        while waiting_threads() < 5 {
            thread::sleep(HOLD);
        }
        spawn(scope, "timeout", || {
            futex(&never, libc::FUTEX_WAIT, 0, Some(&libc::timespec { tv_sec: 1, tv_nsec: 0 }))
        });
        thread::sleep(Duration::from_secs(1));
        drop(guard);
        // SAFETY: the semaphore is initialised, and outlives this scope.
        unsafe { libc::sem_post(semaphore as _) };
        *signalled.lock().expect("a lock") = true;
        condition.notify_one();
        futex(&pi, libc::FUTEX_UNLOCK_PI, 0, None);
        vectored.store(1, SeqCst);
        futex(&vectored, libc::FUTEX_WAKE, 1, None);
    });
}

/// Waits on a futex until a one-second timeout. During the wait, a child stops this process with
/// SIGSTOP and resumes it with SIGCONT.
pub fn stopped_wait() {
    let parent = nix::unistd::getpid();
    sys::fork(|| {
        for signal in [Signal::SIGSTOP, Signal::SIGCONT] {
            thread::sleep(Duration::from_millis(100));
            kill(parent, signal).expect("a parent");
        }
    });
    let second = libc::timespec { tv_sec: 1, tv_nsec: 0 };
    futex(&AtomicU32::new(0), libc::FUTEX_WAIT, 0, Some(&second));
}

/// Wakes the thread `waiter` 80 times, from eight threads that take turns.
pub fn many_wakers() {
    let (word, start) = (AtomicU32::new(0), Instant::now());
    thread::scope(|scope| {
        spawn(scope, "waiter", || {
            while let round @ ..80 = word.load(SeqCst) {
                futex(&word, libc::FUTEX_WAIT, round, None);
            }
        });
        for first in 1..=8 {
            let word = &word;
            spawn(scope, "waker", move || {
                for turn in 0..10 {
                    thread::sleep((HOLD * (first + 8 * turn)).saturating_sub(start.elapsed()));
                    word.fetch_add(1, SeqCst);
                    futex(word, libc::FUTEX_WAKE, 1, None);
                }
            });
        }
    });
}

/// Runs threads that each append to `$FILE` and sync it `count` times under one lock, as a database
/// does with its log.
pub fn commits(threads: u64, count: u64) {
    let file = File::options().write(true).open(std::env::var_os("FILE").expect("$FILE"));
    let log = Mutex::new(file.expect("a writable file"));
    let commit = |_| {
        let mut log = log.lock().expect("a lock");
        log.write_all(&[0; 4096]).and_then(|()| log.sync_data()).expect("a sync");
        drop(log);
        thread::sleep(HOLD / 10);
    };
    thread::scope(|scope| {
        (0..threads).for_each(|_| spawn(scope, "committer", || (0..count).for_each(commit)))
    });
}
