//! Renders a report as one HTML file that needs no network.
//!
//! The templates escape markup by default. Text also passes through [`inert`], so that control
//! characters and changes of writing direction in a traced program's names are visible and harmless.

use std::io::{self, Write};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{diff_svg, svg};
use crate::{
    analysis::Analysis,
    diff::Diff,
    document::{Bar, Block, Cell, Chart, ColumnKind, Row, Stacked, Table},
    model::Mode,
    query::flame::Flame,
    view::{
        page::{self, Page},
        timeline::Timeline,
    },
    words::{count, duration, inert, percent},
};

/// The Content Security Policy, which forbids the HTML page to load anything. It allows only its
/// own styles and the flamegraph's script.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// Writes the HTML report for one profile, with a flamegraph of the kind of time that `mode` selects.
pub fn write_report(
    out: &mut impl Write,
    analysis: Analysis,
    timeline: &Timeline,
    mode: Mode,
) -> io::Result<()> {
    let profile = analysis.profile;
    let picture = Flame::of(profile, mode).map(|flame| svg::draw(profile, &flame)).transpose()?;
    write(out, &page::report(analysis, timeline, picture))
}

/// Writes the HTML report that compares two profiles, given the analysis of the newer one.
pub fn write_diff(out: &mut impl Write, diff: &Diff, new: Analysis, mode: Mode) -> io::Result<()> {
    let picture = diff.has_stacks().then(|| diff_svg::draw(diff, mode)).transpose()?;
    write(out, &page::comparison(diff, new, picture))
}

fn write(out: &mut impl Write, page: &Page) -> io::Result<()> {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width";
                title { (inert(&page.title)) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (inert(&page.title)) }
                @for block in &page.blocks { (draw(block)) "\n" }
            }
        }
    };
    writeln!(out, "{}", markup.into_string())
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
            Block::Stacked(chart) => (draw_stacked(chart)),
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

/// Draws a chart over time from plain elements, because the page's one SVG element must be its flamegraph.
fn draw_stacked(chart: &Stacked) -> Markup {
    let full = chart.full_height();
    let share = |height: f64| format!("{:.1}%", height * 100.0 / full);
    html! {
        div.stacked {
            span.note { (full) }
            @for (step, time) in chart.steps.iter().enumerate() {
                div {
                    @for layer in &chart.layers {
                        @if let Some(&height) = layer.heights.get(step).filter(|&&height| height > 0.0) {
                            div style={ "height:" (share(height)) ";background:" (layer.colour) }
                                title={ (time) " " (inert(&layer.title)) ": " (format!("{height:.2}")) } {}
                        }
                    }
                }
                "\n"
            }
            hr style={ "bottom:" (share(chart.line)) };
        }
        div.axis.indented { @for time in chart.steps.first().into_iter().chain(chart.steps.last()) { span { (time) } } }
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
