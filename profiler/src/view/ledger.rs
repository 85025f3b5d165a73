//! Shows the ledger: each process's time by category, with the largest operations under each category.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    common::{Options, header},
    explanation,
    sections::{Sections, busy_ns},
};
use crate::{
    analysis::Analysis,
    document::{Bar, Block, Cell, Column, Segment, Table},
    model::{
        Activity, Context, Ledger, Row,
        families::SYSCALLS,
        family::{Accounting, Owner},
    },
    query::{Query, cost::Costs},
    words::{counted, duration},
};

/// The most items, such as syscalls, that are listed under one category of thread time.
const MAX_ITEMS: usize = 3;
/// An item is listed under a category of thread time only if it exceeds the category's time divided by this.
const LEAST_ITEM_DIVISOR: u64 = 100;

/// Titles and times that break down one category of thread time.
type Items = Vec<(String, u64)>;

/// The colour of idle time in bar charts, which is fainter than that of any category.
const IDLE_COLOUR: &str = "#b0a88f55";

/// Some threads' time, with the idle time set apart from the other blocked time.
#[derive(Clone, Copy)]
pub struct Time {
    pub busy: Ledger,
    idle_ns: u64,
}

impl Time {
    pub fn of(threads: &Query) -> Self {
        Self::from_costs(threads, &Costs::of(threads))
    }

    fn from_costs(threads: &Query, costs: &Costs) -> Self {
        let mut busy = threads.ledger();
        let blocked_ns = busy[Activity::Blocked];
        busy[Activity::Blocked] =
            blocked_ns.min(costs.asleep_ns() + costs.in_progress_ns(threads.profile.duration_ns));
        Self { busy, idle_ns: blocked_ns - busy[Activity::Blocked] }
    }
}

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
        Activity::Unaccounted => "#a8447a",
    }
}

fn title(line: Activity) -> String {
    format!("{}{}", line.title(), if line.is_estimate() { " (estimate)" } else { "" })
}

/// The output of `profiler time`: the summary, the time of all traced processes together, their wait events and
/// queries, and then the busiest processes. If only one process or sum is shown, it stands in for all.
pub fn per_process(analysis: Analysis, options: Options) -> Vec<Block> {
    let threads = analysis.threads();
    let sections = Sections::new(&threads, options, |query| Some(busy_ns(query)))
        .without_idle(options)
        .without_minor(options);
    let diagnosis = analysis.diagnose_for(options.audience);
    let mut blocks = vec![header("Time", analysis.profile)];
    if !options.follows_diagnosis {
        blocks.extend([Block::Space, Block::Paragraph(diagnosis.summary.clone())]);
    }
    blocks.extend(explanation::held_up(&diagnosis, "the"));
    let (first, later) = match &sections.shown[..] {
        [only] => (titled(&only.title, &only.query), &[][..]),
        several => (of_all(&threads), several),
    };
    blocks.extend(first);
    let top = if options.top == usize::MAX { options.top } else { options.top.div_ceil(2) };
    blocks.extend(analysis.enricher_tables(top, options.audience));
    blocks.extend(explanation::query_ledgers(&diagnosis.query_ledgers, top));
    blocks.extend(later.iter().flat_map(|section| titled(&section.title, &section.query)));
    blocks.extend(sections.footer(|rest| {
        format!("{} not idle", duration(rest.iter().map(|it| busy_ns(&it.query)).sum()))
    }));
    blocks.extend(entry_cost(threads.context()));
    blocks
}

/// One table of time by category for all of these threads together.
pub fn of_all(threads: &Query) -> [Block; 3] {
    titled("All together", threads)
}

