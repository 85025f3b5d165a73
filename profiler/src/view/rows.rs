//! The generic table for a family of operations, such as syscalls, with the columns that the family declares.

use std::{borrow::Cow, cmp::Reverse};

use super::{
    common::{Options, header, split_top},
    sections::{Section, Sections, busy_ns},
};
use crate::{
    document::{self, Block, Cell, Chart, Table},
    model::{
        Family, Key, LabelType, Partial, Profile, Row,
        families::{SYSCALLS, amount},
        family::{Column, Detail, Idleness, Unit},
    },
    query::Query,
    words::{count, counted, duration, errno_name},
};

/// The most callers that are listed under a lock, unless `--top 0` asks for all.
const MAX_CALLERS: usize = 3;

/// How to show one table of operations, such as syscalls.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The family of operations to show, along with any that share its table.
    pub family: &'static Family,
    pub columns: &'static [Column],
}

impl Layout {
    /// The table layout that a family of operations declares.
    pub fn of(family: &'static Family) -> Self {
        Self { family, columns: family.columns }
    }
}

/// A header, and then a table of one kind of operation for each process with the most time in that kind.
pub fn per_process(profile: &Profile, layout: Layout, options: Options) -> Vec<Block> {
    let threads = Query::threads(profile).list(layout.family);
    // An address means something only within its process.
    let options = Options {
        sums_alike: options.sums_alike && layout.family.label_type != LabelType::Address,
        ..options
    };
    let has_idle = layout.family.list == SYSCALLS.list;
    let rank = |query: &Query| if has_idle { busy_ns(query) } else { query.sum(Row::time_ns) };
    let sections = Sections::new(&threads, options, |query| query.has_rows().then(|| rank(query)));
    let sections = if has_idle { sections.without_idle(options) } else { sections };
    let [one, many] = layout.family.titles.noun;
    let totals = |sections: &[Section]| {
        let sum = |figure: fn(&Query) -> u64| {
            sections.iter().map(|section| figure(&section.query)).sum::<u64>()
        };
        let (all_ns, idle_ns) = (
            sum(|query| query.sum(Row::time_ns)),
            sum(|query| query.matching(is_idle_call).sum(Row::time_ns)),
        );
        let idle = (idle_ns != 0)
            .then(|| format!(", and {} in calls that wait for work", duration(idle_ns)));
        format!(
            "{}, {}{}",
            counted(sum(|query| query.count()), one, many),
            duration(all_ns - idle_ns),
            idle.unwrap_or_default()
        )
    };
    let mut blocks = vec![header(&counted(threads.count(), one, many), profile)];
    for section in &sections.shown {
        let heading = format!("{}: {}", section.title, totals(std::slice::from_ref(section)));
        blocks.extend([Block::Space, Block::Heading(heading)]);
        blocks.extend(table(&section.query, layout, options));
    }
    blocks.extend(sections.footer(totals));
    blocks
}

/// Whether an operation is a syscall such as `poll`, in which threads usually wait for work.
fn is_idle_call(key: &Key) -> bool {
    // A read from a socket is as often the work itself.
    let name = key.label.name();
    key.family.list == SYSCALLS.list
        && (key.family.idleness)(name, None) == Idleness::Usually
        && !name.contains("recv")
}

/// The tables of several kinds of operation for each process with the most time in them.
pub fn of_each_process(threads: &Query, layouts: &[Layout], options: Options) -> Vec<Block> {
    let lists: Vec<_> = layouts.iter().map(|layout| layout.family.list).collect();
    let threads = threads.matching(move |key| lists.contains(&key.family.list));
    let tables = |query: &Query| {
        layouts.iter().filter_map(|&layout| table(query, layout, options)).collect()
    };
    each(
        &Sections::new(&threads, options, |query| {
            query.has_rows().then(|| query.sum(Row::time_ns))
        }),
        layouts[0].family,
        &tables,
    )
}

