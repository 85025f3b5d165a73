//! Workloads whose threads and processes start, exit, exec and change their names. They test that the
//! profiler follows the traced processes and attributes each call to the right one.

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

/// A thread name that is dangerous to print: it would clear a terminal, break a line or an HTML
/// tag, and is not valid UTF-8.
const HOSTILE_NAME: &CStr = c"\x1b[2J\n;,\"<b> \xff\xc3";

/// Runs `threads` threads that are all alive at once. Each is named `worker-N` and makes `count`
/// `getppid` calls.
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

/// For each byte of input, runs `threads` threads one after another, each making one `getppid` call, and
/// then prints `done`. At most 10,000 threads start per second, however fast the machine is.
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

/// Forks `processes` children one after another, each of which makes `count` `getppid` calls.
pub fn processes(processes: u64, count: u64) {
    for _ in 0..processes {
        waitpid(sys::fork(|| mark(count)), None).expect("a child");
    }
}

/// Re-executes this program `count` times, each time calling `execve` from a thread other than the
/// main thread.
pub fn thread_exec(count: u64) {
    if let Some(left) = count.checked_sub(1) {
        let program = env::current_exe().expect("its own path");
        let exec = move || Command::new(program).args(["thread-exec", &left.to_string()]).exec();
        panic!("{:?}", thread::spawn(exec).join());
    }
}

/// Ends the main thread first. Then a remaining thread makes `count` `getppid` calls, and after the
/// process has exited, its orphaned child makes `count` more.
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

/// Creates a child and a grandchild before printing `ready`. After a byte of input, each of the three
/// processes makes `count` `getppid` calls.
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

/// Makes `count` `getppid` calls under the thread name `before`, twice as many under `wanted`, and four
/// times as many under [`HOSTILE_NAME`].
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

/// Starts `threads` threads that stay in `pause` for ever, prints `ready`, and waits for input.
pub fn stuck(threads: u64) {
    for _ in 0..threads {
        thread::Builder::new().stack_size(64 << 10).spawn(nix::unistd::pause).expect("a thread");
    }
    println!("ready");
    sys::wait_for_input();
}

/// Makes `getppid` calls on `threads` threads until input arrives, and then prints how many calls were
/// made.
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

/// Starts a named thread in `scope`.
pub fn spawn<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() + Send + 'scope,
) {
    thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, work).expect("a thread");
}
