//! The syscall table.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use super::{
    chart, losses,
    text::{self, counted, duration, inert},
};
use crate::{
    profile::{Abi, Operation, Partial, Profile, Row, Section},
    report::{Process, errno_name, ranked_rows},
};

const HEADINGS: Line<&str> =
    ["SYSCALL", "CALLS", "PER SEC", "ERRORS", "TOTAL", "P50", "P99", "MAX"];

type Line<T = String> = [T; 8];

#[derive(Clone, Copy)]
pub struct View {
    /// How many processes, and how many rows of each, before one line for the rest.
    pub top: usize,
    pub errors: bool,
    pub histograms: bool,
}

pub fn write(out: &mut impl Write, profile: &Profile, view: View) -> io::Result<()> {
    let processes = Process::ranked(profile);
    let (shown, rest) = processes.split_at(view.top.min(processes.len()));
    let calls = |processes: &[Process]| {
        counted(processes.iter().map(Process::count).sum(), "call", "calls")
    };
    let started_at =
        humantime::format_rfc3339_seconds(profile.started_at.max(std::time::UNIX_EPOCH));
    writeln!(out, "{} in {}, from {started_at}", calls(&processes), duration(profile.duration_ns))?;
    for process in shown {
        writeln!(
            out,
            "\n{}: {}, {}",
            title(process),
            calls(std::slice::from_ref(process)),
            duration(process.time_ns())
        )?;
        write_rows(out, process, profile.duration_ns, view)?;
    }
    if let Some(first) = rest.first() {
        let (one, many) = match (&first.thread, first.pid) {
            (Some(_), _) => ("more thread", "more threads"),
            (None, Some(_)) => ("more process", "more processes"),
            (None, None) => ("more name", "more names"),
        };
        let time =
            duration(rest.iter().fold(0, |sum, process| sum.saturating_add(process.time_ns())));
        writeln!(
            out,
            "\n{}: {}, {time} (--top 0 shows all)",
            counted(rest.len() as u64, one, many),
            calls(rest)
        )?;
    }
    for sentence in losses::sentences(profile) {
        writeln!(out, "\nLost: {sentence}")?;
    }
    Ok(())
}

fn title(process: &Process) -> String {
    let name = inert(process.name);
    match (process.pid, &process.thread) {
        (Some(pid), Some(thread)) => {
            format!(
                "{name} (PID {pid}), thread {} ({})",
                inert(thread.thread_name),
                thread.tid.unwrap_or(0)
            )
        }
        (Some(pid), None) => format!("{name} (PID {pid})"),
        (None, _) => name,
    }
}

fn write_rows(
    out: &mut impl Write,
    process: &Process,
    duration_ns: u64,
    view: View,
) -> io::Result<()> {
    let ranked = ranked_rows(process.group);
    // A line for the rest is no shorter than the one row that it would hide.
    let (shown, rest) =
        ranked.split_at(if ranked.len() - 1 <= view.top { ranked.len() } else { view.top });
    let mut rows: Vec<_> = shown.iter().map(|&(operation, row)| (name(operation), row)).collect();
    let mut sum = Row::default();
    for (_, row) in rest {
        sum.add(row);
        sum.in_progress.add(row.in_progress.count, row.in_progress.time_ns);
    }
    if !rest.is_empty() {
        rows.push((format!("({} more)", rest.len()), &sum));
    }

    let lines: Vec<_> = rows.iter().map(|(name, row)| line(name, row, duration_ns)).collect();
    let mut widths = [16, 9, 7, 6, 7, 7, 7, 7];
    for line in &lines {
        widths = std::array::from_fn(|column| widths[column].max(line[column].len()));
    }
    write_line(out, &HEADINGS, widths)?;
    for (line, (_, row)) in lines.iter().zip(rows) {
        write_line(out, line, widths)?;
        write_notes(out, row, view)?;
    }
    Ok(())
}

fn name(operation: &Operation) -> String {
    match operation.section {
        Section::Syscalls(Abi::Native) => operation.name.to_string(),
        Section::Syscalls(Abi::Compat) => format!("{} (32-bit)", operation.name),
    }
}

fn line(name: &str, row: &Row, duration_ns: u64) -> Line {
    let count = row.latency.count();
    let time = |ns: Option<u64>| ns.map_or("-".to_owned(), duration);
    [
        name.to_owned(),
        text::count(count),
        text::per_second(count, duration_ns),
        text::count(row.errors.values().sum()),
        time(Some(row.latency.total_ns).filter(|_| count != 0)),
        time(row.latency.percentile(500)),
        time(row.latency.percentile(990)),
        time(row.latency.percentile(1000)),
    ]
}

fn write_line(
    out: &mut impl Write,
    line: &Line<impl AsRef<str>>,
    widths: [usize; 8],
) -> io::Result<()> {
    write!(out, "{:<1$}", line[0].as_ref(), widths[0])?;
    for (cell, width) in line.iter().zip(widths).skip(1) {
        write!(out, "  {:>width$}", cell.as_ref())?;
    }
    writeln!(out)
}

fn write_notes(out: &mut impl Write, row: &Row, view: View) -> io::Result<()> {
    if let Partial { count: count @ 1.., time_ns } = row.unfinished {
        writeln!(
            out,
            "  + {} unfinished, {} inside the capture",
            text::count(count),
            duration(time_ns)
        )?;
    }
    if let Partial { count: count @ 1.., time_ns } = row.in_progress {
        writeln!(out, "  + {} in progress, {} so far", text::count(count), duration(time_ns))?;
    }
    if view.errors {
        let mut errors: Vec<_> = row.errors.iter().collect();
        errors.sort_by_key(|&(_, count)| Reverse(count));
        for (&errno, &count) in errors {
            writeln!(out, "    {} {}", text::count(count), errno_name(errno))?;
        }
        if row.restarts != 0 {
            writeln!(out, "    {} restarted after a signal", text::count(row.restarts))?;
        }
    }
    if view.histograms {
        chart::write(out, &row.latency)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{profile::Loss, render::sample};

    #[test]
    fn the_table_ranks_a_stuck_call_first_and_keeps_a_hostile_name_inert() {
        let (mut profile, mut out) = (sample::profile(b"a\n\x1b[2J\xff"), Vec::new());
        profile.lose(Loss::Unpaired, 3);
        write(&mut out, &profile, View { top: 10, errors: true, histograms: true }).unwrap();
        let expected = r"5 calls in 2.00 s, from 2027-01-15T08:00:00Z

a\n\u{1b}[2J\xff (PID 42): 5 calls, 2.00 s
SYSCALL               CALLS  PER SEC  ERRORS    TOTAL      P50      P99      MAX
futex                     0        -       0        -        -        -        -
  + 1 unfinished, 2.00 s inside the capture
read                      5      2.5       1  9.40 us  1.12 us  5.00 us  5.00 us
    1 EAGAIN
     1.02 us .. 2.05 us            4 |######################################
     2.05 us .. 4.10 us            0 |
     4.10 us .. 8.19 us            1 |##########

Lost: 3 calls are missing: only their entry or their exit was seen
";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
