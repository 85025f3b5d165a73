//! Thin wrappers around syscalls, shared by the workloads. They bypass the standard library, so
//! that a workload makes exactly the syscalls that it claims to make.

use std::time::Duration;

use nix::{
    sched::{CpuSet, sched_setaffinity},
    time::ClockId,
    unistd::{self, ForkResult, Pid},
};

/// Makes `count` marker calls: `getppid` syscalls, which nothing else in the process makes.
#[inline(always)]
pub fn mark(count: u64) {
    for _ in 0..count {
        raw(libc::SYS_getppid, [0; 3]);
    }
}

#[inline(always)]
pub fn raw(number: i64, [a, b, c]: [usize; 3]) -> i64 {
    // SAFETY: callers make only syscalls that write to no memory except the buffers that they pass.
    unsafe { libc::syscall(number, a, b, c, 0, 0, 0) }
}

/// Waits for one byte of standard input. Returns false if the input has ended.
pub fn wait_for_input() -> bool {
    unistd::read(std::io::stdin(), &mut [0]) == Ok(1)
}

pub fn fork(child: impl FnOnce()) -> Pid {
    // SAFETY: workloads fork while no other thread holds a lock.
    match unsafe { unistd::fork() }.expect("fork") {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            child();
            // SAFETY: `_exit` only ends the process.
            unsafe { libc::_exit(0) }
        }
    }
}

pub fn pin(cpu: u64) {
    let mut cpus = CpuSet::new();
    cpus.set(cpu as usize).expect("a CPU number");
    sched_setaffinity(Pid::from_raw(0), &cpus).expect("the CPU is online");
}

/// Returns the CPU time that this process has used so far.
pub fn cpu_time() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().expect("a clock").into()
}
