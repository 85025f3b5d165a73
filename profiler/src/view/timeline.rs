//! The timeline: a table row for each slice of time, with how busy the traced processes were and on what.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;

use crate::{
    document::{Block, Cell, Column, Table},
    model::{
        Coverage, Key, Profile, collector,
        family::Accounting,
        samples::{Audience, State},
    },
    query::{
        Query,
        cost::{Costs, Item},
        idle::Judge,
        samples::{Dimension, SampleQuery, Total, labels::Labels},
    },
    words::{self, counted},
};

const BAR_COLOUR: &str = "#5f7f9f";

/// A short summary of each time slice. The summaries are small enough to keep for a long capture.
#[derive(Default)]
pub struct Timeline {
    points: Vec<Point>,
    /// The time so far of the operations that were in progress when the last time slice ended, by
    /// operation and process name.
    in_progress_ns: BTreeMap<Item, u64>,
    /// Whether any time slice lacks the ledger, and so knows only the time inside traced operations.
    lacks_ledger: bool,
}

/// The summary of one time slice.
struct Point {
    started_at: SystemTime,
    span_ns: u64,
    /// The time for which the collectors ran, and the time over which `busy_ns` was measured or sampled.
    traced_ns: u64,
    duration_ns: u64,
    coverage: Coverage,
    events: u64,
    /// The thread time in this time slice that was not idle.
    busy_ns: u64,
    /// The title of whatever took the most non-idle time, with the name of the processes that spent it.
    largest: Option<String>,
    has_losses: bool,
}

impl Timeline {
    pub fn add(&mut self, slice: &Profile) {
        if slice.has_only_samples() || (slice.has_gaps() && !slice.samples.is_empty()) {
            return self.add_sampled(slice);
        }
        let has = |collector: &str| slice.context.has(collector);
        let mut costs = Costs::of(&Query::threads(slice));
        let listed = Query::all(slice).matching(|key| key.family.is_listed());
        let mut operations = listed.matching(|key| key.family.accounting != Accounting::Repeated);
        if costs.items.is_empty() {
            // The costs leave out interrupts and futexes, but they are all that some captures have.
            for (names, query) in listed.by_name() {
                let judge = Judge::new(&names, &query, has);
                for (key, row) in query.rows() {
                    let sum = costs.items.entry(Item::of_row(&names, key)).or_default();
                    sum.ns += judge.cost(key, row).ns;
                }
            }
            operations = listed;
        }
        self.spread_long_operations(&mut costs);
        self.lacks_ledger |= !has(collector::TIME);
        let largest =
            costs.items.iter().filter(|(_, cost)| cost.ns != 0).max_by_key(|(_, cost)| cost.ns);
        self.points.push(Point {
            started_at: slice.started_at,
            span_ns: slice.span_ns(),
            traced_ns: slice.duration_ns,
            duration_ns: slice.duration_ns,
            coverage: slice.coverage(),
            events: operations.count(),
            busy_ns: costs.busy_ns(),
            largest: largest.map(|(Item { names, title, .. }, _)| {
                format!("{}: {title}", names.role_name().unwrap_or(&names.process))
            }),
            has_losses: super::losses::sentences(slice).next().is_some(),
        });
    }

    /// Summarises a time slice that was not traced throughout by its thread samples.
    fn add_sampled(&mut self, slice: &Profile) {
        let (query, samples) = (SampleQuery::new(&slice.samples), &slice.samples);
        let largest = query.by(&[Dimension::Wait]).into_iter().next().and_then(|total| {
            let (actor, wait) = (&total.samples.first()?.0.status.actor, total.values.first()?);
            let wait = Labels { samples, audience: Audience::Stored }.value(wait);
            Some(format!(
                "{}: {wait}{}",
                actor.role.as_ref().unwrap_or(&actor.name),
                behind(&total).unwrap_or_default()
            ))
        });
        let is_counted =
            |key: &Key| key.family.is_listed() && key.family.accounting != Accounting::Repeated;
        self.points.push(Point {
            started_at: slice.started_at,
            span_ns: slice.span_ns(),
            traced_ns: slice.duration_ns,
            duration_ns: query.covered_ns(),
            coverage: if slice.has_only_samples() { Coverage::Sampled } else { slice.coverage() },
            events: Query::all(slice).matching(is_counted).count(),
            busy_ns: query.total_ns(),
            largest,
            has_losses: super::losses::sentences(slice).next().is_some(),
        });
    }

