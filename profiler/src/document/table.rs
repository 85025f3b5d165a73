//! Tables: columns, rows of typed cells, and the details that can follow a row.

use super::{cell::Cell, chart::Chart};

pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

pub struct Column {
    /// The column's heading. A table whose headings are all empty is drawn without them.
    pub heading: String,
    pub kind: ColumnKind,
    /// The column's preferred width in a terminal, in characters. Only a [`Cell::Excerpt`] is ever cut.
    pub width: usize,
}

/// Decides how a column is aligned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnKind {
    Text,
    Number,
    Bar,
}

#[derive(Default)]
pub struct Row {
    /// The cells from the left. A row can have fewer cells than the table has columns.
    pub cells: Vec<Cell>,
    /// Whether the row breaks down the row above it, and so is indented.
    pub is_nested: bool,
    /// Lines of text to show under the row.
    pub notes: Vec<String>,
    /// A histogram to show under the row.
    pub chart: Option<Chart>,
}

impl Column {
    pub fn text(heading: &str, width: usize) -> Self {
        Self { heading: heading.to_owned(), kind: ColumnKind::Text, width }
    }

    pub fn number(heading: &str, width: usize) -> Self {
        Self { kind: ColumnKind::Number, ..Self::text(heading, width) }
    }

    /// A column of bar charts. With a width of 0, the bars appear only in HTML, and not in a terminal.
    pub fn bar(width: usize) -> Self {
        Self { kind: ColumnKind::Bar, ..Self::text("", width) }
    }
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new() }
    }

    /// Adds a row to the table, and returns it so that notes or a histogram can be attached.
    pub fn push(&mut self, cells: impl IntoIterator<Item = Cell>) -> &mut Row {
        self.rows.push_mut(Row { cells: cells.into_iter().collect(), ..Row::default() })
    }

    /// The line that explains the marks in the table's cells, if there are any.
    pub fn footnote(&self) -> Option<String> {
        self.rows.iter().flat_map(|row| &row.cells).find_map(Cell::footnote)
    }

    pub fn has_headings(&self) -> bool {
        self.columns.iter().any(|column| !column.heading.is_empty())
    }
}
