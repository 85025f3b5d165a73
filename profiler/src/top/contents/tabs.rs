//! Builds the table of each tab.

use foldhash::HashSet;

use super::{
    choice::{Choice, Tab},
    sessions,
    subject::Subject,
    table::{Cell, Column, Row, Table},
};
use crate::{
    query::samples::{Class, Dimension, Total, Value},
    words,
};

const AMOUNTS: [Column; 3] =
    [Column::number("ACTIVE", 0), Column::number("SHARE", 1), Column::number("TIME", 4)];
const PROCESSES: Column = Column::number("PIDS", 3);
const TOP_WAIT: Column = Column::text("TOP WAIT", 2, 18);

pub fn table(subject: &Subject, choice: &Choice) -> Table {
    let tab = choice.tab;
    let mut totals = subject.query.by(&[tab.dimension()]);
    let all_ns = totals.iter().map(|total| total.ns).sum();
    // The time that has no value in the dimension comes last. For CPUs that is all sleep, which is left out.
    totals.sort_by_key(|total| total.values == [Value::None]);
    totals.retain(|total| tab != Tab::Cpus || total.values != [Value::None]);
    let build = |columns: &[Column], cells: &dyn Fn(&Total, Cell) -> Vec<Cell>| {
        let row = |total: &Total| {
            let step = tab.step(total.values.first()?.clone());
            let amounts = [
                subject.active_cell(total.ns),
                Cell::number(total.ns, words::percent(total.ns, all_ns)),
                Cell::number(total.ns, words::duration(total.ns)),
            ];
            let cells = amounts.into_iter().chain(cells(total, Cell::text(subject.name(&step))));
            let mix = subject.mix(total.samples.iter().copied());
            Some(Row { cells: cells.collect(), value: step.value, mix })
        };
        Table::new(&[&AMOUNTS, columns].concat(), totals.iter().filter_map(row).collect())
    };
    let top = |total: &Total, dimension| subject.top_cell(&total.samples, dimension);
    match tab {
        Tab::Waits => build(
            &[
                PROCESSES,
                Column::text("WAIT", 0, 26),
                Column::text("TOP OBJECT", 2, 20),
                Column::text("TOP QUERY", 5, 30),
            ],
            &|total, _| {
                let [wait, object, query] = [Dimension::Wait, Dimension::Object, Dimension::Query]
                    .map(|dimension| top(total, dimension));
                vec![processes(total), wait, object, query]
            },
        ),
        Tab::Queries => {
            build(&[PROCESSES, TOP_WAIT, Column::text("QUERY", 0, 34)], &|total, name| {
                vec![processes(total), top(total, Dimension::Wait), name]
            })
        }
        Tab::Sessions => sessions::table(subject, &totals, choice.shows_idle),
        Tab::Objects => build(
            &[
                PROCESSES,
                Column::text("OBJECT", 0, 32),
                Column::text("TOP HOLDER", 2, 18),
                Column { rank: 5, ..TOP_WAIT },
            ],
            &|total, name| {
                let holder = top(total, Dimension::Holder);
                vec![processes(total), name, holder, top(total, Dimension::Wait)]
            },
        ),
        Tab::Cpus => build(
            &[
                Column::text("CPU", 0, 7),
                Column::number("RUNNING", 1),
                Column::number("QUEUED", 1),
                Column::text("TOP PROCESS", 2, 14),
                Column::text("QUEUED BEHIND", 3, 14),
            ],
            &|total, name| {
                let of_class = |class| {
                    let samples = total.samples.iter();
                    let same =
                        samples.filter(|(it, _)| subject.analysis.class(&it.status) == class);
                    subject.active_cell(same.map(|(_, ns)| ns).sum())
                };
                let [running, queued] = [Class::Cpu, Class::RunQueue].map(of_class);
                let (process, holder) =
                    (top(total, Dimension::Session), top(total, Dimension::Holder));
                vec![name, running, queued, process, holder]
            },
        ),
        Tab::Stacks => build(
            &[PROCESSES, TOP_WAIT, Column::text("KERNEL STACK, INNERMOST FIRST", 0, 44)],
            &|total, name| vec![processes(total), top(total, Dimension::Wait), name],
        ),
    }
}

fn processes(total: &Total) -> Cell {
    let pids = total.samples.iter().filter_map(|(sample, _)| sample.status.actor.pid);
    let count = pids.collect::<HashSet<_>>().len() as u64;
    Cell::number(count, if count == 0 { String::new() } else { words::count(count) })
}
