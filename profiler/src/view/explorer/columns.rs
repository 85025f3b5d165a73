//! Sums time slices into a bounded number of columns on a time axis.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Range,
};

use crate::{
    document::explorer::{HeatColumn, Span},
    model::Profile,
    words,
};

/// The most columns. A chart at a laptop's width then has about four pixels for each.
pub const MAX_COLUMNS: usize = 256;
/// The first length of the grid's cells in nanoseconds. Doubling it leads to whole seconds.
const FIRST_STEP_NS: u64 = 1_000_000_000 / 64;

/// The content of a column, to which that of a neighbour can be added.
pub trait Content: Default {
    fn absorb(&mut self, other: Self);
}

#[derive(Clone)]
pub struct Column<T> {
    /// The span from the start of the column's first slice to the end of its last.
    pub unix_ns: Range<u64>,
    /// The time for which events were counted in the column's slices.
    pub traced_ns: u64,
    pub content: T,
}

impl<T> Column<T> {
    pub fn span(&self) -> Span {
        Span::from_unix_ns(self.unix_ns.start, self.unix_ns.end)
    }

    pub fn heading(&self) -> HeatColumn {
        HeatColumn { span: self.span(), traced_us: self.traced_ns / 1000 }
    }

    fn include(&mut self, unix_ns: Range<u64>, traced_ns: u64) {
        self.unix_ns = self.unix_ns.start.min(unix_ns.start)..self.unix_ns.end.max(unix_ns.end);
        self.traced_ns = self.traced_ns.saturating_add(traced_ns);
    }
}

/// Slices whose middles lie in one cell of a grid share a column. The cells double in length whenever there are
/// too many columns, so short slices are summed first, and a slice is never divided.
#[derive(Clone, Default)]
pub struct Columns<T> {
    /// The start of the first slice that was added, with which the grid is aligned.
    origin_unix_ns: Option<u64>,
    /// How often the cells have doubled.
    doublings: u32,
    cells: BTreeMap<i128, Column<T>>,
    slices: usize,
}

impl<T: Content> Columns<T> {
    /// Extends a column to cover a slice, and returns the content to which the slice's is to be added.
    pub fn of_slice(&mut self, slice: &Profile, traced_ns: u64) -> &mut T {
        let start = words::unix_ns(slice.started_at);
        self.of_span(start..start.saturating_add(slice.span_ns()), traced_ns)
    }

    pub fn of_span(&mut self, unix_ns: Range<u64>, traced_ns: u64) -> &mut T {
        let origin = *self.origin_unix_ns.get_or_insert(unix_ns.start);
        let middle = i128::from(unix_ns.start.midpoint(unix_ns.end)) - i128::from(origin);
        let finest = middle.div_euclid(FIRST_STEP_NS.into());
        while self.cells.len() >= MAX_COLUMNS
            && !self.cells.contains_key(&(finest >> self.doublings))
        {
            self.double();
        }
        self.slices += 1;
        let empty = || Column { unix_ns: unix_ns.clone(), traced_ns: 0, content: T::default() };
        let column = self.cells.entry(finest >> self.doublings).or_insert_with(empty);
        column.include(unix_ns, traced_ns);
        &mut column.content
    }

    fn double(&mut self) {
        self.doublings += 1;
        for (cell, column) in std::mem::take(&mut self.cells) {
            match self.cells.entry(cell >> 1) {
                Entry::Vacant(place) => _ = place.insert(column),
                Entry::Occupied(mut sum) => {
                    sum.get_mut().include(column.unix_ns, column.traced_ns);
                    sum.get_mut().content.absorb(column.content);
                }
            }
        }
    }

    /// The columns in time order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Column<T>> {
        self.cells.values()
    }

    pub fn contents(&mut self) -> impl ExactSizeIterator<Item = &mut T> {
        self.cells.values_mut().map(|column| &mut column.content)
    }

    /// Says that slices were summed, if any were.
    pub fn note(&self) -> Option<String> {
        let step_ns = FIRST_STEP_NS.saturating_mul(2_u64.saturating_pow(self.doublings));
        (self.slices > self.cells.len() && self.doublings != 0).then(|| {
            format!(
                "To keep the page small, time slices shorter than {} are summed to about that length.",
                words::age(step_ns)
            )
        })
    }
}
