//! What each key does. No key acts on a traced process.

use std::path::PathBuf;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    app::{App, Focus, Notice, Page, Selection},
    contents::{Source, Tab},
    timeline::Motion,
};
use crate::model::Profile;

/// The most bytes that can be typed at a prompt.
const MAX_TYPED_BYTES: usize = 1000;
/// How many half spans `[` and `]` move by.
const LEAP: u64 = 12;

/// Every key with what it does, for the page of help.
pub const HELP: &[(&str, &str)] = &[
    ("↑ ↓  k j", "select a row; the blockers are above the first row"),
    ("PgUp PgDn", "select by pages; Home and End select the first and the last row"),
    ("b", "select the first blocker"),
    ("Enter", "narrow the chart, the blockers and the tables to the row"),
    ("Esc Backspace", "clear the filter, or go back one step"),
    ("i", "show all details of the row, such as a query's full text"),
    ("Tab  1 to 6", "switch tables"),
    ("/", "filter the table by text"),
    ("o", "order the table by its next column"),
    ("a", "show or hide idle sessions"),
    ("Space  p", "pause or resume, while sampling goes on; play a recording"),
    ("← →  [ ]", "go back or forward in time, by half a span or by six spans"),
    ("0  l", "go to the earliest samples, or to the latest, which are live"),
    ("+ -", "lengthen or shorten the span that the tables cover"),
    ("s", "save all samples as a recording"),
    ("?  h  F1", "show this page"),
    ("q  F10  Ctrl-C", "quit"),
];

/// What a key asks for that the app cannot do itself.
pub enum Request {
    Quit,
    Repaint,
    Save(PathBuf, Box<Profile>),
}