fn titled(title: &str, threads: &Query) -> [Block; 3] {
    let costs = Costs::of(threads);
    let Time { busy: ledger, idle_ns } = Time::from_costs(threads, &costs);
    let wall_ns = ledger.wall_ns() + idle_ns;
    let heading = format!(
        "{title}: {} of thread time, {} of it not idle",
        duration(wall_ns),
        duration(ledger.wall_ns())
    );
    let mut table = lines(threads, &ledger, &costs);
    if idle_ns != 0 {
        let calls = items(&threads.list(&SYSCALLS), |row| {
            row.blocked_ns + row.unfinished.time_ns + row.in_progress.time_ns
        });
        let busy = breakdown(Activity::Blocked, threads, &ledger, &costs);
        let idle = |(call, ns): &(String, u64)| {
            ns.saturating_sub(busy.iter().filter(|it| it.0 == *call).map(|it| it.1).sum())
        };
        let usual =
            calls.iter().max_by_key(|call| idle(call)).map(|(call, _)| format!(", mostly {call}"));
        table.push([format!("idle{}", usual.unwrap_or_default()).into(), Cell::Time(idle_ns)]);
    }
    [Block::Space, Block::Heading(heading), Block::Table(table)]
}

/// The lines of a ledger whose blocked time is only that which is not idle.
fn lines(threads: &Query, ledger: &Ledger, costs: &Costs) -> Table {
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
                push_largest(&mut table, breakdown(line, threads, ledger, costs), ns);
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
fn breakdown(line: Activity, threads: &Query, ledger: &Ledger, costs: &Costs) -> Items {
    let operations = threads.matching(|key| matches!(key.family.accounting, Accounting::Line(_)));
    match line {
        Activity::Blocked => {
            let mut sums = BTreeMap::<_, u64>::new();
            for (item, cost) in costs.items.iter().filter(|(item, _)| !item.kind.is_nested()) {
                *sums.entry(item.title.clone()).or_default() +=
                    cost.asleep_ns + cost.in_progress.time_within_ns(threads.profile.duration_ns);
            }
            // An operation that began in an earlier interval can have more time than this interval's total.
            sums.into_iter().map(|(title, ns)| (title, ns.min(ledger[line]))).collect()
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
    let prices = context.prices;
    let [price, low, high] =
        [prices.entry_ns, prices.entry_low_ns, prices.entry_high_ns].map(duration);
    let mitigations = context.mitigations();
    vec![
        Block::Space,
        Block::Aside(format!(
            "Kernel entry is priced at {price} each ({low} to {high}), without cache misses."
        )),
        Block::Prose(match mitigations.is_empty() {
            true => "Mitigations in force: none".to_owned(),
            false => format!(
                "Mitigations in force: {}",
                Vec::from_iter(mitigations.iter().map(|it| it.name)).join(", ")
            ),
        }),
    ]
}

/// A legend, and then one stacked bar of time by category for each of several titled groups of threads.
pub fn bars(times: &[(String, Time)]) -> [Block; 2] {
    let mut table = Table::new([
        Column::text("PROCESSES", 20),
        Column::number("THREAD TIME", 11),
        Column::number("USER", 7),
        Column::number("SYSTEM", 7),
        Column::bar(26),
    ]);
    for (name, Time { busy: ledger, idle_ns }) in times {
        let segment = |line| Segment { title: title(line), colour: colour(line), ns: ledger[line] };
        let idle = Segment { title: "idle".to_owned(), colour: IDLE_COLOUR, ns: *idle_ns };
        let segments = Activity::SHOWN.map(segment).into_iter().chain([idle]).collect();
        let bar = Bar { segments, full_ns: ledger.wall_ns() + idle_ns };
        let [wall, user, system] =
            [bar.full_ns, ledger[Activity::User], ledger.system_ns()].map(Cell::Time);
        table.push([name.as_str().into(), wall, user, system, Cell::Bar(bar)]);
    }
    let keys = Activity::SHOWN.map(|line| (title(line), colour(line))).into_iter();
    [Block::Legend(keys.chain([("idle".to_owned(), IDLE_COLOUR)]).collect()), Block::Table(table)]
}
