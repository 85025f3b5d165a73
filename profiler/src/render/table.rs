//! Tables of rows, and lists of processes, for a terminal.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use super::{
    chart, losses,
    text::{self, counted, duration, inert},
};
use crate::{
    model::{Abi, Key, Partial, Profile, Row, Rows, Section},
    report::{Filter, Process, errno_name, ranked_rows},
};

pub const TERMINAL_WIDTH: usize = 80;

#[derive(Clone, Copy)]
pub struct View {
    /// How many processes, and how many rows of each, before one line for the rest.
    pub top: usize,
    pub errors: bool,
    pub histograms: bool,
    /// Whether to divide each syscall's time.
    pub split: bool,
}

/// A heading, a usual width, and the cell of a row in a capture of some nanoseconds.
pub struct Column(pub &'static str, pub usize, pub fn(&Row, u64) -> String);

pub const fn count(heading: &'static str) -> Column {
    Column(heading, 9, |row, _| text::count(row.latency.count()))
}

pub const RATE: Column = Column("PER SEC", 7, |row, ns| text::per_second(row.latency.count(), ns));
pub const TOTAL: Column = Column("TOTAL", 7, |row, _| time(row, row.latency.total_ns));
pub const BLOCKED: Column = Column("BLOCKED", 7, |row, _| time(row, row.blocked_ns));
pub const RUN_QUEUE: Column = Column("RUN QUEUE", 9, |row, _| time(row, row.runqueue_ns));
pub const P50: Column = Column("P50", 7, |row, _| percentile(row, 500));
pub const P99: Column = Column("P99", 7, |row, _| percentile(row, 990));
pub const MAX: Column = Column("MAX", 7, |row, _| percentile(row, 1000));

/// A row with no finished operation has no times, which is not the same as zero.
pub fn time(row: &Row, ns: u64) -> String {
    if row.latency.count() == 0 { "-".to_owned() } else { duration(ns) }
}

fn percentile(row: &Row, per_mille: u64) -> String {
    time(row, row.latency.percentile(per_mille).unwrap_or(0))
}

/// One kind of table.
pub struct Layout {
    pub filter: Filter,
    /// What one operation is called, and several.
    pub noun: [&'static str; 2],
    /// That of the names.
    pub heading: &'static str,
    pub columns: &'static [Column],
    pub shows_parts: bool,
    /// What processes are ranked by, for each row.
    pub rank: fn(&Row) -> u64,
}

/// A first line that says what was covered.
pub fn write_header(out: &mut impl Write, what: &str, profile: &Profile) -> io::Result<()> {
    write_dated(out, &format!("{what} in {}", text::coverage(profile)), profile)
}

pub fn write_dated(out: &mut impl Write, what: &str, profile: &Profile) -> io::Result<()> {
    let started_at =
        humantime::format_rfc3339_seconds(profile.started_at.max(std::time::UNIX_EPOCH));
    writeln!(out, "{what}, from {started_at}")
}

/// Last lines that say what was not.
pub fn write_footer(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    for (index, line) in losses::footer(profile).enumerate() {
        writeln!(out, "{}{}", if index == 0 { "\n" } else { "" }, inert(&line))?;
    }
    Ok(())
}

/// The header, and a table for each process.
pub fn write_processes(
    out: &mut impl Write,
    profile: &Profile,
    layout: &Layout,
    view: View,
) -> io::Result<()> {
    let processes = Process::ranked(profile, layout.filter, layout.rank);
    let (shown, rest) = processes.split_at(view.top.min(processes.len()));
    let count = |processes: &[Process]| {
        counted(
            processes.iter().map(|process| process.count(layout.filter)).sum(),
            layout.noun[0],
            layout.noun[1],
        )
    };
    let sums = |processes: &[Process]| {
        let ns = processes
            .iter()
            .fold(0_u64, |sum, process| sum.saturating_add(process.time_ns(layout.filter)));
        format!("{}, {}", count(processes), duration(ns))
    };
    write_header(out, &count(&processes), profile)?;
    for process in shown {
        writeln!(out, "\n{}: {}", title(process), sums(std::slice::from_ref(process)))?;
        write_rows(out, &process.group.rows, profile.duration_ns, layout, view)?;
    }
    write_rest(out, rest, &sums(rest))
}

/// One line for the processes that are not shown.
pub fn write_rest(out: &mut impl Write, rest: &[Process], sums: &str) -> io::Result<()> {
    let Some(first) = rest.first() else { return Ok(()) };
    let (one, many) = match (&first.thread, first.pid) {
        (Some(_), _) => ("more thread", "more threads"),
        (None, Some(_)) => ("more process", "more processes"),
        (None, None) => ("more name", "more names"),
    };
    writeln!(out, "\n{}: {sums} (--top 0 shows all)", counted(rest.len() as u64, one, many))
}

pub fn title(process: &Process) -> String {
    let name = inert(&process.group.names.label());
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

pub fn write_rows(
    out: &mut impl Write,
    rows: &Rows,
    duration_ns: u64,
    layout: &Layout,
    view: View,
) -> io::Result<()> {
    let ranked = ranked_rows(rows, layout.filter);
    // A line for the rest is no shorter than the one row that it would hide.
    let (shown, rest) = ranked.split_at(if ranked.len().saturating_sub(1) <= view.top {
        ranked.len()
    } else {
        view.top
    });
    let mut rows: Vec<_> = shown.iter().map(|&(operation, row)| (name(operation), row)).collect();
    let mut sum = Row::default();
    for (_, row) in rest {
        sum.add(row);
        sum.in_progress.add(row.in_progress.count, row.in_progress.time_ns);
    }
    sum.wakers.clear();
    if !rest.is_empty() {
        rows.push((format!("({} more)", rest.len()), &sum));
    }

    let line = |name: &str, cell: &dyn Fn(&Column) -> String| -> Vec<String> {
        [name.to_owned()].into_iter().chain(layout.columns.iter().map(cell)).collect()
    };
    let headings = line(layout.heading, &|column| column.0.to_owned());
    let lines: Vec<_> =
        rows.iter().map(|(name, row)| line(name, &|column| column.2(row, duration_ns))).collect();
    let usual: Vec<_> =
        [16].into_iter().chain(layout.columns.iter().map(|column| column.1)).collect();
    let widths = widths(&usual, lines.iter().chain([&headings]));
    write_line(out, &headings, &widths)?;
    for (line, (_, row)) in lines.iter().zip(rows) {
        write_line(out, line, &widths)?;
        write_notes(out, row, layout, view)?;
    }
    Ok(())
}

/// Each column is as wide as its cells, and padded to its usual width as far as a terminal has room.
fn widths<'a>(usual: &[usize], lines: impl Iterator<Item = &'a Vec<String>>) -> Vec<usize> {
    let mut widths = vec![0; usual.len()];
    for (column, cell) in lines.flat_map(|line| line.iter().enumerate()) {
        widths[column] = widths[column].max(cell.chars().count());
    }
    let used = widths.iter().sum::<usize>() + 2 * (widths.len() - 1);
    let mut room = TERMINAL_WIDTH.saturating_sub(used);
    for (width, usual) in widths.iter_mut().zip(usual).rev() {
        let padding = usual.saturating_sub(*width).min(room);
        (*width, room) = (*width + padding, room - padding);
    }
    widths
}

pub fn name(operation: &Key) -> String {
    match operation.section() {
        Section::Syscalls(Abi::Compat) => format!("{} (32-bit)", operation.label.name()),
        _ => inert(&operation.label.to_string()),
    }
}

fn write_line(out: &mut impl Write, line: &[String], widths: &[usize]) -> io::Result<()> {
    write!(out, "{:<1$}", line[0], widths[0])?;
    for (cell, width) in line.iter().zip(widths).skip(1) {
        write!(out, "  {cell:>width$}")?;
    }
    writeln!(out)
}

fn write_notes(out: &mut impl Write, row: &Row, layout: &Layout, view: View) -> io::Result<()> {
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
    let mut parts: Vec<_> = row.parts.iter().collect();
    parts.sort_by_key(|(_, part)| Reverse(part.time_ns));
    for (name, part) in parts.into_iter().filter(|_| layout.shows_parts) {
        writeln!(
            out,
            "    {}: {} in {}",
            inert(name),
            text::count(part.count),
            duration(part.time_ns)
        )?;
    }
    if let Some((tid, name)) = row.main_waker() {
        writeln!(
            out,
            "    main waker: {} ({tid})",
            if name.is_empty() { "a thread that has ended".to_owned() } else { inert(name) }
        )?;
    } else if !row.wakers.is_empty() {
        writeln!(out, "    no main waker")?;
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

    #[test]
    fn padding_gives_way_to_wide_cells_and_no_cell_is_cut() {
        let fit = |cells: [usize; 8]| {
            let line = cells.map(|length| "x".repeat(length)).to_vec();
            widths(&[16, 9, 7, 6, 7, 7, 7, 7], [&line].into_iter())
        };
        assert_eq!(fit([7, 5, 7, 6, 7, 6, 6, 7]), [16, 9, 7, 6, 7, 7, 7, 7]);
        assert_eq!(fit([7, 5, 9, 6, 7, 6, 6, 7]), [14, 9, 9, 6, 7, 7, 7, 7]);
        assert_eq!(fit([22, 5, 7, 6, 7, 6, 6, 7]), [22, 5, 7, 6, 7, 6, 6, 7]);
        assert_eq!(fit([22, 13, 9, 6, 7, 6, 6, 7]), [22, 13, 9, 6, 7, 6, 6, 7]);
    }
}
