//! Draws the tabs and the table under them, with as many columns as fit.

use ratatui::{buffer::Buffer, layout::Rect};

use super::{
    pen::{Pen, width},
    theme::{ACCENT, BOLD, DIM, PLAIN, REVERSED, Theme, colour},
};
use crate::{
    top::{
        app::App,
        contents::{Column, Tab, Table, age, one_line},
        timeline::{Motion, SECOND_NS},
    },
    words,
};

/// The lines above the rows: the tabs and the titles of the columns.
pub const HEAD: usize = 2;
/// A column of this rank or higher is shown only if that leaves `SPARE_CELLS` to the columns that are cut.
const MINOR_RANK: u8 = 7;
const SPARE_CELLS: usize = 30;

pub fn draw(app: &mut App, theme: Theme, frame: &mut Buffer, area: Rect) {
    let (table, room) = (&app.contents.table, usize::from(area.height).saturating_sub(HEAD));
    let selected = (!app.selection.is_blocker).then_some(app.selection.index);
    let visible = selected.unwrap_or(0);
    let first = (app.viewport.0.min(table.rows.len().saturating_sub(room)))
        .clamp((visible + 1).saturating_sub(room.max(1)), visible);
    app.viewport = (first, room.max(1));
    tabs(app, &mut Pen::new(frame, area, 0));
    if table.rows.is_empty() {
        Pen::new(frame, area, 1).skip(1).put(&why_empty(app), DIM);
        return;
    }

    // The sessions have the most columns, so their bars are shorter, and are left out of a narrow screen.
    let has_bars = area.width >= if app.choice.tab == Tab::Sessions { 120 } else { 60 };
    let share = if app.choice.tab == Tab::Sessions { 20 } else { 10 };
    let bar = if has_bars { usize::from(area.width / share).min(20) } else { 0 };
    let gap = if has_bars && area.width >= 80 { 2 } else { 1 };
    let widths = fit(table, usize::from(area.width).saturating_sub(bar + 1), gap);
    let mut pen = Pen::new(frame, area, 1);
    pen.fill(BOLD.underlined()).skip(1 + bar);
    for &(index, cells) in &widths {
        let Column { title, text_width, .. } = table.columns[index];
        let style = if index == table.order { ACCENT } else { PLAIN };
        pen.column(&heading(title, index == table.order), style, cells, text_width.is_none())
            .skip(gap);
    }
    let longest = table.rows.iter().map(|row| row.mix.total()).fold(f64::MIN_POSITIVE, f64::max);
    for (line, (place, row)) in table.rows.iter().enumerate().skip(first).take(room).enumerate() {
        let (mut pen, is_selected) = (Pen::new(frame, area, HEAD + line), selected == Some(place));
        pen.put(if is_selected { "›" } else { " " }, ACCENT);
        let rest = pen.room().saturating_sub(bar);
        for (class, cells) in row.mix.times(bar.saturating_sub(1) as f64 / longest).stacked() {
            pen.put(&theme.glyph(class, "■").repeat(cells.min(bar)), PLAIN.fg(colour(class)));
        }
        pen.skip(pen.room().saturating_sub(rest)).fill(if is_selected { REVERSED } else { PLAIN });
        for &(index, cells) in &widths {
            let (cell, is_number) = (&row.cells[index], table.columns[index].text_width.is_none());
            let class = cell.class.filter(|_| !is_selected);
            let style = class.map_or(PLAIN, |class| PLAIN.fg(colour(class)));
            pen.column(&one_line(&cell.text), style, cells, is_number).skip(gap);
        }
    }
}

fn heading(title: &str, is_order: bool) -> String {
    format!("{title}{}", if is_order { "▾" } else { "" })
}

