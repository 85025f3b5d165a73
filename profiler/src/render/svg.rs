//! The flamegraph of one profile as SVG, with each frame coloured by the kind of code that it is.
//!
//! This file chooses the colours and the texts, and `picture` does the drawing.

use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};

use super::{
    folded,
    picture::{self, Picture, Shade},
};
use crate::{
    model::{Activity, Frame, Origin, Profile},
    query::flame::{Flame, line_frame},
    view::flame,
};

const USER: Shade = Shade::new("user", [150, 208, 140]);
const KERNEL: Shade = Shade::new("kernel", [248, 172, 90]);
const KERNEL_ENTRY: Shade = Shade::new("kernel entry (estimate)", [235, 95, 85]);
const INTERRUPT: Shade = Shade::new("interrupt", [200, 160, 228]);
const ASLEEP: Shade = Shade::new("blocked", [125, 175, 238]);
const RUNNABLE: Shade = Shade::new("run queue", [245, 228, 85]);
const LABEL: Shade = Shade::new("process or note", [208, 208, 208]);

pub fn write(out: &mut impl Write, profile: &Profile, flame: &Flame) -> io::Result<()> {
    out.write_all(draw(profile, flame)?.as_bytes())
}

/// Returns a profile's flamegraph as a complete SVG document.
pub fn draw(profile: &Profile, flame: &Flame) -> io::Result<String> {
    let names: Vec<_> = flame.tree.frames().map(annotated_name).collect();
    let mut palette = PaletteMap::default();
    palette.insert("", Color::from(LABEL.rgb));
    for (frame, name) in flame.tree.frames().zip(&names) {
        palette.insert(name, varied(shade(frame), name));
    }
    let picture = Picture {
        title: flame::title(profile, flame),
        mode: flame.mode,
        legend: &[USER, KERNEL, KERNEL_ENTRY, INTERRUPT, ASLEEP, RUNNABLE, LABEL],
        palette,
        notes: flame::notes(profile, flame),
    };
    picture.draw(&picture::folded_lines(flame, |_, frame| names[frame].clone()))
}

fn shade(frame: &Frame) -> Shade {
    match frame.origin {
        Origin::User => USER,
        Origin::Kernel => KERNEL,
        Origin::Interrupt => INTERRUPT,
        Origin::Label if frame.is_label(&line_frame(Activity::Entry)) => KERNEL_ENTRY,
        Origin::Label if frame.is_label(&line_frame(Activity::Blocked)) => ASLEEP,
        Origin::Label if frame.is_label(&line_frame(Activity::RunQueue)) => RUNNABLE,
        Origin::Label => LABEL,
    }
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
