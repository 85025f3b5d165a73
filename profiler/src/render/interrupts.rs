//! Interrupt time per CPU, and what it took from the targets.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use super::{
    chart,
    table::*,
    text::{duration, percent},
};
use crate::{
    model::{Cpu, Profile, Row, Section, collector},
    report::Process,
};

const IN_KSOFTIRQD: Column = Column("KSOFTIRQD", 9, |row, _| time(row, threaded_ns(row)));

const SOFTIRQS: Layout = Layout {
    filter: |section| section == Section::Softirqs,
    noun: ["softirq", "softirqs"],
    heading: "SOFTIRQ",
    columns: &[count("COUNT"), TOTAL, IN_KSOFTIRQD, P50, P99, MAX],
    shows_parts: false,
    rank: Row::time_ns,
};
const HARDIRQS: Layout = Layout {
    filter: |section| section == Section::Hardirqs,
    noun: ["hardirq", "hardirqs"],
    heading: "HARDIRQ",
    columns: &[count("COUNT"), RATE, TOTAL, P50, P99, MAX],
    shows_parts: false,
    rank: Row::time_ns,
};

fn threaded_ns(row: &Row) -> u64 {
    row.parts.get("ksoftirqd").map_or(0, |part| part.time_ns)
}

fn sum(cpu: &Cpu, section: Section, ns: fn(&Row) -> u64) -> u64 {
    cpu.rows
        .iter()
        .filter(|(operation, _)| operation.section() == section)
        .map(|(_, row)| ns(row))
        .sum()
}

pub fn write(out: &mut impl Write, profile: &Profile, view: View) -> io::Result<()> {
    write_header(out, "Interrupts", profile)?;
    write_overview(out, profile)?;
    write_victims(out, profile, view)?;
    let mut cpus: Vec<_> = profile.cpus.iter().collect();
    cpus.sort_by_cached_key(|(_, cpu)| Reverse(cpu.rows.values().map(Row::time_ns).sum::<u64>()));
    for (number, cpu) in cpus.iter().take(view.top) {
        writeln!(out, "\nCPU {number}")?;
        for layout in [&SOFTIRQS, &HARDIRQS] {
            if cpu.rows.iter().any(|(operation, _)| (layout.filter)(operation.section())) {
                write_rows(out, &cpu.rows, profile.duration_ns, layout, view)?;
            }
        }
    }
    if cpus.len() > view.top {
        writeln!(out, "\n{} more CPUs (--top 0 shows all)", cpus.len() - view.top)?;
    }
    Ok(())
}

fn write_overview(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    let softirq_ns = |cpu| sum(cpu, Section::Softirqs, Row::time_ns);
    let share = |name, ns| {
        if profile.context.has(name) { percent(ns, profile.duration_ns) } else { "-".to_owned() }
    };
    let Some((busiest, most_ns)) =
        profile.cpus.iter().map(|(number, cpu)| (number, softirq_ns(cpu))).max_by_key(|cpu| cpu.1)
    else {
        return Ok(());
    };
    // Bars fill the width at a tenth of a CPU or more, so that noise does not look like a hot core.
    let full_ns = most_ns.max(profile.duration_ns / 10);
    writeln!(out, "\nCPU    IDLE   STEAL  HARDIRQ  KSOFTIRQD  SOFTIRQ")?;
    for (number, cpu) in &profile.cpus {
        let [idle, steal] = [cpu.idle_ns, cpu.steal_ns]
            .map(|ns| percent(ns.min(profile.duration_ns), profile.duration_ns));
        let hard = share(collector::HARDIRQS, sum(cpu, Section::Hardirqs, Row::time_ns));
        let [threaded, soft] = [sum(cpu, Section::Softirqs, threaded_ns), softirq_ns(cpu)]
            .map(|ns| share(collector::SOFTIRQS, ns));
        let bar = chart::bar(softirq_ns(cpu), full_ns, 30);
        writeln!(
            out,
            "{number:>3}  {idle:>6}  {steal:>6}  {hard:>7}  {threaded:>9}  {soft:>7} |{bar}"
        )?;
    }
    let all_ns: u64 = profile.cpus.values().map(softirq_ns).sum();
    if profile.cpus.len() > 1 && all_ns > 0 {
        let (actual, even) = (percent(most_ns, all_ns), percent(1, profile.cpus.len() as u64));
        writeln!(
            out,
            "Spread: CPU {busiest} has {actual} of all softirq time; an even share is {even}"
        )?;
    }
    Ok(())
}

fn write_victims(out: &mut impl Write, profile: &Profile, view: View) -> io::Result<()> {
    let processes = Process::ranked_by(profile, Process::interrupted_ns);
    let (shown, rest) = processes.split_at(view.top.min(processes.len()));
    if !shown.is_empty() {
        writeln!(out, "\nTaken from the targets while they had a CPU:")?;
    }
    for process in shown {
        writeln!(
            out,
            "{:>9}  {}",
            duration(process.interrupted_ns().unwrap_or(0)),
            title(process)
        )?;
    }
    write_rest(out, rest, &duration(rest.iter().filter_map(Process::interrupted_ns).sum()))
}
