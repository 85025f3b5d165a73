//! Presses keys on constructed samples, and reads the screens that result.

mod any_input;
mod incident;
mod screens;

use std::time::{Duration, UNIX_EPOCH};

use jiff::tz::TimeZone;
use ratatui::{
    Terminal,
    backend::TestBackend,
    buffer::{Buffer, CellWidth},
    crossterm::event::KeyCode,
};

use super::{
    App, Messages, Source,
    draw::{self, Theme},
    keys::Request,
};
use crate::{model::Profile, registry};

const COLOUR: Theme = Theme { has_colour: true, has_unicode: true, is_dumb: false };
const MONOCHROME: Theme = Theme { has_colour: false, ..COLOUR };
const ASCII: Theme = Theme { has_unicode: false, ..MONOCHROME };

fn open(profile: Profile, source: Source) -> App {
    App::new(profile, source, registry::analyse, TimeZone::UTC, Messages::default())
}

/// A live view that has been given the first seconds of the incident.
pub fn live(seconds: u64) -> App {
    let start = UNIX_EPOCH + Duration::from_secs(incident::START_S);
    let mut app = open(Profile::new(start, incident::context()), Source::Live);
    (0..seconds)
        .for_each(|second| app.add(&incident::second(second, second >= incident::LOCKED_S)));
    app
}

/// Presses a key for each character. Arrows, `\n`, `\t` and `␛` stand for their keys. Returns the last request.
fn press(app: &mut App, keys: &str) -> Option<Request> {
    let code = |key| match key {
        '↑' => KeyCode::Up,
        '↓' => KeyCode::Down,
        '←' => KeyCode::Left,
        '→' => KeyCode::Right,
        '⇞' => KeyCode::PageUp,
        '⇟' => KeyCode::PageDown,
        '\n' => KeyCode::Enter,
        '\t' => KeyCode::Tab,
        '␛' => KeyCode::Esc,
        '⌫' => KeyCode::Backspace,
        _ => KeyCode::Char(key),
    };
    keys.chars().fold(None, |_, key| app.press(code(key).into()))
}

fn frame(app: &mut App, theme: Theme, (columns, rows): (u16, u16)) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(columns, rows)).unwrap();
    terminal.draw(|frame| draw::screen(app, theme, frame.buffer_mut())).unwrap();
    terminal.backend().buffer().clone()
}

fn text(frame: &Buffer) -> String {
    let line = |cells: &[ratatui::buffer::Cell]| {
        let (mut line, mut cells) = (String::new(), cells.iter());
        while let Some(cell) = cells.next() {
            line += cell.symbol();
            // A wide character hides the cell after it.
            (1..cell.symbol().cell_width()).for_each(|_| _ = cells.next());
        }
        line.trim_end().to_owned() + "\n"
    };
    frame.content.chunks(frame.area.width.max(1).into()).map(line).collect()
}

/// Presses keys, and returns the text of a monochrome screen of the usual size.
fn after(app: &mut App, keys: &str) -> String {
    press(app, keys);
    text(&frame(app, MONOCHROME, (80, 24)))
}
