//! Renders a report as plain text for a terminal. All text is escaped here, so that nothing from a
//! traced program can control the terminal.

use std::io::{self, Write};

use crate::{
    document::{Bar, Block, Cell, Chart, Column, ColumnKind, Row, Table},
    words::{count, duration, excerpt, inert},
};

/// The width that tables try to fit, in characters.
const TABLE_WIDTH: usize = 80;
/// The fewest characters of an excerpt that are kept, even if its table then does not fit.
const LEAST_EXCERPT: usize = 30;
/// The width at which paragraphs are wrapped, in characters.
const PARAGRAPH_WIDTH: usize = 96;
/// The width of the longest bar in a histogram, in characters.
const CHART_WIDTH: u128 = 38;
/// The indentation of a table's nested rows, and of the remarks printed under a row.
const INDENT: &str = "    ";
/// The space between two columns of a table.
const GAP: &str = "  ";

pub fn write(out: &mut impl Write, blocks: &[Block]) -> io::Result<()> {
    let label_length = |block: &Block| match block {
        Block::Field { label, .. } | Block::Detail { label, .. } | Block::Command { label, .. } => {
            Some(label.len())
        }
        _ => None,
    };
    for run in blocks.chunk_by(|a, b| label_length(a).and(label_length(b)).is_some()) {
        let label_width = run.iter().filter_map(label_length).max().unwrap_or(0);
        run.iter().try_for_each(|block| write_block(out, block, label_width))?;
    }
    // A mark is explained once, however many tables have it.
    let mut footnotes = blocks.iter().filter_map(|block| match block {
        Block::Table(table) => table.footnote(),
        _ => None,
    });
    footnotes.next().map_or(Ok(()), |footnote| writeln!(out, "\n{footnote}"))
}

fn write_block(out: &mut impl Write, block: &Block, label_width: usize) -> io::Result<()> {
    match block {
        Block::Section(text) => writeln!(out, "\n{}", inert(text)),
        Block::Heading(text) | Block::Line(text) | Block::Aside(text) => {
            writeln!(out, "{}", inert(text))
        }
        Block::Field { label, text } => {
            write_wrapped(out, &format!("   {label:<label_width$} "), text, PARAGRAPH_WIDTH)
        }
        Block::Detail { label, text } => {
            write_wrapped(out, &format!("   {label:<label_width$} "), text, TABLE_WIDTH)
        }
        Block::Command { label, text } => writeln!(out, "   {label:<label_width$} {}", inert(text)),
        Block::Paragraph(text) => write_wrapped(out, "", text, PARAGRAPH_WIDTH),
        Block::Prose(text) => write_wrapped(out, "", text, TABLE_WIDTH),
        Block::Table(table) => write_table(out, table),
        Block::Cards(cards) => cards.iter().try_for_each(|card| {
            writeln!(out, "{}: {}", inert(&card.title), inert(&card.summary.join("; ")))?;
            write_chart(out, &card.chart)
        }),
        Block::Legend(_) | Block::Picture(_) | Block::Folded { .. } | Block::Explorer => Ok(()),
        Block::Space => writeln!(out),
        Block::Divider => writeln!(out, "\n{}\n", "-".repeat(TABLE_WIDTH)),
    }
}

/// Writes `text` after `prefix`, and indents its further lines to match.
fn write_wrapped(out: &mut impl Write, prefix: &str, text: &str, width: usize) -> io::Result<()> {
    let (mut line, mut separator) = (prefix.to_owned(), "");
    for word in inert(text).split(' ') {
        if line.len() + word.len() >= width && line.len() > prefix.len() {
            writeln!(out, "{line}")?;
            (line, separator) = (" ".repeat(prefix.len()), "");
        }
        line = line + std::mem::replace(&mut separator, " ") + word;
    }
    writeln!(out, "{line}")
}

fn write_table(out: &mut impl Write, table: &Table) -> io::Result<()> {
    let headings: Vec<_> = table.columns.iter().map(|column| column.heading.clone()).collect();
    let mut lines: Vec<_> = table.rows.iter().map(|row| texts(row, &table.columns)).collect();
    cut_excerpts(table, &headings, &mut lines);
    let widths = widths(&table.columns, lines.iter().chain([&headings]));
    if table.has_headings() {
        write_line(out, &headings, &table.columns, &widths)?;
    }
    for (line, row) in lines.iter().zip(&table.rows) {
        write_line(out, line, &table.columns, &widths)?;
        row.notes.iter().try_for_each(|note| writeln!(out, "{INDENT}{}", inert(note)))?;
        row.chart.iter().try_for_each(|chart| write_chart(out, chart))?;
    }
    Ok(())
}

