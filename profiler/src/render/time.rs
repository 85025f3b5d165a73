//! The ledger: each process's time by line, with the largest items under each.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use super::{
    chart,
    table::{self, View},
    text::{self, duration, percent},
};
use crate::{
    profile::{Context, Profile, Row, Section, setting},
    report::{Filter, Process, SYSCALLS, Time, ranked_rows},
};

const ITEMS: usize = 3;
/// An item under this fraction of its line is not worth a line of its own.
const LEAST_ITEM: u64 = 100;

type Items = Vec<(String, u64)>;

pub fn write(out: &mut impl Write, profile: &Profile, view: View) -> io::Result<()> {
    let active_ns = |process: &Process| process.time().map(|time| time.active_ns());
    let processes = Process::ranked_by(profile, active_ns);
    let (shown, rest) = processes.split_at(view.top.min(processes.len()));
    table::write_header(out, "Time", profile)?;
    for (process, time) in shown.iter().filter_map(|process| Some((process, process.time()?))) {
        writeln!(out, "\n{}: {} of thread time", table::title(process), duration(time.wall_ns))?;
        write_lines(out, process, &time)?;
    }
    table::write_rest(
        out,
        rest,
        &format!("{} not blocked", duration(rest.iter().filter_map(active_ns).sum())),
    )?;
    write_entry(out, &profile.context)?;
    table::write_footer(out, profile)
}

fn write_lines(out: &mut impl Write, process: &Process, time: &Time) -> io::Result<()> {
    let items = |filter: Filter, ns: fn(&Row) -> u64| -> Items {
        ranked_rows(&process.group.rows, filter)
            .into_iter()
            .map(|(operation, row)| (table::name(operation), ns(row)))
            .collect()
    };
    let suffixed = |items: Items, suffix: &str| {
        items.into_iter().map(|(name, ns)| (format!("{name} {suffix}"), ns)).collect::<Items>()
    };
    let lines = &time.lines;
    let open = suffixed(
        items(SYSCALLS, |row| row.unfinished.time_ns + row.in_progress.time_ns),
        "(unfinished)",
    );
    let mut waits_for_cpu = items(SYSCALLS, |row| row.runqueue_ns);
    let in_syscalls_ns: u64 = waits_for_cpu.iter().map(|item| item.1).sum();
    waits_for_cpu.push(("elsewhere".to_owned(), lines.runqueue.saturating_sub(in_syscalls_ns)));
    let faults =
        items(|section| matches!(section, Section::Faults | Section::Stalls), Row::time_ns);
    let crossings = text::counted(time.crossings, "crossing", "crossings");
    let mut lines = [
        ("user", Some(lines.user), vec![]),
        ("syscalls", Some(lines.syscall), items(SYSCALLS, Row::on_cpu_ns)),
        ("kernel entry (estimate)", Some(lines.entry), vec![(crossings, lines.entry)]),
        ("page faults", lines.fault, faults),
        ("interrupts", lines.irq, vec![]),
        (
            "other kernel time",
            Some(lines.kernel_other),
            vec![("these probes (estimate)".to_owned(), time.probes_ns)],
        ),
        ("run queue", Some(lines.runqueue), waits_for_cpu),
        ("blocked", Some(lines.blocked), [items(SYSCALLS, |row| row.blocked_ns), open].concat()),
        ("unaccounted", Some(lines.unaccounted), vec![]),
    ];
    lines.sort_by_key(|line| Reverse(line.1));
    for (name, ns, mut items) in lines {
        let Some(ns) = ns else {
            writeln!(out, "{name:<30}  not measured")?;
            continue;
        };
        let (share, bar) = (percent(ns, time.wall_ns), chart::bar(ns, time.wall_ns, 28));
        writeln!(out, "{name:<30} {:>8} {share:>7} |{bar}", duration(ns))?;
        items.sort_by_key(|item| Reverse(item.1));
        for (name, item_ns) in
            items.into_iter().take(ITEMS).filter(|item| item.1 > ns / LEAST_ITEM && ns != 0)
        {
            // A call's time can include faults, interrupts and earlier intervals, which the line's does not.
            writeln!(out, "    {:<26} {:>8}", name, duration(item_ns.min(ns)))?;
        }
    }
    Ok(())
}

fn write_entry(out: &mut impl Write, context: &Context) -> io::Result<()> {
    let [price, spread] = [context.prices.entry_ns, context.prices.entry_spread_ns].map(duration);
    writeln!(
        out,
        "\nKernel entry is a floor: {price} a crossing (spread {spread}), without cache refills."
    )?;
    let mitigated = context.settings.iter().filter_map(|(name, state)| {
        Some((name.strip_prefix(setting::VULNERABILITY)?, state.split_once("Mitigation: ")?.1))
    });
    let isolation = context
        .settings
        .get(setting::PTI)
        .filter(|state| *state == "on")
        .map(|_| ("pti", "page-table isolation"));
    let mitigations: Vec<_> = isolation.into_iter().chain(mitigated).collect();
    writeln!(out, "Mitigations in force:{}", if mitigations.is_empty() { " none" } else { "" })?;
    mitigations.into_iter().try_for_each(|(name, how)| writeln!(out, "    {name}: {how}"))
}
