//! The collector of the targets' TCP connections, and of the packets of theirs that the kernel drops.

use std::{net::Ipv6Addr, time::Duration};

use nix::time::ClockId;
use profiler_common::{
    layout::Field::*,
    tcp::{KEYS_PER_PAGE, amount},
    wide::AMOUNTS,
};

use crate::{
    capture::{
        Collector, Constant, Hook, Lookups, Preset, Rows, Stream, WideRow, WideRows, WideSubject,
        checks, sockets,
    },
    model::{
        Label, Row, collector,
        families::{self, CONNECTIONS},
    },
};

pub const ALL: &[&Collector] = &[&COLLECTOR];

const DROP_REASONS: &str = "skb_drop_reason";

pub const COLLECTOR: Collector = Collector {
    provides: Some("TCP connections"),
    is_refinement: true,
    presets: &[Preset::Subsystems],
    checks: &[checks::lockdown],
    hooks: &[
        Hook::raw("socket_changed_state", "inet_sock_set_state"),
        Hook::raw("packet_dropped", "kfree_skb"),
        Hook::iterator(sockets::FINDER, "task_file"),
        Hook::iterator(sockets::READER, "task"),
    ],
    fields: &[
        SocketSock,
        SockFamily,
        SockProtocol,
        SockType,
        SockFlags,
        SockState,
        SockLocal4,
        SockPeer4,
        SockPeerPort,
        SockLocalPort,
        SockBacklog,
        SockDrops,
        TcpRoundTrip,
        TcpSegments,
        TcpSentBytes,
        TcpResentBytes,
        TcpReceivedBytes,
        TcpRetransmissions,
        TcpLimitTimes,
        TcpLimitSince,
        TcpUnacknowledged,
        TcpUnsent,
        TcpWritten,
        TcpSmallEnd,
        TcpSegmentBytes,
        TcpWindow,
        PacketInput,
        PacketHead,
        PacketNetworkHeader,
    ],
    constants: &[
        Constant::Bits { global: "TCP_NAGLE_BIT", path: "tcp_sock.nonagle" },
        Constant::Bits { global: "TCP_LIMIT_BIT", path: "tcp_sock.chrono_type" },
        Constant::Enumerator { enumeration: DROP_REASONS, name: "SKB_DROP_REASON_NOT_SPECIFIED" },
        Constant::Enumerator { enumeration: DROP_REASONS, name: "SKB_DROP_REASON_QUEUE_PURGE" },
    ],
    enumerations: &[DROP_REASONS],
    streams: &[
        Stream {
            global: "TCP_STREAM",
            family: &families::OUTGOING,
            rows: Rows::Wide(WideRows { row, add_amounts }),
        },
        Stream {
            global: "PACKET_DROP_STREAM",
            family: &families::OUTGOING,
            rows: Rows::Wide(WideRows { row: drop_row, add_amounts: add_drops }),
        },
    ],
    families: &CONNECTIONS,
    // One pass of an iterator.
    descriptors: 1,
    enable: |config| {
        config.socket_slots =
            (config.cell_capacity / 4).next_power_of_two().max(KEYS_PER_PAGE as u32)
    },
    ..Collector::new(collector::NET)
};

fn row(subject: WideSubject, _: &mut Lookups) -> WideRow {
    let [first, second, port] = subject.words;
    let host = Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>([first, second]))
        .to_canonical()
        .to_string()
        .into();
    WideRow::new(
        CONNECTIONS[subject.part as usize % CONNECTIONS.len()]
            .key(Label::Endpoint { host, port: port as u16 }),
    )
}

fn add_amounts(amounts: &[u64; AMOUNTS], id: &WideRow, row: &mut Row) {
    use families::amount::*;
    let is_listener = id.key.family == &families::LISTENERS;
    for (name, index) in [
        (OPENED, amount::OPENED),
        (SENT_BYTES, amount::SENT_BYTES),
        (RECEIVED_BYTES, amount::RECEIVED_BYTES),
        (RETRANSMISSIONS, amount::RETRANSMISSIONS),
        (HELD_WRITES, amount::HELD_WRITES),
        (HELD_NS, amount::HELD_NS),
        if is_listener {
            (LISTEN_OVERFLOWS, amount::LISTEN_OVERFLOWS)
        } else {
            (FAILED, amount::FAILED)
        },
    ] {
        row.add_amount(name, amounts[index]);
    }
    if let jiffies @ 1.. = amounts[amount::WINDOW_LIMITED_JIFFIES] {
        // The coarse clock advances once in each jiffy.
        let jiffy = ClockId::CLOCK_MONOTONIC_COARSE.res().map(Duration::from).unwrap_or_default();
        row.add_amount(WINDOW_LIMITED_NS, jiffies * jiffy.as_nanos() as u64);
    }
}

fn drop_row(subject: WideSubject, lookups: &mut Lookups) -> WideRow {
    let number = (subject.words[2] >> 32) as u32;
    let name = lookups
        .enumerator(DROP_REASONS, number)
        .map(|name| name.trim_start_matches("SKB_DROP_REASON_").to_owned());
    WideRow {
        part: Some(name.unwrap_or_else(|| format!("reason {number:#x}")).into()),
        ..row(subject, lookups)
    }
}

fn add_drops(amounts: &[u64; AMOUNTS], id: &WideRow, row: &mut Row) {
    row.parts
        .entry(id.part.clone().unwrap_or(crate::model::OTHER.into()))
        .or_default()
        .add(amounts[0], 0);
}
