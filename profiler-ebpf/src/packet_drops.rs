//! Counts the packets of the targets' TCP connections that the kernel drops, by its reason.
//!
//! Hook: `kfree_skb`, which fires for dropped packets and not for delivered ones. Only the addresses and ports in a
//! packet's headers are read.
//! Yields: a count for each connection and reason, as [`profiler_common::tcp`] describes it.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use profiler_common::{
    layout::Field,
    tcp::{Ends, mapped},
};

use crate::{
    config::{constant, stream},
    kernel::{copy_from, offset},
    meter::metered,
    sockets::{self, PROTOCOL_TCP, Slot},
    wide::{self, Measurement},
};

stream!(
    /// The dropped packets, which are not timed.
    PACKET_DROP_STREAM
);
constant!(
    /// The running kernel's first reason that stands for a drop, from `enum skb_drop_reason`.
    SKB_DROP_REASON_NOT_SPECIFIED: u32
);
constant!(
    /// The reason with which the kernel discards the unread data of a socket that closes. The network lost nothing then.
    SKB_DROP_REASON_QUEUE_PURGE: u32
);

#[raw_tracepoint]
fn packet_dropped(context: RawTracePointContext) -> Option<()> {
    metered!(Device, count(context.arg(0), context.arg(2)))
}

#[inline(always)]
fn count(packet: usize, reason: u32) -> Option<()> {
    if reason < SKB_DROP_REASON_NOT_SPECIFIED.get() || reason == SKB_DROP_REASON_QUEUE_PURGE.get() {
        return None;
    }
    let (start_ns, to) = (sockets::start_ns()?, receiver(packet)?);
    let from =
        Ends { local: to.peer, peer: to.local, local_port: to.peer_port, peer_port: to.local_port };
    // Both ends can be targets. A packet is its sender's until a device has received it.
    let has_arrived = copy_from::<u32>(packet + offset(Field::PacketInput))? != 0;
    let (near, far) = if has_arrived { (&to, &from) } else { (&from, &to) };
    let mut operation = Slot::with_ends(near, start_ns)
        .or_else(|| Slot::with_ends(far, start_ns))?
        .socket
        .operation;
    operation.subject[2] |= u64::from(reason) << 32;
    let mut drop = Measurement::new(operation.tag.with_stream(PACKET_DROP_STREAM.get()), 0);
    (drop.count, drop.amounts[0]) = (0, 1);
    wide::record(&mut operation, &mut drop);
    None
}

/// The key of the socket that a TCP packet is addressed to.
#[inline(always)]
fn receiver(packet: usize) -> Option<Ends> {
    let start: u16 = copy_from(packet + offset(Field::PacketNetworkHeader))?;
    let header = copy_from::<usize>(packet + offset(Field::PacketHead))? + usize::from(start);
    let first: [u8; 10] = copy_from(header)?;
    let (peer, local, length) = match first[0] >> 4 {
        4 if u16::from(first[9]) == PROTOCOL_TCP => {
            let [source, destination]: [u32; 2] = copy_from(header + 12)?;
            (mapped(source), mapped(destination), 4 * usize::from(first[0] & 0xf))
        }
        6 if u16::from(first[6]) == PROTOCOL_TCP => {
            (copy_from(header + 8)?, copy_from(header + 24)?, 40)
        }
        _ => return None,
    };
    let [peer_port, local_port]: [u16; 2] = copy_from(header + length)?;
    Some(Ends { local, peer, local_port: local_port.into(), peer_port: peer_port.into() })
}
