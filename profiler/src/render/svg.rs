//! The flamegraph of one profile as SVG, with each frame coloured by the kind of code that it is.
//!
//! This file puts the colours and the texts together, and `picture` does the drawing.

use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};

use super::{
    folded,
    picture::{self, Picture},
};
use crate::{
    document::Shade,
    model::{Frame, Origin, Profile},
    query::flame::Flame,
    view::{flame, shades},
};

pub fn write(out: &mut impl Write, profile: &Profile, flame: &Flame) -> io::Result<()> {
    out.write_all(draw(profile, flame)?.as_bytes())
}

/// Returns a profile's flamegraph as a complete SVG document.
pub fn draw(profile: &Profile, flame: &Flame) -> io::Result<String> {
    let names: Vec<_> = flame.tree.frames().map(annotated_name).collect();
    let mut palette = PaletteMap::default();
    palette.insert("", Color::from(shades::LABEL.rgb));
    for (frame, name) in flame.tree.frames().zip(&names) {
        palette.insert(name, varied(shades::of(frame), name));
    }
    let picture = Picture {
        title: flame::title(profile, flame),
        mode: flame.mode,
        legend: &shades::ALL,
        palette,
        notes: flame::notes(profile, flame),
    };
    picture.draw(&picture::folded_lines(flame, |_, frame| names[frame].clone()))
}

/// Lightens or darkens a flamegraph frame's colour a little, by a hash of the frame's name, so that
/// the edge between two neighbouring frames of one kind can be seen.
fn varied(shade: Shade, name: &str) -> Color {
    let step = name.bytes().fold(0_u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte)) % 24;
    Color::from(shade.rgb.map(|level| level.saturating_add(8).saturating_sub(step)))
}

/// Returns a frame's name with a suffix for its origin, such as the kernel. inferno looks up colours by name
/// and hides these four suffixes, so frames with the same name but different origins can differ in colour.
fn annotated_name(frame: &Frame) -> String {
    folded::name(frame)
        + match frame.origin {
            Origin::User => "_[j]",
            Origin::Kernel => "_[k]",
            Origin::Interrupt => "_[i]",
            Origin::Label => "_[w]",
        }
}