/// Cuts the text of a table's excerpts to their share of the room that the other columns leave.
fn cut_excerpts(table: &Table, headings: &Vec<String>, lines: &mut [Vec<String>]) {
    let is_excerpt = |row: &Row, column| matches!(row.cells.get(column), Some(Cell::Excerpt(_)));
    let (cut, whole): (Vec<_>, Vec<_>) = (0..table.columns.len())
        .partition(|&column| table.rows.iter().any(|row| is_excerpt(row, column)));
    let widths = widths(&table.columns, lines.iter().chain([headings]));
    let used = |column: usize| match table.columns[column] {
        Column { kind: ColumnKind::Bar, width: 0, .. } => 0,
        Column { width, .. } => widths[column].max(width) + GAP.len(),
    };
    let room = (TABLE_WIDTH + GAP.len()).saturating_sub(whole.into_iter().map(used).sum());
    let length = (room / cut.len().max(1)).saturating_sub(GAP.len()).max(LEAST_EXCERPT);
    for (line, row) in lines.iter_mut().zip(&table.rows) {
        for &column in cut.iter().filter(|&&column| is_excerpt(row, column)) {
            line[column] = excerpt(&line[column], length);
        }
    }
}

/// The escaped text of each cell in a table's row.
fn texts(row: &Row, columns: &[Column]) -> Vec<String> {
    let text = |(cell, column): (&Cell, &Column)| match cell {
        Cell::Bar(_) if column.width == 0 => String::new(),
        Cell::Bar(bar) => draw_bar(bar, column.width),
        other => inert(&other.to_string()),
    };
    let mut texts: Vec<_> = row.cells.iter().zip(columns).map(text).collect();
    if let Some(first) = texts.first_mut().filter(|_| row.is_nested) {
        first.insert_str(0, INDENT);
    }
    texts
}

/// Draws a bar chart's bar in text, rounded to whole characters, after the vertical line that marks
/// its start.
fn draw_bar(bar: &Bar, width: usize) -> String {
    let full_ns = u128::from(bar.full_ns.max(1));
    let ns: u128 = bar.segments.iter().map(|segment| u128::from(segment.ns)).sum();
    format!("|{}", "#".repeat(((ns.min(full_ns) * width as u128 + full_ns / 2) / full_ns) as usize))
}

/// Makes each column as wide as its widest cell, and then pads columns toward their preferred widths,
/// from the right, for as long as the table fits the terminal.
fn widths<'a>(columns: &[Column], lines: impl Iterator<Item = &'a Vec<String>>) -> Vec<usize> {
    let mut widths = vec![0; columns.len()];
    for (column, text) in lines.flat_map(|line| line.iter().enumerate()) {
        widths[column] = widths[column].max(text.chars().count());
    }
    // Text or a bar in a table's last column can overflow its width without shifting any other column.
    let runs_on = columns.last().is_some_and(|column| column.kind != ColumnKind::Number);
    let fixed = &mut widths[..columns.len() - usize::from(runs_on)];
    let used = fixed.iter().sum::<usize>() + GAP.len() * fixed.len().saturating_sub(1);
    let mut room = TABLE_WIDTH.saturating_sub(used);
    for (width, column) in fixed.iter_mut().zip(columns).rev() {
        let padding = column.width.saturating_sub(*width).min(room);
        (*width, room) = (*width + padding, room - padding);
    }
    widths
}

fn write_line(
    out: &mut impl Write,
    texts: &[String],
    columns: &[Column],
    widths: &[usize],
) -> io::Result<()> {
    let mut line = String::new();
    for (index, ((text, column), &width)) in texts.iter().zip(columns).zip(widths).enumerate() {
        let gap = if index == 0 { "" } else { GAP };
        line += &match column.kind {
            ColumnKind::Text => format!("{gap}{text:<width$}"),
            ColumnKind::Number => format!("{gap}{text:>width$}"),
            ColumnKind::Bar if column.width == 0 => String::new(),
            ColumnKind::Bar => format!(" {text:<width$}"),
        };
    }
    writeln!(out, "{}", line.trim_end())
}

fn write_chart(out: &mut impl Write, chart: &Chart) -> io::Result<()> {
    let peak = chart.peak().into();
    for bin in &chart.bins {
        // Rounding a histogram bar's length up keeps a single outlier visible.
        let bar = "#".repeat((u128::from(bin.count) * CHART_WIDTH).div_ceil(peak) as usize);
        let [low, high] = [bin.low_ns, bin.high_ns].map(duration);
        writeln!(out, "{INDENT}{low:>8} .. {high:<8} {:>11} |{bar}", count(bin.count))?;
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
            widths(
                &[16, 9, 7, 6, 7, 7, 7, 7].map(|width| Column::number("", width)),
                [&line].into_iter(),
            )
        };
        assert_eq!(fit([7, 5, 7, 6, 7, 6, 6, 7]), [16, 9, 7, 6, 7, 7, 7, 7]);
        assert_eq!(fit([7, 5, 9, 6, 7, 6, 6, 7]), [14, 9, 9, 6, 7, 7, 7, 7]);
        assert_eq!(fit([22, 5, 7, 6, 7, 6, 6, 7]), [22, 5, 7, 6, 7, 6, 6, 7]);
        assert_eq!(fit([22, 13, 9, 6, 7, 6, 6, 7]), [22, 13, 9, 6, 7, 6, 6, 7]);
    }
}
