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
    model::{Frame, Node, Origin, Profile},
    report::flame::{BLOCKED, ENTRY, Flame, RUN_QUEUE},
};

/// A frame narrower than this fraction of the whole is drawn as a part of its caller.
const NARROWEST: u64 = 10_000;
const MAX_LINE_BYTES: u64 = 32 << 20;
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
    out.write_all(draw(profile, flame)?.as_bytes())
}

pub fn draw(profile: &Profile, flame: &Flame) -> io::Result<String> {
    let names: Vec<_> = flame.tree.frames().map(annotated).collect();
    let mut palette = PaletteMap::default();
    palette.insert("", Color::from(LABEL.1));
    for (frame, name) in flame.tree.frames().zip(&names) {
        // Neighbours differ a little, so that their edges show.
        let step =
            name.bytes().fold(0_u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte)) % 24;
        palette.insert(
            name,
            Color::from(shade(frame).1.map(|level| level.saturating_add(8).saturating_sub(step))),
        );
    }
    let picture = Picture {
        title: flame::title(profile, flame),
        legend: &[USER, KERNEL, KERNEL_ENTRY, INTERRUPT, ASLEEP, RUNNABLE, LABEL],
        notes: flame::notes(profile, flame),
    };
    picture.draw(&lines(flame, |_, frame| names[frame].clone()), &mut palette)
}

pub struct Picture<'a> {
    pub title: String,
    pub legend: &'a [Shade],
    /// Lines under the graph.
    pub notes: Vec<String>,
}

/// inferno hides these endings, and they keep apart frames that have one name and two colours.
fn annotated(frame: &Frame) -> String {
    folded::name(frame)
        + match frame.origin {
            Origin::User => "_[j]",
            Origin::Kernel => "_[k]",
            Origin::Interrupt => "_[i]",
            Origin::Label => "_[w]",
        }
}

/// Folded stacks with nanoseconds, as far as they can be seen. `name` takes a node and its frame.
pub fn lines(flame: &Flame, mut name: impl FnMut(Node, usize) -> String) -> Vec<String> {
    let (widths, frames) = (flame.widths(), flame.tree.frames().collect::<Vec<_>>());
    // Each line repeats its callers' names, so very deep stacks allow fewer of them.
    let mut lengths = vec![0];
    for (parent, frame) in (1..widths.len() as u32).filter_map(|node| flame.tree.step(Node(node))) {
        lengths.push(lengths[parent.0 as usize] + frames[frame].name.len() as u64 + 16);
    }
    let longest = lengths.into_iter().max().unwrap_or(0).max(1);
    let least_ns = widths[0].div_ceil(NARROWEST.min(MAX_LINE_BYTES / longest).max(1));
    // For each node that can be seen: its parent, its name, and its time without that of any such child.
    let mut visible: BTreeMap<Node, (Node, String, u64)> = BTreeMap::new();
    for (node, &width) in (0..).map(Node).zip(&widths).filter(|(_, width)| **width != 0) {
        let Some((parent, frame)) = flame.tree.step(node) else { continue };
        if width >= least_ns || parent == Node::ROOT {
            visible.entry(parent).and_modify(|parent| parent.2 -= width);
            visible.insert(node, (parent, name(node, frame), width));
        }
    }
    let line = |own: &(Node, String, u64)| {
        let mut path: Vec<_> = std::iter::successors(Some(own), |step| visible.get(&step.0))
            .map(|step| &*step.1)
            .collect();
        path.reverse();
        format!("{} {}", path.join(";"), own.2)
    };
    visible.values().filter(|own| own.2 != 0).map(line).collect()
}

impl Picture<'_> {
    /// The lines are folded stacks, with nanoseconds.
    pub fn draw(&self, lines: &[String], palette: &mut PaletteMap) -> io::Result<String> {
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
