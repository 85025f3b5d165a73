//! Latency over time: for each operation, how many took how long in each column of time.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::columns::{Columns, Content};
use crate::{
    document::explorer::{Heatmap, Heatmaps},
    model::{Key, LabelType, Profile},
    query::{Query, idle::Judge},
    words::duration,
};

/// The most operations of one list, such as syscalls or disk requests, that are followed.
const MAX_FOLLOWED: usize = 120;
/// The most operations that get a heatmap.
const MAX_SHOWN: usize = 24;
/// The lowest row holds the latencies under two to the power of one more than this, in nanoseconds.
const FIRST_POWER: u32 = 7;
/// The number of rows, each for a power of two. The highest also holds everything longer.
const ROWS: usize = 32;

/// The count in each row, for each operation.
#[derive(Default)]
struct Counts(BTreeMap<Key, Box<[u64; ROWS]>>);

impl Content for Counts {
    fn absorb(&mut self, other: Self) {
        for (key, counts) in other.0 {
            let sums = self.0.entry(key).or_default().iter_mut();
            sums.zip(*counts).for_each(|(sum, count)| *sum = sum.saturating_add(count));
        }
    }
}

#[derive(Default)]
pub struct Latencies {
    columns: Columns<Counts>,
    /// The operations that are followed, by their list.
    followed: BTreeMap<&'static str, BTreeSet<Key>>,
    has_unfollowed: bool,
}

/// Whether an operation has latencies, and means the same in every process.
fn is_comparable(key: &Key) -> bool {
    key.family.histogram_tag.is_some() && key.family.label_type != LabelType::Address
}

impl Latencies {
    pub fn add(&mut self, slice: &Profile) {
        let column = self.columns.of_slice(slice, slice.duration_ns);
        let operations = Query::threads(slice).matching(is_comparable);
        for (key, row) in operations.rows().filter(|(_, row)| row.latency.count() != 0) {
            let followed = self.followed.entry(key.family.list).or_default();
            if !followed.contains(key) {
                if followed.len() == MAX_FOLLOWED {
                    self.has_unfollowed = true;
                    continue;
                }
                followed.insert(key.clone());
            }
            let counts = column.0.entry(key.clone()).or_default();
            for (ns, count) in row.latency.values() {
                let power = ns.max(1).ilog2().saturating_sub(FIRST_POWER) as usize;
                let sum = &mut counts[power.min(ROWS - 1)];
                *sum = sum.saturating_add(count);
            }
        }
    }

    /// The span of each column. Every slice is in one, even if nothing was traced in it.
    pub fn unix_ns(&self) -> impl Iterator<Item = Range<u64>> {
        self.columns.iter().map(|column| column.unix_ns.clone())
    }

    /// The heatmaps of the operations that cost the most in the slices' `sum`. One column is no time axis, so
    /// there are none then.
    pub fn heatmaps(&self, sum: &Profile) -> Option<Heatmaps> {
        let maps = costliest(sum).into_iter().filter_map(|key| self.heatmap(key));
        let mut maps = Vec::from_iter(maps.take(MAX_SHOWN));
        // The first is shown at once, and a change is seen best in an operation that goes on most of the time.
        let traced = self.columns.iter().filter(|column| column.traced_ns != 0).count();
        maps.sort_by_key(|map| 2 * map.cells.iter().filter(|it| !it.is_empty()).count() < traced);
        let unfollowed = self.has_unfollowed.then(|| {
            format!("Of each kind of operation, only the first {MAX_FOLLOWED} that were seen can be shown.")
        });
        (self.columns.iter().len() > 1 && !maps.is_empty()).then(|| Heatmaps {
            columns: self.columns.iter().map(|column| column.heading()).collect(),
            maps,
            notes: self.columns.note().into_iter().chain(unfollowed).collect(),
        })
    }

    fn heatmap(&self, key: &Key) -> Option<Heatmap> {
        let columns = || self.columns.iter().map(|column| column.content.0.get(key));
        let is_used = |&row: &usize| columns().flatten().any(|counts| counts[row] != 0);
        let rows = (0..ROWS).find(is_used)?..(0..ROWS).rfind(is_used)? + 1;
        let cells =
            columns().map(|counts| counts.map_or(Vec::new(), |it| it[rows.clone()].to_vec()));
        Some(Heatmap {
            title: format!("{} ({})", key.full_title(), key.family.list.replace('_', " ")),
            cells: cells.collect(),
            rows: rows.map(row_labels).collect(),
        })
    }
}

fn row_labels(row: usize) -> (String, String) {
    let [low, high] = [row, row + 1].map(|row| duration(1 << (FIRST_POWER as usize + row)));
    let description = match row {
        0 => format!("under {high}"),
        _ if row == ROWS - 1 => format!("{low} or more"),
        _ => format!("{low} to {high}"),
    };
    (low, description)
}

/// The operations by the time that they took and that was not idle, the largest first.
fn costliest(profile: &Profile) -> Vec<&Key> {
    let mut costs = BTreeMap::<_, u64>::new();
    for (names, query) in Query::threads(profile).by_name() {
        let judge = Judge::new(&names, &query, |name| profile.context.has(name));
        for (key, row) in query.matching(is_comparable).by_key() {
            let sum = costs.entry(key).or_default();
            *sum = sum.saturating_add(judge.cost(key, &row).ns);
        }
    }
    let mut costs = Vec::from_iter(costs);
    costs.sort_by_key(|&(_, ns)| Reverse(ns));
    costs.into_iter().map(|(key, _)| key).collect()
}