impl App {
    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Request> {
        self.refresh();
        self.notice = None;
        let code = match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('c'), true) => return Some(Request::Quit),
            (KeyCode::Char('l'), true) => return Some(Request::Repaint),
            // Terminals send these for Enter and for Backspace.
            (KeyCode::Char('j'), true) => KeyCode::Enter,
            (KeyCode::Char('h'), true) => KeyCode::Backspace,
            // At a prompt, Ctrl-U clears the line.
            (KeyCode::Char('u'), true) => KeyCode::Delete,
            (KeyCode::Char(_), true) => return None,
            (code, _) => code,
        };
        match (&mut self.focus, code) {
            (Focus::Rows, _) => return self.browse(code),
            (Focus::Search, KeyCode::Enter | KeyCode::Down | KeyCode::Up) => {
                self.focus = Focus::Rows;
            }
            (Focus::Search, KeyCode::Esc) => {
                (self.focus, self.choice.search) = (Focus::Rows, String::new());
            }
            (Focus::Search, _) => {
                edit(&mut self.choice.search, code);
                self.selection = Selection::default();
            }
            (Focus::Save(typed), KeyCode::Enter) => {
                let typed = Some(typed.trim().to_owned()).filter(|typed| !typed.is_empty());
                let name = typed.unwrap_or_else(|| self.default_name());
                self.focus = Focus::Rows;
                self.notice = Some(Notice { text: format!("Saving {name}"), is_error: false });
                return Some(Request::Save(name.into(), self.held().into()));
            }
            (Focus::Save(_), KeyCode::Esc) => self.focus = Focus::Rows,
            (Focus::Save(typed), _) => edit(typed, code),
            (Focus::Page(_, scroll), _) => match movement(code, self.viewport.1) {
                Some(lines) => *scroll = scroll.saturating_add_signed(lines),
                None => self.focus = Focus::Rows,
            },
        }
        None
    }

    fn browse(&mut self, code: KeyCode) -> Option<Request> {
        let (periods, timeline) = (&self.profile.samples.periods, &mut self.timeline);
        match code {
            KeyCode::Char('q' | 'Q') | KeyCode::F(10) => return Some(Request::Quit),
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => self.focus = Focus::Page(Page::Help, 0),
            KeyCode::Char('/') | KeyCode::F(3 | 4) => self.focus = Focus::Search,
            KeyCode::Char('s') if periods.is_empty() => {
                let text = "There are no samples to save yet".to_owned();
                self.notice = Some(Notice { text, is_error: true });
            }
            KeyCode::Char('s') => self.focus = Focus::Save(String::new()),
            KeyCode::Char(' ' | 'p') => timeline.toggle(self.source == Source::Live, periods),
            KeyCode::Left => timeline.back(1, periods),
            KeyCode::Right => timeline.forward(1, periods),
            KeyCode::Char('[') => timeline.back(LEAP, periods),
            KeyCode::Char(']') => timeline.forward(LEAP, periods),
            KeyCode::Char('0') => timeline.rewind(periods),
            KeyCode::Char('l') => timeline.motion = Motion::Following,
            KeyCode::Char('+' | '=') => timeline.widen(periods),
            KeyCode::Char('-' | '_') => timeline.shorten(periods),
            KeyCode::Tab => self.switch_to(self.choice.tab.after(1)),
            KeyCode::BackTab => self.switch_to(self.choice.tab.after(Tab::ALL.len() - 1)),
            KeyCode::Char(digit @ '1'..='6') => {
                self.switch_to(Tab::ALL[digit as usize - '1' as usize]);
            }
            KeyCode::Char('a') => {
                self.choice.shows_idle ^= true;
                if self.choice.tab != Tab::Sessions {
                    self.switch_to(Tab::Sessions);
                }
            }
            KeyCode::Char('o') | KeyCode::F(6) => {
                self.choice.order = self.contents.table.next_order();
                self.selection = Selection::default();
            }
            KeyCode::Char('b') => self.select(0),
            KeyCode::Char('i') => self.show_details(),
            KeyCode::Enter => self.narrow(),
            KeyCode::Esc | KeyCode::Backspace if !self.choice.search.is_empty() => {
                self.choice.search.clear();
            }
            KeyCode::Esc | KeyCode::Backspace => {
                if let Some(earlier) = self.trail.pop() {
                    (self.choice, self.selection) = earlier;
                }
            }
            _ => {
                let (rows, blockers) =
                    (movement(code, self.viewport.1)?, self.contents.blockers.len());
                let Selection { is_blocker, index, .. } = self.selection;
                let place =
                    (index + if is_blocker { 0 } else { blockers }).saturating_add_signed(rows);
                // Only a single step leaves the table for the blockers.
                self.select(if is_blocker || rows == -1 { place } else { place.max(blockers) });
            }
        }
        None
    }

    /// Selects a row by its place among the blockers, followed by the rows of the table.
    fn select(&mut self, place: usize) {
        let blockers = self.contents.blockers.len();
        let place = place.min((blockers + self.contents.table.rows.len()).saturating_sub(1));
        let is_blocker = place < blockers;
        let index = if is_blocker { place } else { place - blockers };
        let value = self.contents.values(is_blocker).get(index).map(|&value| value.clone());
        self.selection = Selection { is_blocker, index, value };
    }
}

/// How many rows down a key moves, if it is a key that moves.
fn movement(code: KeyCode, page_rows: usize) -> Option<isize> {
    match code {
        KeyCode::Up | KeyCode::Char('k') => Some(-1),
        KeyCode::Down | KeyCode::Char('j') => Some(1),
        KeyCode::PageUp => Some(-(page_rows as isize)),
        KeyCode::PageDown => Some(page_rows as isize),
        KeyCode::Home | KeyCode::Char('g') => Some(isize::MIN),
        KeyCode::End | KeyCode::Char('G') => Some(isize::MAX),
        _ => None,
    }
}

fn edit(typed: &mut String, code: KeyCode) {
    match code {
        KeyCode::Char(character) if typed.len() < MAX_TYPED_BYTES => typed.push(character),
        KeyCode::Backspace => _ = typed.pop(),
        KeyCode::Delete => typed.clear(),
        _ => {}
    }
}
