//! Waits on futexes.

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

const HOLD: Duration = Duration::from_millis(10);

fn futex(word: &AtomicU32, operation: i32, value: u32, timeout: Option<&libc::timespec>) {
    let timeout = timeout.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the word and the timeout outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, timeout, 0, 0) };
}

/// `waiter` waits 10 ms, `rounds` times. Either `holder` sleeps that long before it wakes it; or it
/// wakes it at once and then keeps its CPU, at real-time priority.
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

/// The threads of [`handoff`], but each holds the lock only for a moment of its 10 ms.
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

/// How many of this process's threads are in `futex` or `futex_waitv`.
fn waiting_threads() -> usize {
    let is_waiting = |task: &fs::DirEntry| {
        let call = fs::read_to_string(task.path().join("syscall")).expect("a thread's call");
        [libc::SYS_futex, libc::SYS_futex_waitv]
            .iter()
            .any(|number| call.starts_with(&format!("{number} ")))
    };
    fs::read_dir("/proc/self/task").expect("/proc").flatten().filter(is_waiting).count()
}

/// One thread for each way to wait, named after it. The main thread ends them all a second after they began to wait.
pub fn every_wait() {
    let (mutex, signalled, condition) = (Mutex::new(()), Mutex::new(false), Condvar::new());
    let [pi, vectored, never] = [nix::unistd::gettid().as_raw() as u32, 0, 0].map(AtomicU32::new);
    // SAFETY: `sem_init` is about to fill it.
    let mut semaphore: libc::sem_t = unsafe { std::mem::zeroed() };
    let semaphore = &raw mut semaphore as usize;
    // SAFETY: the semaphore outlives the threads. As PostgreSQL's, it is shared between processes.
    unsafe { libc::sem_init(semaphore as _, 1, 0) };
    let guard = mutex.lock();
    thread::scope(|scope| {
        spawn(scope, "mutex", || drop(mutex.lock()));
        // SAFETY: as above.
        spawn(scope, "semaphore", || _ = unsafe { libc::sem_wait(semaphore as _) });
        spawn(scope, "condition", || {
            drop(condition.wait_while(signalled.lock().expect("a lock"), |is_set| !*is_set))
        });
        spawn(scope, "pi", || futex(&pi, libc::FUTEX_LOCK_PI, 0, None));
        spawn(scope, "vector", || {
            // The value, the address, and the flag for a 32-bit word.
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
        // SAFETY: as above.
        unsafe { libc::sem_post(semaphore as _) };
        *signalled.lock().expect("a lock") = true;
        condition.notify_one();
        futex(&pi, libc::FUTEX_UNLOCK_PI, 0, None);
        vectored.store(1, SeqCst);
        futex(&vectored, libc::FUTEX_WAKE, 1, None);
    });
}

/// Times out after a second, in which it is stopped and continued.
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

/// `waiter` is woken 80 times, by eight threads in turn.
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

/// Threads take turns to write to `$FILE` and sync it, as a database does with its log.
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