/// Chooses the columns that fit, and returns the index and the width of each.
fn fit(table: &Table, room: usize, gap: usize) -> Vec<(usize, usize)> {
    let needs = |(index, column): (usize, &Column)| {
        let title = width(&heading(column.title, index == table.order));
        let full =
            table.rows.iter().map(|row| width(&row.cells[index].text)).fold(title, usize::max);
        (column.text_width.map_or(full, |cut| full.min(title.max(cut.into()))), full)
    };
    let needs: Vec<_> = table.columns.iter().enumerate().map(needs).collect();
    let mut ranked: Vec<_> = (0..needs.len()).collect();
    let rank = |index: usize| if index == table.order { 0 } else { table.columns[index].rank };
    ranked.sort_by_key(|&index| rank(index));
    let (mut widths, mut free) = (Vec::new(), room + gap);
    for index in ranked {
        let spare = if rank(index) >= MINOR_RANK { SPARE_CELLS } else { 0 };
        if rank(index) == 0 || needs[index].0 + gap + spare <= free {
            widths.push((index, needs[index].0));
            free = free.saturating_sub(needs[index].0 + gap);
        }
    }
    // The columns that were cut share what is left, and the essential ones get three times as much.
    while free > 0 && widths.iter().any(|&(index, cells)| cells < needs[index].1) {
        for (index, cells) in &mut widths {
            let share = if table.columns[*index].rank == 0 { 3 } else { 1 };
            let more = (needs[*index].1 - *cells).min(share).min(free);
            (*cells, free) = (*cells + more, free - more);
        }
    }
    widths.sort_unstable();
    widths
}

fn why_empty(app: &App) -> String {
    let reason = match app.choice.tab {
        _ if app.profile.samples.is_empty() => "Waiting for the first samples.",
        _ if !app.contents.has_threads => "No thread matched the targets in the span.",
        _ if !app.choice.search.is_empty() => "No row matches the filter. Esc clears it.",
        _ if !app.choice.steps.is_empty() && app.contents.active.total() == 0.0 => {
            "None of this was active in the span. Esc goes back; + lengthens the span."
        }
        Tab::Cpus => "No thread was on a CPU or waited for one in the span.",
        Tab::Sessions if app.contents.sessions.is_some() && !app.choice.shows_idle => {
            "Every session was idle in the span. The key a lists them."
        }
        Tab::Waits | Tab::Queries | Tab::Sessions | Tab::Objects | Tab::Stacks => {
            "Every thread was idle in the span."
        }
    };
    reason.to_owned()
}

/// Draws the names of the tables, and says which span and which rows are shown.
fn tabs(app: &App, pen: &mut Pen) {
    let is_narrow = pen.room() < 60;
    for (number, tab) in (1..).zip(Tab::ALL) {
        match tab == app.choice.tab {
            true => pen.put(&format!(" {number} {} ", tab.title()), ACCENT.patch(REVERSED)),
            false if is_narrow => continue,
            false => {
                pen.put(&format!(" {number}"), ACCENT).put(&format!(" {} ", tab.title()), PLAIN)
            }
        };
    }
    let span = &app.contents.span;
    let length = age((span.end - span.start).saturating_add(SECOND_NS / 2) / SECOND_NS * SECOND_NS);
    let length = length.replace(".0s", "s").replace("m00s", "m").replace("h00m", "h");
    let times = format!("{} to {}, ", app.clock(span.start, "%T"), app.clock(span.end, "%T"));
    let (rows, (_, room)) = (app.contents.table.rows.len(), app.viewport);
    if span.is_empty() {
        return;
    }
    match (app.timeline.motion, app.timeline.span_ns) {
        (Motion::Following, None) => pen.put_last(&format!("all {length}"), ACCENT),
        (Motion::Following, Some(_)) => pen.put_last(&format!("last {length}"), ACCENT),
        _ if pen.room() > times.len() + length.len() => pen.put_last(&(times + &length), ACCENT),
        _ => pen.put_last(&format!("span {length}"), ACCENT),
    };
    if rows > room {
        pen.put_last(&format!(" {}  ", words::counted(rows as u64, "row", "rows")), DIM);
    }
}
