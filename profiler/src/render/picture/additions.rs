//! Adds to inferno's SVG the four things for which inferno 0.12 has no option.
//!
//! | Addition | What inferno's options lack |
//! |---|---|
//! | A legend with colour swatches | `subtitle` is escaped, so it can hold only plain text in one colour. |
//! | Notes under the graph | `notes` goes into an XML comment, which no viewer shows, and no option adds room below the graph. |
//! | A "Search" that can be seen | The style sheet draws it at a tenth of its opacity, and no option changes that. |
//! | Tooltips such as `1.23 ms` | `count_name` and `factor` set one unit for all frames, though their times differ by a factor of up to 10,000. `func_frameattrs` sets a tooltip by function name, though a function has a different time in each stack. |
//!
//! The SVG is parsed and written again as XML, so a frame's name can never be mistaken for markup,
//! and all added text is escaped.

use std::io;

use quick_xml::{
    Reader, Writer,
    events::{BytesStart, BytesText, Event},
};

use crate::{
    document::Shade,
    words::{duration, inert},
};

/// The unit that inferno must be told to print after each frame's weight.
pub const COUNT_NAME: &str = "ns";
/// The height, in pixels, of one line of the notes under the flamegraph.
const NOTE_HEIGHT: usize = 16;
/// Draws "Search" as a link. The rule follows inferno's own, and so overrides it.
const SEARCH_STYLE: &str =
    "#search { opacity:1; fill:rgb(11,87,208); font-weight:bold; text-decoration:underline; }";

/// Returns inferno's SVG with a legend in its subtitle, notes under the graph, and readable times in
/// its tooltips.
pub fn apply(svg: &[u8], legend: &[Shade], notes: &[String]) -> quick_xml::Result<Vec<u8>> {
    let (mut reader, mut writer) =
        (Reader::from_reader(svg), Writer::new(Vec::with_capacity(svg.len())));
    let (mut depth, mut graph_height) = (0, 0);
    let notes_height = NOTE_HEIGHT * notes.len();
    loop {
        match reader.read_event()? {
            Event::Eof => return Ok(writer.into_inner()),
            Event::Start(root) if depth == 0 => {
                depth += 1;
                graph_height =
                    attribute(&root, "height").and_then(|it| it.parse().ok()).unwrap_or(0);
                writer
                    .write_event(Event::Start(with_height(&root, graph_height + notes_height)))?;
            }
            // The only rectangle directly inside the root element is the background.
            Event::Empty(rect) if depth == 1 && rect.name().as_ref() == b"rect" => {
                writer
                    .write_event(Event::Empty(with_height(&rect, graph_height + notes_height)))?;
            }
            Event::Start(title) if title.name().as_ref() == b"title" => {
                let tooltip = reader.read_text(title.name())?.decode()?;
                let tooltip = with_readable_time(&tooltip).map_or(tooltip, Into::into);
                writer
                    .create_element("title")
                    .write_text_content(BytesText::from_escaped(tooltip))?;
            }
            Event::Start(element) => {
                let is_subtitle =
                    depth == 1 && attribute(&element, "id").is_some_and(|id| id == "subtitle");
                depth += 1;
                writer.write_event(Event::Start(element))?;
                if is_subtitle {
                    write_legend(&mut writer, legend)?;
                }
            }
            Event::End(element) => {
                depth -= 1;
                if depth == 0 {
                    write_notes(&mut writer, notes, graph_height)?;
                    let style = BytesText::new(SEARCH_STYLE);
                    writer.create_element("style").write_text_content(style)?;
                }
                writer.write_event(Event::End(element))?;
            }
            other => writer.write_event(other)?,
        }
    }
}

fn attribute(element: &BytesStart, name: &str) -> Option<String> {
    String::from_utf8(element.try_get_attribute(name).ok()??.value.into_owned()).ok()
}

/// Returns a copy of an SVG element with a new height, in its `viewBox` too if it has one.
fn with_height(element: &BytesStart, height: usize) -> BytesStart<'static> {
    let width = attribute(element, "width").unwrap_or_default();
    let mut copy = element.to_owned();
    copy.clear_attributes();
    for attribute in element.attributes().flatten() {
        match attribute.key.as_ref() {
            b"height" => copy.push_attribute(("height", &*height.to_string())),
            b"viewBox" => copy.push_attribute(("viewBox", &*format!("0 0 {width} {height}"))),
            _ => copy.push_attribute(attribute),
        }
    }
    copy
}

/// Rewrites the tooltip `NAME (1,234,567 ns, 5%)` as `NAME (1.23 ms, 5%)`. The name can contain
/// anything, but the last bracket is always the one that inferno wrote.
fn with_readable_time(tooltip: &str) -> Option<String> {
    let (name, figures) = tooltip.rsplit_once('(')?;
    let (count, share) = figures.split_once(COUNT_NAME)?;
    Some(format!("{name}({}{share}", duration(count.trim_end().replace(',', "").parse().ok()?)))
}

fn write_legend(writer: &mut Writer<Vec<u8>>, legend: &[Shade]) -> io::Result<()> {
    legend.iter().try_for_each(|Shade { meaning, rgb: [r, g, b] }| {
        writer
            .create_element("tspan")
            .with_attributes([("dx", "16"), ("fill", &format!("rgb({r},{g},{b})"))])
            .write_text_content(BytesText::new("■"))?
            .write_event(Event::Text(BytesText::new(&format!(" {meaning}"))))
    })
}

/// Writes the flamegraph's footnotes, one on each line, starting `top` pixels from the top of the SVG.
fn write_notes(writer: &mut Writer<Vec<u8>>, notes: &[String], top: usize) -> io::Result<()> {
    for (index, note) in notes.iter().enumerate() {
        let y = top + NOTE_HEIGHT * index + NOTE_HEIGHT / 2;
        writer
            .create_element("text")
            .with_attributes([("x", "10"), ("y", &y.to_string()), ("fill", "dimgray")])
            .write_text_content(BytesText::new(&inert(note)))?;
    }
    Ok(())
}
