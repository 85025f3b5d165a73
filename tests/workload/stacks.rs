//! Known call paths. Nothing here is built with frame pointers.

use std::{
    fs,
    hint::black_box,
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::{SigHandler, Signal, raise, signal};

use crate::sys;

/// The number keeps the linker from merging callers, and the call from being a jump.
macro_rules! callers {
    ($($name:ident = $number:literal),*) => {$(
        #[inline(never)]
        fn $name(work: &dyn Fn()) {
            black_box(work)();
            black_box($number);
        }
    )*};
}

callers!(three_quarters = 1, one_quarter = 2, left = 3, right = 4, interrupted = 5);

/// Two callers share the same work, 3:1: spinning (0), syscalls (1) or sleep (2). The first two go on
/// until the process has had this much CPU time, however busy the machine is.
pub fn split(kind: u64, millis: u64) {
    let work = || match kind {
        0 => (0..50_000).for_each(|step| _ = black_box(step)),
        1 => sys::mark(100),
        _ => thread::sleep(Duration::from_micros(200)),
    };
    let (wanted, start) = (Duration::from_millis(millis), Instant::now());
    let spent = || if kind < 2 { sys::cpu_time() } else { start.elapsed() };
    // Reading the CPU time is a syscall, so the loop itself goes by the wall clock.
    while let Some(left) = wanted.checked_sub(spent()) {
        let start = Instant::now();
        while start.elapsed() <= left {
            (0..3).for_each(|_| three_quarters(&work));
            one_quarter(&work);
        }
    }
}

/// A signal's handler reads the clock, which the vDSO answers, for a second.
pub fn in_handler() {
    #[inline(never)]
    extern "C" fn handler(_: i32) {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(1) {}
    }
    // SAFETY: the handler only reads the clock.
    unsafe { signal(Signal::SIGUSR1, SigHandler::Handler(handler)) }.expect("a handler");
    interrupted(&|| raise(Signal::SIGUSR1).expect("a signal"));
}

/// Sleeps once at the end of each path of so many turns that has an even number to the right, up to a count.
pub fn paths(length: u32, count: usize) {
    fn descend(turns: u32, left_to_go: u32) {
        let onward = || descend(turns >> 1, left_to_go - 1);
        match (left_to_go, turns & 1) {
            (0, _) => thread::sleep(Duration::from_millis(1)),
            (_, 0) => left(&onward),
            _ => right(&onward),
        }
    }
    (0..1_u32 << length)
        .filter(|turns| turns.count_ones() % 2 == 0)
        .take(count)
        .for_each(|turns| descend(turns, length));
}

/// Sleeps beneath this many frames of 8 kB.
#[inline(never)]
pub fn deep(frames: u64) {
    let room = black_box([0_u8; 8192]);
    if frames == 0 {
        thread::sleep(Duration::from_millis(200))
    } else {
        deep(frames - 1)
    }
    black_box(&room);
}

/// Spins in generated code, with a name in its perf map that is made to hurt.
pub fn jit() {
    // push rbp; mov rbp, rsp; dec rdi; jnz back; pop rbp; ret
    const CODE: [u8; 11] = [0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3];
    let (all, private) = (
        libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    );
    // SAFETY: the page is new, and the code is a whole function.
    let spin: extern "C" fn(u64) = unsafe {
        let page = libc::mmap(std::ptr::null_mut(), CODE.len(), all, private, -1, 0);
        page.cast::<[u8; 11]>().write(CODE);
        std::mem::transmute(page)
    };
    let line =
        format!("{:x} {:x} jitted;<script>alert(1)</script>\"\x1b[2J", spin as usize, CODE.len());
    let map = format!("/tmp/perf-{}.map", std::process::id());
    fs::write(map, [line.as_bytes(), b"\xff\xe2\x82 1 2\n"].concat()).expect("a perf map");
    nix::sys::prctl::set_name(c"# a;b\n<i>\xff").expect("a name");
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(500) {
        spin(10_000_000);
    }
}

/// Threads that each sleep a millisecond at a time.
pub fn nappers(threads: u64, millis: u64) {
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                left(&|| (0..millis).for_each(|_| thread::sleep(Duration::from_millis(1))))
            });
        }
    });
}
