//! What `diff` compares beneath the syscalls: block requests, the causes of slow syncs, kernel locks, TCP
//! connections and kernel functions. None of it is a cost of its own, so the gate does not judge it.

use crate::{
    model::{
        Family, Row,
        families::{self, amount},
    },
    query::{
        Query,
        cost::{Breakdown, Item, Items, Kind},
        idle::Cost,
    },
};

macro_rules! by_row {
    ($family:expr, $title:literal) => {
        Breakdown {
            family: $family,
            title: $title,
            needs_ledger: false,
            items: |sides| sides.each_ref().map(|side| rows(side, $family)),
        }
    };
}

pub const ALL: &[Breakdown] = &[
    by_row!(&families::DISK_READS, "disk request"),
    by_row!(&families::DEVICE_WAITS, "what syncs and writes wait for"),
    by_row!(&families::SPINLOCKS, "kernel lock"),
    Breakdown {
        family: &families::OUTGOING,
        title: "TCP connection",
        needs_ledger: false,
        items: |sides| sides.each_ref().map(connections),
    },
    by_row!(&families::FUNCTIONS, "kernel function"),
];

fn cost(row: &Row) -> Cost {
    Cost {
        ns: row.latency.total_ns + row.unfinished.time_ns,
        count: row.latency.count() + row.unfinished.count,
        spread: row.latency.relative_deviation(),
        ..Cost::default()
    }
}

fn rows(threads: &Query, family: &'static Family) -> Items {
    let mut items = Items::new();
    for (names, processes) in threads.by_name() {
        items.extend(
            processes
                .list(family)
                .by_key()
                .iter()
                .map(|(key, row)| (Item::of_row(&names, key), cost(row))),
        );
    }
    items
}

/// Itemises each peer's round-trip time, the times for which sending was held up, and the mishaps that have only a count.
fn connections(threads: &Query) -> Items {
    let mut items = Items::new();
    for (names, processes) in threads.by_name() {
        for (key, row) in processes.list(&families::OUTGOING).by_key() {
            let timed = |ns, count| (Kind::of(key.family), Cost { ns, count, ..Cost::default() });
            let counted = |count| (Kind::Events, Cost { count, ..Cost::default() });
            let dropped =
                row.parts.iter().filter(|(reason, _)| !families::is_needless_packet(reason));
            for (what, (kind, cost)) in [
                ("mean round-trip time", (Kind::Mean, cost(&row))),
                ("limited by the peer's window", timed(row.amount(amount::WINDOW_LIMITED_NS), 0)),
                (
                    "small writes held back",
                    timed(row.amount(amount::HELD_NS), row.amount(amount::HELD_WRITES)),
                ),
                ("retransmissions", counted(row.amount(amount::RETRANSMISSIONS))),
                ("overflows", counted(row.amount(amount::LISTEN_OVERFLOWS))),
                ("failed attempts to connect", counted(row.amount(amount::FAILED))),
                ("dropped packets", counted(dropped.map(|(_, drops)| drops.count).sum())),
            ] {
                items.insert(
                    Item { names: names.clone(), kind, title: format!("{}, {what}", key.title()) },
                    cost,
                );
            }
        }
    }
    items
}