/// A table for all processes together, if there are several, and then one for each that ranks highest.
pub fn summary_then_each(
    threads: &Query,
    family: &'static Family,
    options: Options,
    rank: fn(&Row) -> u64,
    table: &dyn Fn(&Query) -> Option<Block>,
) -> Vec<Block> {
    let sections =
        Sections::new(threads, options, |query| query.has_rows().then(|| query.sum(rank)));
    let mut blocks = Vec::new();
    if sections.shown.len() + sections.rest.len() > 1 {
        blocks.extend(
            [Block::Space, Block::Heading("All together".to_owned())]
                .into_iter()
                .chain(table(threads)),
        );
    }
    blocks.extend(each(&sections, family, &|query| table(query).into_iter().collect()));
    blocks
}

fn each(
    sections: &Sections,
    family: &'static Family,
    tables: &dyn Fn(&Query) -> Vec<Block>,
) -> Vec<Block> {
    let section = |it: &Section| {
        [Block::Space, Block::Heading(it.title.clone())].into_iter().chain(tables(&it.query))
    };
    let [one, many] = family.titles.noun;
    let left_out = |rest: &[Section]| {
        counted(rest.iter().map(|it| it.query.list(family).count()).sum(), one, many)
    };
    sections.shown.iter().flat_map(section).chain(sections.footer(left_out)).collect()
}

/// The table of one kind of operation, summed over the threads or CPUs in `query`, or `None` if they have none.
pub fn table(query: &Query, layout: Layout, options: Options) -> Option<Block> {
    let mut ranked = query.list(layout.family).by_key();
    ranked.sort_by_key(|(key, _)| is_idle_call(key));
    // If only one table row is beyond `--top`, show it: a line that sums the rest would be no shorter.
    let top =
        if ranked.len().saturating_sub(1) <= options.top { ranked.len() } else { options.top };
    // The longest wait for work keeps its row, because its time would swamp the sum of the rest.
    if let Some(idle) =
        ranked.iter().position(|(key, _)| is_idle_call(key)).filter(|&idle| idle >= top && top > 1)
    {
        ranked[top - 1..=idle].rotate_right(1);
    }
    let (shown, rest) = split_top(&ranked, top);
    let mut rows: Vec<_> =
        shown.iter().map(|(key, row)| (key.title(), Cow::Borrowed(&**row))).collect();
    if !rest.is_empty() {
        let mut sum = Row::default();
        rest.iter().for_each(|(_, row)| sum.add_concurrent(row));
        sum.wakers.clear();
        rows.push((format!("({} more)", rest.len()), Cow::Owned(sum)));
    }

    let label = document::Column::text(&layout.family.label_name.to_uppercase(), 16);
    let mut table =
        Table::new([label].into_iter().chain(layout.columns.iter().copied().map(heading)));
    let uncovered_ns =
        query.profile.uncovered_ns.get(layout.family.collector).copied().unwrap_or(0);
    let duration_ns = query.profile.duration_ns.saturating_sub(uncovered_ns);
    for (title, row) in rows {
        let cells =
            layout.columns.iter().map(|&column| cell(column, query.profile, &row, duration_ns));
        let line = table.push([title.into()].into_iter().chain(cells));
        line.notes = notes(&row, layout.family, options);
        line.chart = options.histograms.then(|| Chart::new(&row.latency));
    }
    table.unless_empty()
}

fn heading(column: Column) -> document::Column {
    let (heading, width) = match column {
        Column::Count(heading) | Column::Part { heading, .. } => (heading, 9),
        Column::Mean { heading, .. } => (heading, 8),
        Column::Spinning => ("SPINNING", 8),
        Column::Sleeping => ("SLEEPING", 8),
        Column::Rate => ("PER SEC", 7),
        Column::Errors => ("ERRORS", 6),
        Column::Timeouts => ("TIMEOUTS", 8),
        Column::Total => ("TOTAL", 7),
        Column::OnCpu => ("ON CPU", 7),
        Column::Blocked => ("BLOCKED", 7),
        Column::RunQueue => ("RUN QUEUE", 9),
        Column::P50 => ("P50", 7),
        Column::P99 => ("P99", 7),
        Column::Max => ("MAX", 7),
    };
    document::Column::number(heading, width)
}

