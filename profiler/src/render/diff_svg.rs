//! The differential flamegraph: the newer profile's stacks, coloured by how each frame's width changed.
//!
//! inferno has a differential mode of its own, which is not used. It colours a frame by the absolute
//! change in its self time, and has no option to allow for sampling noise. The colours here show the
//! relative change in a frame's whole width, and reach inferno through its palette map.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use inferno::flamegraph::color::{Color, PaletteMap};

use super::{
    folded,
    picture::{self, Picture},
};
use crate::{
    diff::Diff,
    document::Shade,
    model::{Frame, Mode, Node, Tree},
    query::flame::{Flame, Quality},
    view::{diff::per, flame, losses},
    words::{change, scaled_duration},
};

const NEW: Shade = Shade::new("new, or over twice as wide", [240, 90, 80]);
const WIDER: Shade = Shade::new("wider", [250, 180, 170]);
const SAME: Shade = Shade::new("within noise", [222, 222, 222]);
const NARROWER: Shade = Shade::new("narrower", [175, 205, 245]);
const HALVED: Shade = Shade::new("under half as wide", [100, 155, 235]);

/// The share of a frame's width, from 0 to 1, by which it may change and still count as noise, however
/// many samples there are.
const NOISE_SHARE: f64 = 0.15;
/// How many standard errors of sampling a frame's width may change by, on top of [`NOISE_SHARE`], and
/// still count as noise.
const NOISE_STANDARD_ERRORS: f64 = 3.0;

pub fn write(out: &mut impl Write, diff: &Diff, mode: Mode) -> io::Result<()> {
    out.write_all(draw(diff, mode)?.as_bytes())
}

/// Returns the differential flamegraph of two profiles as a complete SVG document.
pub fn draw(diff: &Diff, mode: Mode) -> io::Result<String> {
    // Both profiles' stacks go into one tree, so that a node stands for the same stack in each.
    let mut tree = Tree::default();
    let [old, new] = [0, 1].map(|index| Side::new(diff, index, mode, &mut tree));
    let mut flame = Flame { mode, is_continuous: new.is_continuous, tree, stacks: old.stacks };
    let old_widths = flame.widths();
    flame.stacks = new.stacks;
    let new_widths = flame.widths();
    let widths = |Node(node): Node| {
        (old_widths[node as usize] as f64 / old.units, new_widths[node as usize] as f64 / new.units)
    };

    let frames: Vec<_> = flame.tree.frames().collect();
    let mut palette = PaletteMap::default();
    palette.insert("", Color::from(SAME.rgb));
    let lines = picture::folded_lines(&flame, |node, frame| {
        let (shade, change) = describe_change(widths(node), old.sample_ns + new.sample_ns);
        // inferno looks up colours by frame name. Two frames can have the same name and the same rounded
        // change in width but different colours, so a suffix that inferno hides keeps them apart.
        let suffix = if [NEW, HALVED].contains(&shade) { "_[k]" } else { "_[j]" };
        let name = format!("{}{change}{suffix}", folded::name(frames[frame]));
        palette.insert(&name, Color::from(shade.rgb));
        name
    });

    let (old_ns, new_ns) = widths(Node::ROOT);
    let (subject, before, after) =
        (flame::subject(mode), scaled_duration(old_ns), scaled_duration(new_ns));
    let note =
        "Widths and times are the new recording's. A stack that only the old one has is not drawn.";
    let picture = Picture {
        title: format!("{subject} {}: {before} before, {after} after", per(diff)),
        mode,
        legend: &[NEW, WIDER, SAME, NARROWER, HALVED],
        palette,
        notes: [note.to_owned()].into_iter().chain(losses::of_both(diff.profiles)).collect(),
    };
    picture.draw(&lines)
}

/// The stacks of one of the two profiles that are compared.
struct Side {
    /// The self time of each stack, by its node in the tree that both profiles share.
    stacks: BTreeMap<Node, u64>,
    /// How many of the comparison's units, such as seconds, the stacks cover. Times are divided by this
    /// number to make the two profiles comparable.
    units: f64,
    /// The average time that one sample stands for, divided by `units` like the stacks' times.
    sample_ns: f64,
    is_continuous: bool,
}

impl Side {
    /// Adds the stacks of the old profile (`index` 0) or the new one (`index` 1) to `tree`.
    fn new(diff: &Diff, index: usize, mode: Mode, tree: &mut Tree) -> Self {
        let profile = diff.profiles[index];
        let flame = Flame::new(profile, mode);
        let coverage = flame.covered_ns(profile).max(1) as f64 / profile.duration_ns.max(1) as f64;
        let units = diff.units[index] * coverage;
        let samples = Quality::new(profile, &flame).map_or(0, |quality| quality.samples);
        let shared_nodes = tree.graft(&flame.tree, without_offset);
        let mut stacks = BTreeMap::new();
        for (node, ns) in &flame.stacks {
            *stacks.entry(shared_nodes[node.0 as usize]).or_default() += ns;
        }
        let sample_ns = flame.total_ns() as f64 / units / samples.max(1) as f64;
        Self { stacks, units, sample_ns, is_continuous: flame.is_continuous }
    }
}

/// Removes the offset from the name of a function that has no symbol, because the offset changes
/// with each build.
fn without_offset(frame: &Frame) -> Frame {
    frame
        .name
        .split_once("+0x")
        .map_or_else(|| frame.clone(), |(file, _)| Frame::new(&format!("{file}+?"), frame.origin))
}

/// Returns the colour for a flamegraph frame's change in width, and the text to add to its name. `sample_ns`
/// is the time that one sample of the old profile and one of the new stand for together.
fn describe_change((old, new): (f64, f64), sample_ns: f64) -> (Shade, String) {
    let standard_error = (old.max(new) * sample_ns).sqrt();
    if (new - old).abs() <= NOISE_STANDARD_ERRORS * standard_error + NOISE_SHARE * old.min(new) {
        return (SAME, String::new());
    }
    if old == 0.0 {
        return (NEW, " [new]".to_owned());
    }
    let ratio = new / old;
    let shade = match ratio {
        ..=0.5 => HALVED,
        ..=1.0 => NARROWER,
        ..=2.0 => WIDER,
        _ => NEW,
    };
    (shade, format!(" [{}]", change(1.0, ratio.max(0.01))))
}
