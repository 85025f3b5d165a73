//! Shows the ledger: each process's time by category, with the largest operations under each category.

use std::cmp::Reverse;

use super::{
    common::{Options, header, more_processes, process_title, split_top},
    samples,
};
use crate::{
    analysis::Analysis,
    document::{Bar, Block, Cell, Column, Segment, Table},
    model::{
        Activity, Context, Ledger, Row,
        family::{Accounting, Owner},
    },
    query::Query,
    words::{counted, duration},
};

/// The most items, such as syscalls, that are listed under one category of thread time.
const MAX_ITEMS: usize = 3;
/// An item is listed under a category of thread time only if it exceeds the category's time divided by this.
const LEAST_ITEM_DIVISOR: u64 = 100;

/// Titles and times that break down one category of thread time.
type Items = Vec<(String, u64)>;

/// The colour of a category of thread time in bar charts.
fn colour(line: Activity) -> &'static str {
    match line {
        Activity::User => "#96d08c",
        Activity::Syscall => "#f8ac5a",
        Activity::Entry => "#eb5f55",
        Activity::Fault => "#b5763c",
        Activity::Irq => "#c8a0e4",
        Activity::KernelOther => "#8f8f8f",
        Activity::RunQueue => "#f5e455",
        Activity::Blocked => "#7dafee",
        Activity::Unaccounted => "#222222",
    }
}

fn title(line: Activity) -> String {
    format!("{}{}", line.title(), if line.is_estimate() { " (estimate)" } else { "" })
}

/// The output of `profiler time`: time by category for all traced processes together, then for the busiest.
pub fn per_process(analysis: Analysis, options: Options) -> Vec<Block> {
    let threads = analysis.threads();
    let processes = threads.ranked_processes(|process| process.ledger().map(Ledger::active_ns));
    let (shown, rest) = split_top(&processes, options.top);
    let mut blocks = vec![header("Time", analysis.profile)];
    blocks.extend(samples::mention(analysis));
    if processes.len() > 1 {
        blocks.extend(of_all(&threads));
    }
    blocks.extend(shown.iter().flat_map(|process| titled(&process_title(process), &process.query)));
    let active_ns = rest.iter().map(|process| process.group.time.active_ns()).sum();
    blocks.extend(more_processes(rest, &format!("{} not blocked", duration(active_ns))));
    blocks.extend(analysis.enricher_tables(options.top, options.audience));
    blocks.extend(samples::fingerprints(analysis, options));
    blocks.extend(entry_cost(threads.context()));
    blocks
}

/// One table of time by category for all of these threads together.
pub fn of_all(threads: &Query) -> [Block; 3] {
    titled("All together", threads)
}

fn titled(title: &str, threads: &Query) -> [Block; 3] {
    let ledger = threads.ledger();
    let heading = format!("{title}: {} of thread time", duration(ledger.wall_ns()));
    [Block::Space, Block::Heading(heading), Block::Table(lines(threads, &ledger))]
}

fn lines(threads: &Query, ledger: &Ledger) -> Table {
    let (context, wall_ns) = (threads.context(), ledger.wall_ns());
    let mut table = Table::new([
        Column::text("", 30),
        Column::number("", 7),
        Column::number("", 6),
        Column::bar(28),
    ]);
    let mut lines =
        Activity::SHOWN.map(|line| (line, context.measures(line).then_some(ledger[line])));
    lines.sort_by_key(|(_, ns)| Reverse(*ns));
    for (line, ns) in lines {
        match ns {
            None => _ = table.push([format!("{}: not measured", title(line)).into()]),
            // A category with no time is omitted, except "unaccounted", whose zero shows that all time
            // was explained.
            Some(0) if line != Activity::Unaccounted => {}
            Some(ns) => {
                let bar = Cell::bar(line.title(), colour(line), ns, wall_ns);
                table.push([
                    title(line).into(),
                    Cell::Time(ns),
                    Cell::Share { part: ns, whole: wall_ns },
                    bar,
                ]);
                push_largest(&mut table, breakdown(line, threads, ledger), ns);
            }
        }
    }
    for family in context
        .lists(Owner::Thread)
        .into_iter()
        .filter(|family| family.accounting == Accounting::Nested)
    {
        let nested = items(&threads.list(family), Row::time_ns);
        if !nested.is_empty() {
            table.push([format!("{}, within the above", family.list).into()]);
            push_items(&mut table, nested);
        }
    }
    table
}