    /// Gives each time slice its own part of the operations that span several. Without this, a sync
    /// that hangs for a minute would look like an idle minute, followed by one very busy slice.
    fn spread_long_operations(&mut self, costs: &mut Costs) {
        let counted_ns = std::mem::take(&mut self.in_progress_ns);
        for (item, cost) in &mut costs.items {
            let earlier_ns = counted_ns.get(item).copied().unwrap_or(0);
            for ns in [&mut cost.ns, &mut cost.asleep_ns] {
                *ns = (*ns + cost.in_progress.time_ns).saturating_sub(earlier_ns);
            }
            if cost.in_progress.count != 0 {
                self.in_progress_ns.insert(item.clone(), cost.in_progress.time_ns);
            }
        }
    }

    /// The number of time slices in the timeline.
    pub fn count(&self) -> usize {
        self.points.len()
    }

    pub fn start(&self) -> Option<SystemTime> {
        self.points.first().map(|point| point.started_at)
    }

    /// The `strftime` format of the timeline's timestamps. It has a date and milliseconds only if needed.
    fn time_format(&self) -> String {
        let day = |point: &Point| {
            point.started_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / 86_400
        };
        let spans_days = self.points.first().map(day) != self.points.last().map(day);
        // The first and the last time slice are often cut short, which is no reason to show milliseconds.
        let inner = self.points.iter().rev().skip(1).rev().skip(usize::from(self.points.len() > 3));
        let count = inner.clone().filter(|point| point.span_ns < 900_000_000).count();
        let has_short_slices = 2 * count > inner.count();
        format!(
            "{}%T{}",
            if spans_days { "%F " } else { "" },
            if has_short_slices { "%.3f" } else { "" }
        )
    }

    /// A table of at most `limit` time slices, followed by an explanation of its columns.
    pub fn table(&self, limit: usize) -> Vec<Block> {
        // The bars compare busy time per second of tracing, since time slices can differ in length.
        let per_second =
            |point: &Point| (point.busy_ns as f64 * 1e9 / point.duration_ns.max(1) as f64) as u64;
        let full_ns = self.points.iter().map(per_second).max().unwrap_or(0);
        let mut table = Table::new([
            Column::text("START", 0),
            Column::number("LENGTH", 7),
            Column::text("COVERAGE", 0),
            Column::number("EVENTS", 7),
            Column::number("BUSY", 4),
            Column::bar(10),
            Column::text("LARGEST COST", 0),
        ]);
        let format = self.time_format();
        for point in self.points.iter().take(limit) {
            let busy = Cell::Ratio { part: point.busy_ns, whole: point.duration_ns };
            let (events, busy) = match point.coverage {
                Coverage::Sampled if point.duration_ns == 0 => (Cell::Missing, Cell::Missing),
                Coverage::Sampled => (Cell::Missing, busy),
                Coverage::Exact | Coverage::Windowed => (Cell::Count(point.events), busy),
            };
            table.push([
                Timestamp::try_from(point.started_at)
                    .map_or(Cell::Missing, |time| time.strftime(&format).to_string().into()),
                Cell::Time(point.span_ns),
                coverage(point).into(),
                events,
                busy,
                Cell::bar("busy time per second", BAR_COLOUR, per_second(point), full_ns),
                point.largest.clone().map_or(Cell::Missing, Cell::Text),
            ]);
        }
        let mut blocks = vec![Block::Table(table), Block::Space];
        if let Some(hidden @ 1..) = self.points.len().checked_sub(limit) {
            let hidden = counted(hidden as u64, "later slice is", "later slices are");
            blocks.push(Block::Aside(format!(
                "{hidden} not shown; `profiler report -i TIME` sums slices into longer ones."
            )));
        }
        let busy = match self.lacks_ledger {
            false => "traced threads that were not idle",
            true => "traced operations running, without idle waits or user time",
        };
        blocks.push(Block::Aside(format!("Times are in UTC. BUSY is the mean number of {busy}.")));
        blocks
    }
}

/// The root that most of some sleep was behind, as in ", behind PID 812".
fn behind(total: &Total) -> Option<String> {
    let mut roots = BTreeMap::<u32, u64>::new();
    for (sample, ns) in total.samples.iter().filter(|(it, _)| it.status.state != State::Runnable) {
        let root = sample.root().and_then(|root| root.actor.pid);
        root.into_iter().for_each(|pid| *roots.entry(pid).or_default() += ns);
    }
    // A thread's worth of waiting tells a blocker from the holder that one look happened to catch.
    let (pid, _) = roots.into_iter().find(|&(_, ns)| ns > total.ns / 4 * 3 && ns >= 900_000_000)?;
    Some(format!(", behind PID {pid}"))
}

fn coverage(point: &Point) -> String {
    let kind = match point.coverage {
        Coverage::Exact => "exact".to_owned(),
        Coverage::Windowed => {
            format!("windowed {}", words::percent(point.traced_ns, point.span_ns))
        }
        Coverage::Sampled => "sampled".to_owned(),
    };
    if point.has_losses { kind + ", with losses" } else { kind }
}
