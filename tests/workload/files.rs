//! Workloads that make known numbers of calls on files, for the tests of disks and of kernel functions.

use std::{
    env,
    fs::File,
    io::{Read, Write},
    time::Instant,
};

use crate::sys;

/// Appends a page to `$FILE` and syncs it, `count` times. Prints the nanoseconds that the syncs took.
pub fn syncs(count: u64) {
    let mut file = File::create(env::var_os("FILE").expect("$FILE")).expect("a writable file");
    let mut sync = |_| {
        file.write_all(&[1; 4096]).expect("room");
        let start = Instant::now();
        file.sync_data().expect("a sync");
        start.elapsed().as_nanos()
    };
    println!("{}", (0..count).map(&mut sync).sum::<u128>());
}

/// Reads one byte of `/dev/zero`, `count` times.
pub fn reads(count: u64) {
    let mut zeroes = File::open("/dev/zero").expect("/dev/zero");
    (0..count).for_each(|_| zeroes.read_exact(&mut [0]).expect("a byte"));
}

/// Puts an epoll instance inside a new one, `depth` times. Each time, the kernel looks for a loop by calling a
/// function recursively, once for each instance that is already in the chain.
pub fn nested_epolls(depth: u64) {
    let create = || sys::raw(libc::SYS_epoll_create1, [0; 3]) as i32;
    (0..depth).fold(create(), |inner, _| {
        let (outer, mut event) = (create(), libc::epoll_event { events: 0, u64: 0 });
        // SAFETY: the event outlives the call.
        assert_eq!(unsafe { libc::epoll_ctl(outer, libc::EPOLL_CTL_ADD, inner, &mut event) }, 0);
        outer
    });
}
