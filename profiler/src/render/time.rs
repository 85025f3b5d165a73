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
    model::{Context, Group, Key, Profile, Row, Section, setting},
    report::{Filter, Process, SYSCALLS, Time, ranked_rows},
};

const ITEMS: usize = 3;
/// An item under this fraction of its line is not worth a line of its own.
const LEAST_ITEM: u64 = 100;

const UNACCOUNTED: &str = "unaccounted";

type Items = Vec<(String, u64)>;

pub fn write(out: &mut impl Write, profile: &Profile, view: View) -> io::Result<()> {
    let active_ns = |process: &Process| process.time().map(|time| time.active_ns());
    let processes = Process::ranked_by(profile, active_ns);
    let (shown, rest) = processes.split_at(view.top.min(processes.len()));
    table::write_header(out, "Time", profile)?;
    if processes.len() > 1 {
        write_sum(out, profile)?;
    }
    for (process, time) in shown.iter().filter_map(|process| Some((process, process.time()?))) {
        writeln!(out, "\n{}: {} of thread time", table::title(process), duration(time.wall_ns))?;
        write_lines(out, process.group, &time)?;
    }
    table::write_rest(
        out,
        rest,
        &format!("{} not blocked", duration(rest.iter().filter_map(active_ns).sum())),
    )?;
    super::postgres::write(out, profile, view.top)?;
    write_entry(out, &profile.context)
}

/// One ledger for all the targets.
pub fn write_sum(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    let mut sum = Group::default();
    profile.groups.iter().for_each(|(_, group)| sum.add(group));
    let time = Time::new(&sum.time, &profile.context);
    writeln!(out, "\nAll together: {} of thread time", duration(time.wall_ns))?;
    write_lines(out, &sum, &time)
}

fn write_lines(out: &mut impl Write, group: &Group, time: &Time) -> io::Result<()> {
    let items = |filter: Filter, ns: fn(&Row) -> u64| -> Items {
        let item = |(operation, row): (&Key, _)| match operation.section() {
            Section::Faults => (format!("{} faults", operation.label.name()), ns(row)),
            _ => (table::name(operation), ns(row)),
        };
        ranked_rows(&group.rows, filter).into_iter().map(item).collect()
    };
    let faults: Filter = |section| section == Section::Faults;
    let both: Filter = |section| SYSCALLS(section) || section == Section::Faults;
    let lines = &time.lines;
    let open = items(both, |row| row.unfinished.time_ns + row.in_progress.time_ns);
    // An operation from an earlier interval has more time than this one's line.
    let open =
        open.into_iter().map(|(name, ns)| (format!("{name} (unfinished)"), ns.min(lines.blocked)));
    let blocked = items(both, |row| row.blocked_ns).into_iter().chain(open).collect();
    let mut waits_for_cpu = items(both, |row| row.runqueue_ns);
    let in_rows_ns: u64 = waits_for_cpu.iter().map(|item| item.1).sum();
    waits_for_cpu.push(("elsewhere".to_owned(), lines.runqueue.saturating_sub(in_rows_ns)));
    let crossings = text::counted(time.crossings, "crossing", "crossings");
    let probes = ("these probes (estimate)".to_owned(), time.probes_ns);
    let mut lines = [
        ("user", Some(lines.user), vec![]),
        ("syscalls", Some(lines.syscall), items(SYSCALLS, Row::on_cpu_ns)),
        ("kernel entry (estimate)", Some(lines.entry), vec![(crossings, lines.entry)]),
        ("page faults", lines.fault, items(faults, Row::on_cpu_ns)),
        ("interrupts", lines.irq, vec![]),
        ("other kernel time", Some(lines.kernel_other), vec![probes]),
        ("run queue", Some(lines.runqueue), waits_for_cpu),
        ("blocked", Some(lines.blocked), blocked),
        (UNACCOUNTED, Some(lines.unaccounted), vec![]),
    ];
    lines.sort_by_key(|line| Reverse(line.1));
    for (name, ns, mut items) in lines {
        let ns = match ns {
            Some(0) if name != UNACCOUNTED => continue,
            Some(ns) => ns,
            None => {
                writeln!(out, "{name:<30}  not measured")?;
                continue;
            }
        };
        let (share, bar) = (percent(ns, time.wall_ns), chart::bar(ns, time.wall_ns, 28));
        writeln!(out, "{name:<30} {:>8} {share:>7} |{bar}", duration(ns))?;
        items.sort_by_key(|item| Reverse(item.1));
        items.retain(|item| item.1 > ns / LEAST_ITEM);
        items.truncate(ITEMS);
        write_items(out, &items)?;
        if items.iter().map(|item| item.1).sum::<u64>() > ns + ns / 20 {
            writeln!(out, "    (these overlap other lines)")?;
        }
    }
    let stalls = items(|section| section == Section::Stalls, Row::time_ns);
    if !stalls.is_empty() {
        writeln!(out, "stalls, within the above")?;
    }
    write_items(out, &stalls)
}

fn write_items(out: &mut impl Write, items: &Items) -> io::Result<()> {
    items.iter().try_for_each(|(name, ns)| writeln!(out, "    {name:<26} {:>8}", duration(*ns)))
}

fn write_entry(out: &mut impl Write, context: &Context) -> io::Result<()> {
    let [price, spread] = [context.prices.entry_ns, context.prices.entry_spread_ns].map(duration);
    writeln!(
        out,
        "\nKernel entry is a floor: {price} a crossing (spread {spread}), without cache refills."
    )?;
    let mitigated = context.settings.iter().filter_map(|(name, state)| {
        Some((
            name.strip_prefix(setting::VULNERABILITY)?,
            state.text()?.split_once("Mitigation: ")?.1,
        ))
    });
    let isolation = context
        .settings
        .get(setting::PTI)
        .filter(|state| **state == crate::model::Value::Switch(true))
        .map(|_| ("pti", "page-table isolation"));
    let mitigations: Vec<_> = isolation.into_iter().chain(mitigated).collect();
    writeln!(out, "Mitigations in force:{}", if mitigations.is_empty() { " none" } else { "" })?;
    mitigations
        .into_iter()
        .try_for_each(|(name, how)| writeln!(out, "    {}", text::inert(&format!("{name}: {how}"))))
}
