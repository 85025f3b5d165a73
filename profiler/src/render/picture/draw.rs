//! Runs inferno on folded stacks, or draws a message in place of a graph when there are none.

use std::io;

use inferno::flamegraph::{
    self, Options, TextTruncateDirection,
    color::{BackgroundColor, Color, PaletteMap},
};
use quick_xml::{Writer, events::BytesText};

use super::additions;
use crate::{document::Shade, model::Mode, words::inert};

/// Everything that a flamegraph shows besides its stacks.
pub struct Picture<'a> {
    pub title: String,
    /// Which kind of time, such as system time, the flamegraph shows. This chooses the message for
    /// a graph with no stacks.
    pub mode: Mode,
    pub legend: &'a [Shade],
    /// The colour of each frame, by its name in the folded stacks. The root frame's name is empty.
    pub palette: PaletteMap,
    /// The lines of text to print under the flamegraph.
    pub notes: Vec<String>,
}

impl Picture<'_> {
    /// Returns the SVG document for folded stacks that are weighted in nanoseconds.
    pub fn draw(mut self, lines: &[String]) -> io::Result<String> {
        let svg = if lines.is_empty() { self.draw_empty()? } else { self.draw_graph(lines)? };
        Ok(String::from_utf8(svg).map_err(io::Error::other)? + "\n")
    }

    fn draw_graph(&mut self, lines: &[String]) -> io::Result<Vec<u8>> {
        let mut options = Options::default();
        options.title = inert(&self.title);
        // A subtitle, even an empty one, makes inferno leave a line under the title for the legend.
        options.subtitle = Some(String::new());
        options.count_name = additions::COUNT_NAME.to_owned();
        options.name_type = "Frame:".to_owned();
        options.bgcolors = Some(BackgroundColor::Flat(Color::from([255; 3])));
        options.text_truncate_direction = TextTruncateDirection::Right;
        options.palette_map = Some(&mut self.palette);
        let mut svg = Vec::new();
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
        additions::apply(&svg, self.legend, &self.notes).map_err(io::Error::other)
    }

    /// Draws an empty flamegraph: only its title and a message. inferno treats a graph with no
    /// stacks as an error, and has no option for the text that it draws then.
    fn draw_empty(&self) -> io::Result<Vec<u8>> {
        let message = match self.mode {
            Mode::System => "No system time was sampled. Try `--mode wall`.",
            Mode::Cpu => "No CPU time was sampled. Try `--mode offcpu`.",
            Mode::Offcpu => "No off-CPU time was sampled. Try `--mode cpu`.",
            Mode::Wall => "No time was sampled. Check that the target ran during the capture.",
        };
        let attributes = [
            ("xmlns", "http://www.w3.org/2000/svg"),
            ("width", "1200"),
            ("height", "80"),
            ("font-family", "monospace"),
        ];
        let mut writer = Writer::new(Vec::new());
        writer.create_element("svg").with_attributes(attributes).write_inner_content(|writer| {
            for (y, text) in [("24", inert(&self.title).as_str()), ("56", message)] {
                let element =
                    writer.create_element("text").with_attributes([("x", "10"), ("y", y)]);
                element.write_text_content(BytesText::new(text))?;
            }
            Ok(())
        })?;
        Ok(writer.into_inner())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "</text><script>&\u{1b}";

    fn draw(lines: &[&str]) -> String {
        let picture = Picture {
            title: HOSTILE.to_owned(),
            mode: Mode::Offcpu,
            legend: &[Shade::new("user", [1, 2, 3])],
            palette: PaletteMap::default(),
            notes: vec![HOSTILE.to_owned()],
        };
        picture.draw(&lines.iter().map(|&line| line.to_owned()).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn a_hostile_title_or_note_is_text_with_or_without_stacks() {
        let escaped = r"&lt;/text&gt;&lt;script&gt;&amp;\u{1b}</text>";
        assert_eq!(draw(&["main 5"]).matches(escaped).count(), 2);
        let empty = draw(&[]);
        assert!(empty.contains(escaped) && empty.contains("No off-CPU time was sampled."));
    }

    #[test]
    fn a_tooltip_has_a_readable_time_and_keeps_a_name_that_looks_like_one() {
        let svg = draw(&["f (2,000 ns, 1%)<b> 1234567"]);
        assert!(svg.contains("<title>f (2,000 ns, 1%)&lt;b&gt; (1.23 ms, 100.00%)</title>"));
        assert!(svg.contains("<title>all (1.23 ms, 100%)</title>"));
    }
}
