//! The flamegraph: inferno's picture, with a legend and with times in its tooltips.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use inferno::flamegraph::{
    self, Options, TextTruncateDirection,
    color::{BackgroundColor, Color, PaletteMap},
};

use super::{
    flame, folded,
    text::{duration, inert, markup},
};
use crate::{
    profile::{Frame, Node, Origin, Profile},
    report::flame::{BLOCKED, ENTRY, Flame, RUN_QUEUE},
};

/// A frame narrower than this fraction of the whole is drawn as a part of its caller.
const NARROWEST: u64 = 10_000;
/// No name can hold it, because inferno takes it for a separator.
const LEGEND_PLACE: &str = ";legend;";
const UNIT: &str = "ns;";

pub type Shade = (&'static str, [u8; 3]);

pub const USER: Shade = ("user", [150, 208, 140]);
pub const KERNEL: Shade = ("kernel", [248, 172, 90]);
pub const KERNEL_ENTRY: Shade = ("kernel entry (estimate)", [235, 95, 85]);
pub const INTERRUPT: Shade = ("interrupt", [200, 160, 228]);
pub const ASLEEP: Shade = ("blocked", [125, 175, 238]);
pub const RUNNABLE: Shade = ("run queue", [245, 228, 85]);
pub const LABEL: Shade = ("process or note", [208, 208, 208]);

fn shade(frame: &Frame) -> Shade {
    match frame.origin {
        Origin::User => USER,
        Origin::Kernel => KERNEL,
        Origin::Interrupt => INTERRUPT,
        Origin::Label if frame.is_label(ENTRY) => KERNEL_ENTRY,
        Origin::Label if frame.is_label(BLOCKED) => ASLEEP,
        Origin::Label if frame.is_label(RUN_QUEUE) => RUNNABLE,
        Origin::Label => LABEL,
    }
}

pub fn write(out: &mut impl Write, profile: &Profile, flame: &Flame) -> io::Result<()> {
    let picture = Picture {
        title: flame::title(profile, flame),
        legend: &[USER, KERNEL, KERNEL_ENTRY, INTERRUPT, ASLEEP, RUNNABLE, LABEL],
        notes: flame::notes(profile, flame.mode),
    };
    out.write_all(picture.draw(flame)?.as_bytes())
}

pub struct Picture<'a> {
    pub title: String,
    pub legend: &'a [Shade],
    /// Lines under the graph.
    pub notes: Vec<String>,
}

/// inferno hides these endings, and they keep apart frames that have one name and two colours.
pub fn annotated(frame: &Frame) -> String {
    folded::name(frame)
        + match frame.origin {
            Origin::User => "_[j]",
            Origin::Kernel => "_[k]",
            Origin::Interrupt => "_[i]",
            Origin::Label => "_[w]",
        }
}

/// Each node's widest ancestor that can be seen, or itself.
fn visible(flame: &Flame) -> Vec<Node> {
    let widths = flame.widths();
    let mut nodes = vec![Node::ROOT];
    for index in 1..widths.len() {
        let node = Node(index as u32);
        let parent = flame.tree.step(node).map_or(Node::ROOT, |step| step.0);
        let is_visible = widths[index] >= widths[0] / NARROWEST || parent == Node::ROOT;
        nodes.push(if is_visible { node } else { nodes[parent.0 as usize] });
    }
    nodes
}

impl Picture<'_> {
    pub fn draw(&self, flame: &Flame) -> io::Result<String> {
        let names: Vec<_> = flame.tree.frames().map(annotated).collect();
        let mut palette = PaletteMap::default();
        palette.insert("", Color::from(LABEL.1));
        for (frame, name) in flame.tree.frames().zip(&names) {
            // Neighbours differ a little, so that their edges show.
            let step =
                name.bytes().fold(0_u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte)) % 24;
            palette.insert(
                name,
                Color::from(
                    shade(frame).1.map(|level| level.saturating_add(8).saturating_sub(step)),
                ),
            );
        }
        let (visible, mut stacks) = (visible(flame), BTreeMap::<Node, u64>::new());
        for (node, ns) in &flame.stacks {
            *stacks.entry(visible[node.0 as usize]).or_default() += ns;
        }
        let line = |(node, ns)| {
            let mut path: Vec<_> = flame.tree.ancestry(node).map(|frame| &*names[frame]).collect();
            path.reverse();
            format!("{} {ns}", path.join(";"))
        };
        self.draw_lines(&stacks.into_iter().map(line).collect::<Vec<_>>(), &mut palette)
    }

    /// The lines are folded stacks, with nanoseconds.
    pub fn draw_lines(&self, lines: &[String], palette: &mut PaletteMap) -> io::Result<String> {
        if lines.is_empty() {
            let title = markup(&inert(&self.title));
            return Ok(format!(
                r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="80" font-family="monospace"><text x="10" y="24">{title}</text><text x="10" y="56">There was no such time.</text></svg>"#
            ));
        }
        let mut options = Options::default();
        options.title = inert(&self.title);
        options.subtitle = Some(LEGEND_PLACE.to_owned());
        options.count_name = UNIT.to_owned();
        options.name_type = "Frame:".to_owned();
        options.bgcolors = Some(BackgroundColor::Flat(Color::from([255; 3])));
        options.text_truncate_direction = TextTruncateDirection::Right;
        options.palette_map = Some(palette);
        let mut svg = Vec::new();
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
        let key = |(name, [r, g, b]): &Shade| {
            format!(r#"<tspan dx="16" fill="rgb({r},{g},{b})">■</tspan> {name}"#)
        };
        let legend = format!(">{}<", self.legend.iter().map(key).collect::<String>());
        let svg = with_times(&String::from_utf8_lossy(&svg));
        let svg = match svg.rsplit_once(&format!(">{LEGEND_PLACE}<")) {
            Some((before, after)) => [before, &legend, after].concat(),
            None => svg,
        };
        Ok(self.with_notes(&svg).unwrap_or(svg))
    }

    /// Makes the picture taller, and writes the notes in the new room.
    fn with_notes(&self, svg: &str) -> Option<String> {
        const LINE: usize = 16;
        let old: usize = svg.split_once(r#" height=""#)?.1.split_once('"')?.0.parse().ok()?;
        let new = old + LINE * self.notes.len();
        let note = |(note, index): (&String, usize)| {
            format!(
                r#"<text x="10" y="{}" fill="dimgray">{}</text>"#,
                old + LINE * index + LINE / 2,
                markup(&inert(note))
            )
        };
        let taller = svg
            .replacen(&format!(r#" height="{old}""#), &format!(r#" height="{new}""#), 2)
            .replacen(&format!(r#" {old}" "#), &format!(r#" {new}" "#), 1);
        let notes: String = self.notes.iter().zip(0..).map(note).collect();
        Some(format!("{}{notes}</svg>\n", taller.trim_end().strip_suffix("</svg>")?))
    }
}

/// Rewrites each `(1,234,567 ns;, 5%)` as `(1.23 ms, 5%)`.
fn with_times(svg: &str) -> String {
    let separator = format!(" {UNIT}, ");
    let rewrite = |piece: &str| {
        let (before, count) = piece.strip_suffix(&separator)?.rsplit_once('(')?;
        Some(format!("{before}({}, ", duration(count.replace(',', "").parse().ok()?)))
    };
    svg.split_inclusive(&separator)
        .map(|piece| rewrite(piece).unwrap_or_else(|| piece.to_owned()))
        .collect()
}
