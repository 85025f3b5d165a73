//! The output of `profiler net`: the targets' TCP connections by peer and port, and what held them up.

use std::cmp::Reverse;

use super::{
    common::{Options, header, split_top},
    rows,
};
use crate::{
    document::{Block, Cell, Chart, Column, Table},
    model::{
        Key, Label, Profile, Row,
        families::{INCOMING, LISTENERS, OUTGOING, amount, is_needless_packet},
    },
    query::Query,
    words::{count, counted, duration},
};

pub fn all(profile: &Profile, options: Options) -> Vec<Block> {
    let threads = Query::threads(profile).list(&OUTGOING);
    let mut blocks = vec![header(
        &format!("{} sent", counted(threads.count(), "TCP segment", "TCP segments")),
        profile,
    )];
    blocks.extend(advice(&threads));
    blocks.extend(rows::summary_then_each(&threads, &OUTGOING, options, rank, &|query| {
        table(query, options)
    }));
    if !threads.has_rows() {
        blocks.push(Block::Line(
            "No TCP connection of the targets had any traffic. Unix sockets are not shown."
                .to_owned(),
        ));
    }
    blocks
}

/// Ranks connections by the time that they waited. A mishap that has only a count stands for TCP's least timeout.
fn rank(row: &Row) -> u64 {
    const TIMEOUT_NS: u64 = 200_000_000;
    let mishaps: u64 = [amount::RETRANSMISSIONS, amount::LISTEN_OVERFLOWS, amount::FAILED]
        .map(|name| row.amount(name))
        .into_iter()
        .fold(0, u64::saturating_add);
    let held_up_ns = row.amount(amount::WINDOW_LIMITED_NS) + row.amount(amount::HELD_NS);
    (row.time_ns() + held_up_ns).saturating_add(mishaps.saturating_mul(TIMEOUT_NS))
}

/// A sentence for each kind of delay whose cure is in the targets' own hands.
fn advice(threads: &Query) -> Vec<Block> {
    let sum = |name| threads.sum(|row| row.amount(name));
    let held = (sum(amount::HELD_WRITES) != 0).then(|| {
        format!(
            "{} about {} for the acknowledgement of an earlier one. Setting TCP_NODELAY, or writing each message at once, avoids that.",
            counted(sum(amount::HELD_WRITES), "small write waited", "small writes waited"),
            duration(sum(amount::HELD_NS))
        )
    });
    let overflows = (sum(amount::LISTEN_OVERFLOWS) != 0).then(|| {
        format!(
            "A listener dropped {}, which nearly always means that its queue was full. Accept faster, or raise the backlog and net.core.somaxconn.",
            counted(sum(amount::LISTEN_OVERFLOWS), "attempt to connect", "attempts to connect")
        )
    });
    held.into_iter().chain(overflows).flat_map(|text| [Block::Space, Block::Prose(text)]).collect()
}

fn title(Key { family, label }: &Key) -> String {
    match label {
        Label::Endpoint { host, port } if *family == &INCOMING => {
            format!("from {host} to :{port}")
        }
        _ if *family == &INCOMING => format!("from {label}"),
        _ if *family == &LISTENERS => format!("listener {label}"),
        _ => format!("to {label}"),
    }
}

/// The connections of some threads, or `None` if they have none.
pub fn table(threads: &Query, options: Options) -> Option<Block> {
    let mut ranked = threads.list(&OUTGOING).by_key();
    ranked.sort_by_key(|(_, row)| Reverse(rank(row)));
    let (shown, rest) = split_top(&ranked, options.top);
    let mut others = Row::default();
    rest.iter().for_each(|(_, row)| others.add(row));
    let others = (!rest.is_empty()).then(|| (format!("({} more)", rest.len()), &others));

    let headings = ["SEGMENTS", "RETRANS", "RTT P50", "RTT P99", "SENT", "RECEIVED"]
        .map(|heading| Column::number(heading, 7));
    let mut table = Table::new([Column::text("PEER", 16)].into_iter().chain(headings));
    for (title, row) in shown.iter().map(|(key, row)| (title(key), &**row)).chain(others) {
        let line = table.push([
            title.into(),
            Cell::Count(row.latency.count()),
            Cell::Count(row.amount(amount::RETRANSMISSIONS)),
            row.latency.percentile(500).map_or(Cell::Missing, Cell::Time),
            Cell::p99(threads.profile, row),
            Cell::Bytes(row.amount(amount::SENT_BYTES)),
            Cell::Bytes(row.amount(amount::RECEIVED_BYTES)),
        ]);
        line.notes = notes(row);
        line.chart =
            (options.histograms && row.latency.count() != 0).then(|| Chart::new(&row.latency));
    }
    table.unless_empty()
}

fn notes(row: &Row) -> Vec<String> {
    let note = |name, text: &dyn Fn(u64) -> String| {
        Some(row.amount(name)).filter(|&amount| amount != 0).map(text)
    };
    let held_ns = row.amount(amount::HELD_NS);
    let mut drops: Vec<_> = row.parts.iter().collect();
    drops.sort_by_key(|(_, drops)| Reverse(drops.count));
    [
        note(amount::OPENED, &|opened| counted(opened, "new connection", "new connections")),
        note(amount::FAILED, &|failed| {
            counted(failed, "failed attempt to connect", "failed attempts to connect")
        }),
        note(amount::WINDOW_LIMITED_NS, &|ns| {
            format!("limited by the peer's window for {}", duration(ns))
        }),
        note(amount::HELD_WRITES, &|held| {
            format!(
                "{} held back, for about {}",
                counted(held, "small write", "small writes"),
                duration(held_ns)
            )
        }),
        note(amount::LISTEN_OVERFLOWS, &|overflows| {
            format!("{} of the listen queue", counted(overflows, "overflow", "overflows"))
        }),
    ]
    .into_iter()
    .flatten()
    .chain(drops.into_iter().map(|(reason, drops)| {
        let fate = if is_needless_packet(reason) {
            "discarded as not needed"
        } else {
            "dropped by this kernel"
        };
        format!("{} {fate}: {reason}", count(drops.count))
    }))
    .collect()
}
