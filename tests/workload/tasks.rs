//! Threads and processes that come, go and change.

use std::{
    env,
    ffi::CStr,
    os::unix::process::CommandExt,
    process::Command,
    sync::{
        Barrier,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use nix::sys::{prctl, wait::waitpid};

use crate::sys::{self, mark};

/// Would clear a terminal, break a line or a tag, and is not UTF-8.
const HOSTILE_NAME: &CStr = c"\x1b[2J\n;,\"<b> \xff\xc3";

/// All are alive at once, each named `worker-N` and making `count` marker calls.
pub fn threads(threads: u64, count: u64) {
    let barrier = Barrier::new(threads as usize);
    thread::scope(|scope| {
        for index in 0..threads {
            let builder =
                thread::Builder::new().name(format!("worker-{index}")).stack_size(64 << 10);
            let work = || {
                barrier.wait();
                mark(count);
            };
            builder.spawn_scoped(scope, work).expect("a thread");
        }
    });
}

/// For each byte of input: this many threads in turn, one marker call each; then it prints `done`.
/// However fast the machine, it starts at most 10,000 a second.
pub fn thread_churn(threads: u64) {
    const BATCH: u64 = 100;
    const BATCH_TIME: Duration = Duration::from_millis(10);
    while sys::wait_for_input() {
        for first in (0..threads).step_by(BATCH as usize) {
            let start = Instant::now();
            for _ in first..threads.min(first + BATCH) {
                thread::spawn(|| mark(1)).join().expect("a thread");
            }
            thread::sleep(BATCH_TIME.saturating_sub(start.elapsed()));
        }
        println!("done");
    }
}

pub fn processes(processes: u64, count: u64) {
    for _ in 0..processes {
        waitpid(sys::fork(|| mark(count)), None).expect("a child");
    }
}

/// A thread that is not the leader calls `execve`, `count` times over.
pub fn thread_exec(count: u64) {
    if let Some(left) = count.checked_sub(1) {
        let program = env::current_exe().expect("its own path");
        let exec = move || Command::new(program).args(["thread-exec", &left.to_string()]).exec();
        panic!("{:?}", thread::spawn(exec).join());
    }
}

/// The main thread exits. Then a thread, and after its end an orphan, make `count` marker calls each.
pub fn outlive_main(count: u64) {
    let later = move || {
        thread::sleep(Duration::from_millis(700));
        mark(count);
    };
    thread::spawn(move || {
        later();
        sys::fork(later);
        std::process::exit(0);
    });
    sys::raw(libc::SYS_exit, [0; 3]);
}

/// A parent, a child and a grandchild exist before `ready`; then each makes `count` marker calls.
pub fn family(count: u64) {
    let work_after = |descendant| {
        waitpid(descendant, None).expect("a child");
        mark(count);
    };
    work_after(sys::fork(|| {
        work_after(sys::fork(|| {
            println!("ready");
            sys::wait_for_input();
            mark(count);
        }));
    }));
}

/// `count` marker calls under the name `before`, twice as many as `wanted`, and four times as many
/// under a hostile name.
pub fn named(count: u64) {
    for (name, times) in [(c"before", 1), (c"wanted", 2), (HOSTILE_NAME, 4)] {
        prctl::set_name(name).expect("a name");
        mark(count * times);
    }
}

pub fn on_cpu(cpu: u64, count: u64) {
    sys::pin(cpu);
    mark(count);
}

/// This many threads that never leave `pause`.
pub fn stuck(threads: u64) {
    for _ in 0..threads {
        thread::Builder::new().stack_size(64 << 10).spawn(nix::unistd::pause).expect("a thread");
    }
    println!("ready");
    sys::wait_for_input();
}

/// This many threads make marker calls until there is input. Then it prints how many they made.
pub fn until_input(threads: u64) {
    const BATCH: u64 = 1000;
    let (is_over, calls) = (AtomicBool::new(false), AtomicU64::new(0));
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    mark(BATCH);
                    calls.fetch_add(BATCH, SeqCst);
                }
            });
        }
        sys::wait_for_input();
        is_over.store(true, SeqCst);
    });
    println!("{}", calls.into_inner());
}

/// Starts a thread with this name.
pub fn spawn<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() + Send + 'scope,
) {
    thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, work).expect("a thread");
}
