//! Draws a document's blocks as HTML that reads without scripts.
//!
//! The templates escape markup by default. Text also passes through [`inert`], so that control
//! characters and changes of writing direction in a traced program's names are visible and harmless.

use maud::{Markup, PreEscaped, html};

use crate::{
    document::{Bar, Block, Cell, Chart, ColumnKind, Row, Table},
    words::{count, duration, inert, percent},
};

pub fn draw_all(blocks: &[Block]) -> Markup {
    html! { @for block in blocks { (draw(block)) "\n" } }
}

fn draw(block: &Block) -> Markup {
    html! {
        @match block {
            Block::Section(text) => h2 { (inert(text)) },
            Block::Heading(text) => h3 { (inert(text)) },
            Block::Line(text) | Block::Paragraph(text) | Block::Prose(text) => p { (inert(text)) },
            Block::Aside(text) => p.note { (inert(text)) },
            Block::Field { label: "", text } => p.note.nested { (inert(text)) },
            Block::Field { label, text } => p { span.label { (label) } " " (inert(text)) },
            Block::Detail { label, text } => p.detail { span.label { (label) } " " span { (inert(text)) } },
            Block::Command { label, text } => p.detail { span.label { (label) } " " code { (inert(text)) } },
            Block::Table(table) => (draw_table(table)),
            Block::Folded { heading, blocks, is_explored } => details.explored[*is_explored] open[*is_explored] {
                summary { h2 { (inert(heading)) } }
                (draw_all(blocks))
            },
            Block::Explorer => div #explorer {
                noscript { p.note { "The charts over time and the flamegraph need JavaScript." } }
            },
            Block::Cards(cards) => div.cards {
                @for card in cards {
                    div {
                        h3 { (inert(&card.title)) }
                        (draw_chart(&card.chart))
                        @for line in &card.summary { p.note { (inert(line)) } }
                    }
                    "\n"
                }
            },
            Block::Legend(keys) => p.note {
                @for (title, colour) in keys { span.key style={ "background:" (colour) } {} (inert(title)) }
            },
            // The XML prologue before the `<svg>` element is not allowed inside HTML. A page can hold only
            // one picture, because the flamegraph's script works on the first that it finds.
            Block::Picture(svg) => (PreEscaped(&svg[svg.find("<svg").unwrap_or(0)..])),
            Block::Space | Block::Divider => {},
        }
    }
}

fn class(kind: ColumnKind) -> &'static str {
    match kind {
        ColumnKind::Text => "text",
        ColumnKind::Number => "number",
        ColumnKind::Bar => "wide",
    }
}

fn draw_table(table: &Table) -> Markup {
    html! {
        table {
            @if table.has_headings() {
                tr { @for column in &table.columns { th class=(class(column.kind)) { (column.heading) } } }
            }
            @for row in &table.rows { "\n" (draw_row(row, table)) }
        }
        @if let Some(footnote) = table.footnote() { p.note { (footnote) } }
    }
}

fn draw_row(row: &Row, table: &Table) -> Markup {
    html! {
        tr class=[row.is_nested.then_some("nested")] {
            @for (index, (cell, column)) in row.cells.iter().zip(&table.columns).enumerate() {
                td class=(class(column.kind)) {
                    @if let Cell::Bar(bar) = cell { (draw_bar(bar)) } @else { (inert(&cell.to_string())) }
                    @if index == 0 {
                        @for note in &row.notes { p.note.nested { (inert(note)) } }
                        @if let Some(chart) = &row.chart { (draw_chart(chart)) }
                    }
                }
            }
        }
    }
}

fn draw_bar(bar: &Bar) -> Markup {
    html! {
        div.bar {
            @for segment in bar.segments.iter().filter(|segment| segment.ns != 0) {
                @let share = percent(segment.ns, bar.full_ns);
                div style={ "width:" (share) ";background:" (segment.colour) }
                    title={ (inert(&segment.title)) ": " (duration(segment.ns)) " (" (share) ")" } {}
            }
        }
    }
}

fn draw_chart(chart: &Chart) -> Markup {
    let peak = chart.peak() as f64;
    // A minimum height of 2% for a histogram's bars keeps a single outlier visible.
    let height = |count: u64| if count == 0 { 0.0 } else { (count as f64 * 100.0 / peak).max(2.0) };
    html! {
        div.columns {
            @for bin in &chart.bins {
                div style=(format!("height:{:.0}%", height(bin.count)))
                    title={ (duration(bin.low_ns)) " to " (duration(bin.high_ns)) ": " (count(bin.count)) } {}
            }
        }
        @if let Some((first, last)) = chart.bins.first().zip(chart.bins.last()) {
            div.axis { span { (duration(first.low_ns)) } span { (duration(last.high_ns)) } }
        }
    }
}
