//! A table as the view holds it: columns that say how much room they deserve, and rows that can be ordered.

use std::cmp::Reverse;

use crate::{
    query::samples::{Class, Value},
    top::mix::Mix,
};

#[derive(Default)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// The index of the column that orders the rows.
    pub order: usize,
}

#[derive(Clone, Copy)]
pub struct Column {
    pub title: &'static str,
    /// On a narrow screen, the columns with the highest ranks are left out. Rank 0 is always shown.
    pub rank: u8,
    /// The width to which long text may be cut so that more columns fit, or `None` for a column of numbers.
    pub text_width: Option<u16>,
}

impl Column {
    pub const fn number(title: &'static str, rank: u8) -> Self {
        Self { title, rank, text_width: None }
    }

    pub const fn text(title: &'static str, rank: u8, width: u16) -> Self {
        Self { title, rank, text_width: Some(width) }
    }
}

pub struct Row {
    /// What the row stands for in its table's dimension.
    pub value: Value,
    pub mix: Mix,
    pub cells: Vec<Cell>,
}

#[derive(Default)]
pub struct Cell {
    pub text: String,
    /// What a column of numbers is ordered by.
    pub number: Option<u64>,
    /// The class whose colour the text has.
    pub class: Option<Class>,
}

impl Cell {
    pub fn number(number: u64, text: String) -> Self {
        Self { text, number: Some(number), class: None }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

impl Table {
    /// Makes a table without the columns that are empty in every row.
    pub fn new(columns: &[Column], mut rows: Vec<Row>) -> Self {
        let is_used = |index: usize| rows.iter().any(|row| !row.cells[index].text.is_empty());
        let used: Vec<_> = (0..columns.len()).map(is_used).collect();
        fn kept<T>(all: impl IntoIterator<Item = T>, used: &[bool]) -> Vec<T> {
            all.into_iter().zip(used).filter_map(|(one, used)| used.then_some(one)).collect()
        }
        rows.iter_mut().for_each(|row| row.cells = kept(row.cells.drain(..), &used));
        Self { columns: kept(columns.iter().copied(), &used), rows, order: 0 }
    }

    /// Orders the rows by the column with this title, and keeps those that contain a text in any case.
    pub fn arrange(&mut self, title: Option<&str>, search: &str) {
        let search = search.to_lowercase();
        let matches = |cell: &Cell| search.is_empty() || cell.text.to_lowercase().contains(&search);
        self.rows.retain(|row| row.cells.iter().any(matches));
        if let Some(order) = self.columns.iter().position(|column| Some(column.title) == title) {
            self.order = order;
            self.rows.sort_by_cached_key(|row| {
                let Cell { text, number, .. } = &row.cells[order];
                (Reverse(*number), text.is_empty(), text.to_lowercase())
            });
        }
    }

    /// The title of the next column to order by, or `None` after the last.
    pub fn next_order(&self) -> Option<&'static str> {
        // These columns are the first one in other units.
        let mut titles = self.columns.iter().skip(self.order + 1).map(|column| column.title);
        titles.find(|title| !["SHARE", "TIME"].contains(title))
    }
}
