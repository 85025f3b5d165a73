//! Writes text into a frame. All text goes through a [`Pen`], which escapes it and keeps it within its line.

use ratatui::{
    buffer::{Buffer, CellWidth},
    layout::Rect,
    style::Style,
    text::Span,
};

use crate::words::inert;

/// The most characters of a text that can matter to one line.
const MAX_CHARACTERS: usize = 1000;

/// Writes along one line of a frame, from left to right.
pub struct Pen<'a> {
    frame: &'a mut Buffer,
    /// The part of the line that is still free.
    free: Rect,
}

impl<'a> Pen<'a> {
    /// A pen for one line of an area. It writes nothing if the area has no such line.
    pub fn new(frame: &'a mut Buffer, area: Rect, line: usize) -> Self {
        let free = area.intersection(frame.area).rows().nth(line).unwrap_or_default();
        Self { frame, free }
    }

    pub fn room(&self) -> usize {
        self.free.width.into()
    }

    /// Styles the rest of the line.
    pub fn fill(&mut self, style: Style) -> &mut Self {
        self.frame.set_style(self.free, style);
        self
    }

    pub fn skip(&mut self, cells: usize) -> &mut Self {
        let cells = cells.min(self.room()) as u16;
        (self.free.x, self.free.width) = (self.free.x + cells, self.free.width - cells);
        self
    }

    /// Writes a text, which ends in an ellipsis if it does not fit.
    pub fn put(&mut self, text: &str, style: Style) -> &mut Self {
        let (Rect { x, y, .. }, text) = (self.free, escaped(text));
        match self.room() {
            0 => self,
            room if cells(&text) <= room => {
                let (end, _) = self.frame.set_stringn(x, y, text, room, style);
                self.skip((end - x).into())
            }
            room => {
                let (end, _) = self.frame.set_stringn(x, y, text, room - 1, style);
                self.frame.set_stringn(end, y, "…", 1, style);
                self.skip(room)
            }
        }
    }

    /// Writes a text in a column of some width, on its left or its right.
    pub fn column(&mut self, text: &str, style: Style, cells: usize, is_right: bool) -> &mut Self {
        let free = Rect { width: cells.min(self.room()) as u16, ..self.free };
        let indent = if is_right { cells.saturating_sub(width(text)) } else { 0 };
        Pen { frame: self.frame, free }.skip(indent).put(text, style);
        self.skip(cells)
    }

    /// Writes a text at the right end of the free part, if all of it fits.
    pub fn put_last(&mut self, text: &str, style: Style) -> &mut Self {
        if let Some(rest) = self.room().checked_sub(width(text)) {
            Pen { frame: self.frame, free: self.free }.skip(rest).put(text, style);
            self.free.width = rest as u16;
        }
        self
    }
}

fn escaped(text: &str) -> String {
    inert(&text[..text.char_indices().nth(MAX_CHARACTERS).map_or(text.len(), |(end, _)| end)])
}

/// The number of cells of a text that has been escaped.
fn cells(text: &str) -> usize {
    if text.is_ascii() {
        return text.len();
    }
    let span = Span::raw(text);
    span.styled_graphemes(Style::new()).map(|it| usize::from(it.symbol.cell_width())).sum()
}

/// The number of cells that a pen needs for a text.
pub fn width(text: &str) -> usize {
    match text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        true => text.len(),
        false => cells(&escaped(text)),
    }
}

/// Breaks a text into lines of at most `room` cells, at its own line breaks and otherwise between words.
pub fn wrap(text: &str, room: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in text.lines() {
        let (mut line, mut used) = (String::new(), 0);
        for word in inert(&paragraph.replace('\t', "    ")).split_inclusive(' ') {
            let is_too_long = cells(word.trim_end()) > room;
            let mut needs = if is_too_long { 0 } else { cells(word.trim_end()) };
            for grapheme in Span::raw(word).styled_graphemes(Style::new()) {
                let own = usize::from(grapheme.symbol.cell_width());
                if used != 0 && used + needs.max(own) > room && grapheme.symbol != " " {
                    lines.push(line.trim_end().to_owned());
                    (line, used) = (String::new(), 0);
                }
                line += grapheme.symbol;
                (used, needs) = (used + own, 0);
            }
        }
        lines.push(line.trim_end().to_owned());
    }
    lines
}