fn items(query: &Query, ns: impl Fn(&Row) -> u64) -> Items {
    query.by_key().iter().map(|(key, row)| (key.full_title(), ns(row))).collect()
}

/// The operations and other items that make up one category of thread time.
fn breakdown(line: Activity, threads: &Query, ledger: &Ledger) -> Items {
    let operations = threads.matching(|key| matches!(key.family.accounting, Accounting::Line(_)));
    match line {
        Activity::Blocked => {
            let open = items(&operations, |row| row.unfinished.time_ns + row.in_progress.time_ns);
            // An operation that began in an earlier interval can have more time than this interval's
            // blocked total.
            let open = open
                .into_iter()
                .map(|(title, ns)| (format!("{title} (unfinished)"), ns.min(ledger[line])));
            items(&operations, |row| row.blocked_ns).into_iter().chain(open).collect()
        }
        Activity::RunQueue => {
            let mut waits = items(&operations, |row| row.runqueue_ns);
            let rest_ns = ledger[line].saturating_sub(waits.iter().map(|(_, ns)| ns).sum());
            waits.push(("outside syscalls or faults".to_owned(), rest_ns));
            waits
        }
        Activity::Entry => vec![(counted(ledger.crossings, "entry", "entries"), ledger[line])],
        Activity::KernelOther => vec![("the profiler (estimate)".to_owned(), ledger.probes_ns)],
        Activity::User
        | Activity::Syscall
        | Activity::Fault
        | Activity::Irq
        | Activity::Unaccounted => items(
            &threads.matching(move |key| key.family.accounting == Accounting::Line(line)),
            Row::on_cpu_ns,
        ),
    }
}

/// Adds the largest items in a category of thread time to the table, under that category's row.
fn push_largest(table: &mut Table, mut items: Items, line_ns: u64) {
    items.sort_by_key(|(_, ns)| Reverse(*ns));
    items.retain(|(_, ns)| *ns > line_ns / LEAST_ITEM_DIVISOR);
    items.truncate(MAX_ITEMS);
    let exceeds_line = items.iter().map(|(_, ns)| ns).sum::<u64>() > line_ns + line_ns / 20;
    push_items(table, items);
    if let Some(last) = table.rows.last_mut().filter(|_| exceeds_line) {
        last.notes.push("(these times also include time that other lines count)".to_owned());
    }
}

fn push_items(table: &mut Table, items: Items) {
    for (title, ns) in items {
        table.push([title.into(), Cell::Time(ns)]).is_nested = true;
    }
}

/// Says how kernel entry time was estimated, and which CPU mitigations make it expensive.
fn entry_cost(context: &Context) -> Vec<Block> {
    let [price, spread] = [context.prices.entry_ns, context.prices.entry_spread_ns].map(duration);
    let mitigations = context.mitigations();
    let mut blocks = vec![
        Block::Space,
        Block::Aside(format!(
            "Kernel entry is a lower bound: {price} per entry (spread {spread}), excluding cache misses."
        )),
        Block::Aside(format!(
            "Mitigations in force:{}",
            if mitigations.is_empty() { " none" } else { "" }
        )),
    ];
    blocks.extend(mitigations.iter().map(|it| Block::item(format!("{}: {}", it.name, it.method))));
    blocks
}

/// A legend, and then one stacked bar of time by category for each of several titled groups of threads.
pub fn bars(ledgers: &[(String, Ledger)]) -> [Block; 2] {
    let mut table = Table::new([
        Column::text("PROCESSES", 20),
        Column::number("THREAD TIME", 11),
        Column::number("USER", 7),
        Column::number("SYSTEM", 7),
        Column::bar(26),
    ]);
    for (name, ledger) in ledgers {
        let segment = |line| Segment { title: title(line), colour: colour(line), ns: ledger[line] };
        let bar = Bar { segments: Activity::SHOWN.map(segment).into(), full_ns: ledger.wall_ns() };
        let [wall, user, system] =
            [ledger.wall_ns(), ledger[Activity::User], ledger.system_ns()].map(Cell::Time);
        table.push([name.as_str().into(), wall, user, system, Cell::Bar(bar)]);
    }
    [
        Block::Legend(Activity::SHOWN.map(|line| (title(line), colour(line))).into()),
        Block::Table(table),
    ]
}
