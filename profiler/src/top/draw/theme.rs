//! What the terminal can show, and the colours and glyphs that follow from that.

use ratatui::{
    buffer::Buffer,
    style::{Color, Modifier, Style},
};

use crate::query::samples::Class;

pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const DIM: Style = Style::new().add_modifier(Modifier::DIM);
pub const PLAIN: Style = Style::new();
pub const REVERSED: Style = Style::new().add_modifier(Modifier::REVERSED);
/// The style of what can be pressed, and of the selected span.
pub const ACCENT: Style = BOLD.fg(Color::Cyan);
pub const WARNING: Style = Style::new().fg(Color::Yellow);
pub const ALARM: Style = BOLD.fg(Color::Red);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Theme {
    pub has_colour: bool,
    pub has_unicode: bool,
    /// Whether the terminal knows no control codes at all.
    pub is_dumb: bool,
}

impl Theme {
    /// Reads `TERM`, `NO_COLOR` and the locale. With no locale set, as in many containers, UTF-8 is assumed.
    pub fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Self {
        let set = |name| variable(name).filter(|value| !value.is_empty());
        let term = set("TERM").unwrap_or_default();
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(set);
        let is_utf8 = |locale: String| locale.to_lowercase().replace('-', "").contains("utf8");
        let (is_dumb, is_monochrome) = (term == "dumb", term.starts_with("vt") && term != "vte");
        Self {
            has_colour: !is_dumb && !is_monochrome && set("NO_COLOR").is_none(),
            has_unicode: !is_dumb && locale.is_none_or(is_utf8),
            is_dumb,
        }
    }

    /// Whether classes are told apart by colour alone, so that one cell can hold two of them.
    pub fn has_blocks(self) -> bool {
        self.has_colour && self.has_unicode
    }

    /// The glyph of a class. Where colours tell the classes apart, all have the glyph `block`.
    pub fn glyph(self, class: Class, block: &'static str) -> &'static str {
        let (unicode, ascii) = match class {
            Class::Cpu => ("█", "#"),
            Class::RunQueue => ("░", ":"),
            Class::Throttled => ("t", "t"),
            Class::Io => ("▒", "o"),
            Class::LightLock => ("+", "+"),
            Class::Lock => ("X", "X"),
            Class::Peer => ("~", "~"),
            Class::Stopped => ("s", "s"),
            Class::Other => ("*", "*"),
        };
        match (self.has_colour, self.has_unicode) {
            (true, true) => block,
            (false, true) => unicode,
            (_, false) => ascii,
        }
    }

    /// Takes from a frame whatever the terminal cannot show.
    pub fn reduce(self, frame: &mut Buffer) {
        for cell in &mut frame.content {
            if !self.has_colour {
                (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
            }
            if !self.has_unicode && !cell.symbol().is_ascii() {
                cell.set_char(ascii(cell.symbol()));
            }
        }
    }
}

fn ascii(symbol: &str) -> char {
    match symbol {
        "─" | "╌" => '-',
        "━" => '=',
        "│" => '|',
        "┤" | "└" | "┬" | "├" => '+',
        "…" => '~',
        "›" | "→" => '>',
        "←" => '<',
        "↑" => '^',
        "↓" | "▾" => 'v',
        "▁" => '_',
        _ => '?',
    }
}

/// The colour of a class. CPU is green, I/O is blue and locks are red, as in Oracle's Active Session History.
pub fn colour(class: Class) -> Color {
    Color::Indexed(match class {
        Class::Cpu => 34,
        Class::RunQueue => 107,
        Class::Throttled => 37,
        Class::Io => 33,
        Class::LightLock => 208,
        Class::Lock => 160,
        Class::Peer => 135,
        Class::Stopped => 178,
        Class::Other => 211,
    })
}
