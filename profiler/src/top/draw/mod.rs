//! Paints the view into a frame: the header, the chart, the blockers, a table and the key bar, from the top down.

mod bars;
mod blockers;
mod chart;
mod page;
mod pen;
mod table;
mod theme;

use ratatui::{buffer::Buffer, layout::Rect};

pub use self::theme::Theme;
use super::app::{App, Focus};
use crate::query::samples::Dimension;

/// The number of lines from which a blank line separates the panes.
const SPACIOUS: u16 = 36;

/// Paints the view into a blank frame of any size.
pub fn screen(app: &mut App, theme: Theme, frame: &mut Buffer) {
    app.refresh();
    let mut area = frame.area;
    area.height = area.height.saturating_sub(bars::footer(app, frame, area) as u16);
    if let Focus::Page(page, scroll) = &app.focus {
        let scroll = page::draw(app, page, *scroll, theme, frame, area);
        (app.focus, app.viewport.1) = (Focus::Page(page.clone(), scroll), area.height.into());
    } else {
        panes(app, theme, frame, area);
    }
    theme.reduce(frame);
}

/// Takes some lines off the top of an area.
fn take(area: &mut Rect, lines: usize) -> Rect {
    let taken = Rect { height: lines.min(area.height.into()) as u16, ..*area };
    (area.y, area.height) = (taken.bottom(), area.height - taken.height);
    taken
}

fn panes(app: &mut App, theme: Theme, frame: &mut Buffer, mut area: Rect) {
    let gap = usize::from(frame.area.height >= SPACIOUS);
    let header = bars::header(app, frame, area);
    take(&mut area, header);
    let (details, indent) = page::lines(&app.contents.details, area.width.into(), true);
    let lines = details.len().min(usize::from(area.height) / 5);
    page::draw_lines(&details, indent, " (i shows all)", theme, frame, take(&mut area, lines));
    take(&mut area, gap);

    // The heights depend on the screen alone as far as they can, so that rows do not jump as blockers come and go.
    let free = usize::from(area.height);
    let lines = Some((free * 7 / 20).min(20)).filter(|&lines| lines >= chart::MIN_HEIGHT);
    chart::draw(app, theme, frame, take(&mut area, lines.unwrap_or(1)));
    take(&mut area, gap);
    let is_about_blocker =
        app.choice.steps.last().is_some_and(|it| it.dimension == Dimension::Blocker);
    let lines = (free / if is_about_blocker { 3 } else { 4 })
        .min(12)
        .max(usize::from(free > table::HEAD + 2));
    blockers::draw(app, frame, take(&mut area, lines));
    take(&mut area, gap);
    table::draw(app, theme, frame, area);
}
