//! Profiles for property tests.

use std::time::{Duration, UNIX_EPOCH};

use proptest::{collection::vec, prelude::*, sample::select};

use super::*;

const NAMES: [&str; 7] = [
    "LWLock:WALWrite",
    "IO:DataFileRead",
    "read",
    "fdatasync",
    "epoll_wait",
    "minor",
    "<a>;\n\"\u{1b}",
];
const SECTIONS: [Section; 7] = [
    Section::Waits,
    Section::Queries,
    Section::Syscalls(Abi::Native),
    Section::Syscalls(Abi::Compat),
    Section::Faults,
    Section::Stalls,
    Section::Futexes,
];
const COLLECTORS: [&str; 10] = [
    "postgres",
    "syscalls",
    "scheduler",
    "time",
    "futex",
    "faults",
    "stalls",
    "softirqs",
    "hardirqs",
    "stacks",
];

fn row() -> impl Strategy<Value = Row> {
    (vec(1..1_u64 << 32, 1..6), any::<[u8; 5]>()).prop_map(
        |(values, [errno, errors, open, blocked, lead])| {
            let mut row = Row {
                latency: Histogram::of(&values),
                restarts: (open % 2).into(),
                ..Row::default()
            };
            row.add_errors(errno.into(), (errors % 2).into());
            row.unfinished.add((open % 2).into(), u64::from(open % 2) * 999);
            row.blocked_ns = row.latency.total_ns * u64::from(blocked) / 512;
            (row.uninterruptible_ns, row.runqueue_ns) = (row.blocked_ns / 3, row.blocked_ns / 2);
            row.parts.entry("part".into()).or_default().add(1, values[0]);
            row.add_waker((lead % 3).into(), "waker", lead.into());
            row
        },
    )
}

pub fn profile() -> impl Strategy<Value = Profile> {
    let rows = || vec((select(&SECTIONS), select(&NAMES), row()), 0..4);
    let stacks = vec((select(&Activity::ALL), vec(select(&NAMES), 0..4), any::<u32>()), 0..5);
    let group = (0..7_usize, any::<[u32; 10]>(), rows(), stacks);
    (vec(group, 0..4), rows(), any::<[u16; 3]>()).prop_map(
        |(groups, cpu_rows, [seconds, price, lost])| {
            let context = Context {
                collectors: COLLECTORS.map(|name| (name.to_owned(), None)).into(),
                settings: [(NAMES[6].to_owned(), price.to_string())].into(),
                prices: Prices { entry_ns: price.into(), entry_spread_ns: 3, probes_ns: 200 },
                sampling: Some(Sampling { mode: Mode::Wall, frequency_hz: 99, by_cycles: false }),
                ..Context::default()
            };
            let mut profile =
                Profile::new(UNIX_EPOCH + Duration::from_secs(seconds.into()), context);
            profile.duration_ns = 1_000_000 + u64::from(seconds) * 1_000_000;
            profile.lose(Loss::Unpaired, (lost % 3).into());
            for (index, totals, rows, stacks) in groups {
                let id = GroupId::Process(TaskId { id: Some(index as u32), started_ns: 7 });
                let names = Names {
                    process: NAMES[index].to_owned(),
                    thread: None,
                    role: ["client backend", "checkpointer"]
                        .get(index)
                        .map(|role| role.to_string()),
                };
                profile.groups.add_time(&id, &names, &totals.map(u64::from));
                for (section, name, row) in rows {
                    profile.groups.update(
                        &id,
                        &names,
                        Operation { section, name: name.into() },
                        |sum| sum.add(&row),
                    );
                }
                for (activity, frames, ns) in stacks {
                    let frames: Vec<_> =
                        frames.into_iter().map(|name| Frame::new(name, Origin::User)).collect();
                    profile.stacks.add_stack(
                        &id,
                        activity,
                        &frames,
                        Weight { ns: ns.into(), samples: 1 },
                    );
                }
            }
            profile.groups.estimate_entry(profile.context.prices);
            for (_, name, row) in cpu_rows {
                let operation = Operation { section: Section::Softirqs, name: name.into() };
                profile.cpus.entry(1).or_default().rows.entry(operation).add(&row);
            }
            profile
        },
    )
}
