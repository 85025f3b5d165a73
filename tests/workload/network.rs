//! A workload that sends more packets than one CPU can receive, for the tests of softirqs that are
//! concentrated on one CPU.

use std::{
    net::UdpSocket,
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

use crate::sys;

/// Sends 32 UDP flows over loopback from CPU 1, for `millis` milliseconds. Segmentation offload
/// turns each send into 64 packets at the receiver.
pub fn blast(millis: u64) {
    const SEGMENT: i32 = 64;
    sys::pin(1);
    let bind = || UdpSocket::bind("127.0.0.1:0").expect("loopback");
    let flow = |_| {
        let (sender, receiver, segment) = (bind(), bind(), SEGMENT);
        sender.connect(receiver.local_addr().expect("an address")).expect("connect");
        // SAFETY: this socket option takes an `int`, and the pointer and length passed are those of
        // one.
        let set = unsafe {
            libc::setsockopt(
                sender.as_raw_fd(),
                libc::SOL_UDP,
                libc::UDP_SEGMENT,
                (&raw const segment).cast(),
                4,
            )
        };
        assert_eq!(set, 0);
        (sender, receiver)
    };
    let (flows, start) = ((0..32).map(flow).collect::<Vec<_>>(), Instant::now());
    while start.elapsed() < Duration::from_millis(millis) {
        flows.iter().for_each(|(sender, _)| _ = sender.send(&[0; 64 * SEGMENT as usize]));
    }
}
