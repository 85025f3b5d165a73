//! How the probes describe TCP connections.
//!
//! The subject is the two words of the peer's address in its IPv6 form, then the service's port. A dropped
//! packet has the kernel's reason in the upper half of that last word, and is counted in the first amount.
//! The part of the tag is the [`direction`].

use bytemuck::{Pod, Zeroable};

use crate::wide::{AMOUNTS, Operation, mix};

/// Which side opened a connection.
pub mod direction {
    pub const OUTGOING: u32 = 0;
    pub const INCOMING: u32 = 1;
    pub const LISTENING: u32 = 2;
}

/// The indices of a connection's amounts.
pub mod amount {
    pub const OPENED: usize = 0;
    pub const SENT_BYTES: usize = 1;
    pub const RECEIVED_BYTES: usize = 2;
    pub const RETRANSMISSIONS: usize = 3;
    pub const WINDOW_LIMITED_JIFFIES: usize = 4;
    pub const HELD_WRITES: usize = 5;
    pub const HELD_NS: usize = 6;
    pub const LISTEN_OVERFLOWS: usize = 7;
    /// Only a listener has overflows and only an outgoing connection can fail, so they share an index.
    pub const FAILED: usize = LISTEN_OVERFLOWS;
}

/// What a pass over the targets' sockets does: the values of [`crate::control::Control::socket_pass`].
pub mod pass {
    /// Only look for writes that are being held back.
    pub const GLANCE: u64 = 0;
    /// Also report the counters of every socket whose process is known.
    pub const READ: u64 = 1;
    /// Report the counters of every socket, because an interval ends.
    pub const READ_ALL: u64 = 2;
}

/// How many sockets' keys one element of their map holds, and how many elements one run of a probe looks at.
pub const KEYS_PER_PAGE: usize = 256;
pub const PAGES_PER_RUN: u32 = 16;
/// The key of a slot whose socket has closed. A free slot has zero, and any other the address of its `tcp_sock`.
pub const CLOSED_KEY: u64 = 1;

/// One element of the `SOCKET_KEYS` map.
pub type Keys = [u64; KEYS_PER_PAGE];

/// What the probes keep for each of the targets' sockets.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Socket {
    pub operation: Operation,
    /// The start of the capture or tracing window that the rest belongs to, or zero once the socket has closed.
    pub start_ns: u64,
    /// The [`Ends::hash`] under which the socket is listed, or zero if it has no port yet.
    pub ends_hash: u64,
    /// Whether the socket is charged to its listener's process, because no process has been seen to hold it.
    pub is_unclaimed: u64,
    /// The numbers of the search of open files that chose the socket's process, and of the last that saw that
    /// process have it open.
    pub claimed_in: u32,
    pub seen_in: u32,
    /// Whether Nagle's algorithm was off when the counters were last read.
    pub has_no_delay: u64,
    /// The sequence number of the last write that was seen held back, plus one.
    pub held_sequence: u64,
    /// The segments that have been reported.
    pub segments: u64,
    /// For each of the kernel's counters among the [`amount`]s, how much has been reported. For the others, how
    /// much has not.
    pub amounts: [u64; AMOUNTS],
}

/// The key under which a socket is found from a packet's headers. Addresses are in their IPv6 form, and ports
/// in the network's byte order. A listener has its network namespace in place of the peer's address.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Ends {
    pub local: [u64; 2],
    pub peer: [u64; 2],
    pub local_port: u32,
    pub peer_port: u32,
}

impl Ends {
    #[inline(always)]
    pub const fn hash(&self) -> u64 {
        let ports = (self.local_port as u64) << 32 | self.peer_port as u64;
        mix(mix(mix(mix(mix(0, self.local[0]), self.local[1]), self.peer[0]), self.peer[1]), ports)
            | 1
    }
}

/// The IPv6 form of an IPv4 address, given its bytes as they lie in memory.
#[inline(always)]
pub const fn mapped(address: u32) -> [u64; 2] {
    let [a, b, c, d] = address.to_ne_bytes();
    [0, u64::from_ne_bytes([0, 0, 0xff, 0xff, a, b, c, d])]
}

/// The sending side of a connection. Sequence numbers wrap around.
#[derive(Clone, Copy, Debug)]
pub struct Sender {
    /// The first byte that has not been acknowledged, and the first that has not been sent.
    pub unacknowledged: u32,
    pub unsent: u32,
    /// The end of all that the program has written.
    pub written: u32,
    /// The end of the last segment that was sent although it was not full.
    pub small_end: u32,
    pub segment_bytes: u32,
    pub window_bytes: u32,
}

impl Sender {
    /// Whether Nagle's algorithm, if it is on, keeps back what is unsent: that is less than a segment and fits
    /// the peer's window, and an earlier small segment has not been acknowledged.
    #[inline(always)]
    pub const fn holds_small_write(self) -> bool {
        let waiting = self.written.wrapping_sub(self.unsent);
        let in_flight = self.unsent.wrapping_sub(self.unacknowledged);
        let small = self.small_end.wrapping_sub(self.unacknowledged);
        (waiting != 0)
            & (waiting < self.segment_bytes)
            & (small != 0)
            & (small <= in_flight)
            & (self.written.wrapping_sub(self.unacknowledged) <= self.window_bytes)
    }
}

/// How much a 32-bit counter has grown since `before`. A reading that is older than `before` gives zero.
#[inline(always)]
pub const fn growth(before: u64, now: u32) -> u64 {
    let step = now.wrapping_sub(before as u32);
    if step as i32 > 0 { step as u64 } else { 0 }
}