fn cell(column: Column, profile: &Profile, row: &Row, duration_ns: u64) -> Cell {
    let count = row.latency.count();
    // If no operation finished, the latencies are missing, which is not the same as latencies of zero.
    let time = |ns| if count == 0 { Cell::Missing } else { Cell::Time(ns) };
    let percentile =
        |per_mille| row.latency.percentile(per_mille).map_or(Cell::Missing, Cell::Time);
    match column {
        Column::Count(_) => Cell::Count(count),
        Column::Rate => Cell::Rate { count, duration_ns },
        Column::Errors => Cell::Count(row.failures()),
        Column::Timeouts => Cell::Count(row.timeouts()),
        Column::Total => time(row.latency.total_ns),
        Column::OnCpu | Column::Spinning => time(row.on_cpu_ns()),
        Column::Sleeping => time(row.blocked_ns + row.runqueue_ns),
        Column::Blocked => time(row.blocked_ns),
        Column::RunQueue => time(row.runqueue_ns),
        Column::Part { name, .. } => time(row.part(name).time_ns),
        Column::Mean { name, unit, .. } => row.amount(name).checked_div(count).map_or(
            Cell::Missing,
            match unit {
                Unit::Bytes => Cell::Bytes,
                Unit::Time => Cell::Time,
            },
        ),
        Column::P50 => percentile(500),
        Column::P99 => Cell::p99(profile, row),
        Column::Max => percentile(1000),
    }
}

/// The lines of text under an operation's table row, for the figures that have no column.
fn notes(row: &Row, family: &Family, options: Options) -> Vec<String> {
    let mut notes = Vec::new();
    if let Partial { count: open @ 1.., time_ns } = row.unfinished {
        notes.push(format!(
            "+ {} unfinished, {} inside the capture",
            count(open),
            duration(time_ns)
        ));
    }
    if let Partial { count: open @ 1.., time_ns } = row.in_progress {
        notes.push(format!("+ {} in progress, {} so far", count(open), duration(time_ns)));
    }
    if family.has(Detail::Parts) {
        let mut parts: Vec<_> = row.parts.iter().collect();
        parts.sort_by_key(|(_, part)| Reverse(part.time_ns));
        // A lock can have any number of callers.
        let is_cut = family.has(Detail::Owners) && options.top != usize::MAX;
        let (shown, rest) = split_top(&parts, if is_cut { MAX_CALLERS } else { usize::MAX });
        notes.extend(shown.iter().map(|(name, part)| {
            format!("{name}: {} in {}", count(part.count), duration(part.time_ns))
        }));
        notes.extend(
            (!rest.is_empty()).then(|| counted(rest.len() as u64, "more caller", "more callers")),
        );
    }
    for (amount, one, many) in [
        (
            row.amount(amount::MISSED_RETURNS),
            "call whose return was missed",
            "calls whose returns were missed",
        ),
        (row.amount(amount::REQUEUES), "requeue", "requeues"),
        (
            if family.has(Detail::Amount(amount::REQUEUES)) { row.failures() } else { 0 },
            "failure",
            "failures",
        ),
    ] {
        notes.extend((amount != 0).then(|| counted(amount, one, many)));
    }
    match row.main_waker() {
        _ if family.has(Detail::Owners) => notes.extend(match (row.main_owner(), row.leader(0)) {
            (Some((tid, name)), _) => Some(format!("held mostly by {name} ({tid})")),
            (None, leader) => {
                leader.map(|(tid, name)| format!("held by several, such as {name} ({tid})"))
            }
        }),
        Some((tid, "")) => notes.push(format!("main waker: a thread that has ended ({tid})")),
        Some((tid, name)) => notes.push(format!("main waker: {name} ({tid})")),
        None if !row.wakers.is_empty() => notes.push("no main waker".to_owned()),
        None => {}
    }
    if options.errors {
        let mut errors: Vec<_> = row.errors.iter().collect();
        errors.sort_by_key(|&(_, failures)| Reverse(failures));
        notes.extend(
            errors
                .into_iter()
                .map(|(&errno, &failures)| format!("{} {}", count(failures), errno_name(errno))),
        );
        notes.extend(
            (row.restarts != 0)
                .then(|| format!("{} restarted after a signal", count(row.restarts))),
        );
    }
    notes
}
