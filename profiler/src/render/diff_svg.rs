//! The differential flamegraph: the newer profile's stacks, coloured by how each frame's width changed.

use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};

use super::{
    diff::{per, time},
    flame, folded,
    svg::{self, Picture, Shade},
};
use crate::{
    model::{Frame, Mode, Tree},
    report::{
        diff::Diff,
        flame::{Flame, Quality},
    },
};

const NEW: Shade = ("new, or over twice as wide", [240, 90, 80]);
const WIDER: Shade = ("wider", [250, 180, 170]);
const SAME: Shade = ("within noise", [222, 222, 222]);
const NARROWER: Shade = ("narrower", [175, 205, 245]);
const HALVED: Shade = ("under half as wide", [100, 155, 235]);
/// A change under this share of the width is noise, however many samples there are.
const LEAST_CHANGE: f64 = 0.15;

/// The offset of an unnamed function changes with each build.
fn comparable(frame: &Frame) -> Frame {
    frame
        .name
        .split_once("+0x")
        .map_or_else(|| frame.clone(), |(file, _)| Frame::new(&format!("{file}+?"), frame.origin))
}

pub fn draw(diff: &Diff, mode: Mode) -> io::Result<String> {
    // Both on one tree, so that a node is the same stack in each.
    let (mut tree, mut sample_ns, mut units, mut is_continuous) =
        (Tree::default(), [0.0; 2], diff.units, false);
    let [old, new] = [0, 1].map(|side| {
        let profile = diff.profiles[side];
        let own = Flame::new(profile, mode);
        units[side] *= own.covered_ns(profile).max(1) as f64 / profile.duration_ns.max(1) as f64;
        is_continuous = own.is_continuous;
        let samples = Quality::new(profile, &own).map_or(0, |quality| quality.samples);
        sample_ns[side] = own.total_ns() as f64 / units[side] / samples.max(1) as f64;
        let places = tree.graft(&own.tree, comparable);
        let mut stacks = std::collections::BTreeMap::new();
        own.stacks
            .iter()
            .for_each(|(node, ns)| *stacks.entry(places[node.0 as usize]).or_default() += ns);
        stacks
    });
    let mut flame = Flame { mode, is_continuous, tree, stacks: old };
    let old_widths = flame.widths();
    flame.stacks = new;
    let (new_widths, frames) = (flame.widths(), flame.tree.frames().collect::<Vec<_>>());
    let mut palette = PaletteMap::default();
    palette.insert("", Color::from(SAME.1));
    let lines = svg::lines(&flame, |node, frame| {
        let [old, new] = [(&old_widths, 0), (&new_widths, 1)]
            .map(|(widths, side)| widths[node.0 as usize] as f64 / units[side]);
        let error = (old.max(new) * (sample_ns[0] + sample_ns[1])).sqrt();
        let (shade, note) = match new / old {
            _ if (new - old).abs() <= 3.0 * error + LEAST_CHANGE * old.min(new) => {
                (SAME, String::new())
            }
            _ if old == 0.0 => (NEW, " [new]".to_owned()),
            ratio => {
                let shade = [HALVED, NARROWER, WIDER, NEW]
                    [[0.5, 1.0, 2.0].iter().filter(|&&step| ratio > step).count()];
                (shade, format!(" [{:+.0}%]", ((ratio - 1.0) * 100.0).max(-99.0)))
            }
        };
        // The ending differs with the colour, where the rounded note may not.
        let name = format!(
            "{}{note}_[{}]",
            folded::name(frames[frame]),
            if [NEW, HALVED].contains(&shade) { 'k' } else { 'j' }
        );
        palette.insert(&name, Color::from(shade.1));
        name
    });
    let [old_ns, new_ns] = [old_widths[0] as f64 / units[0], new_widths[0] as f64 / units[1]];
    let picture = Picture {
        title: format!("{} {}: {} before, {} after", flame::subject(mode), per(diff), time(old_ns), time(new_ns)),
        legend: &[NEW, WIDER, SAME, NARROWER, HALVED],
        notes: vec!["Widths and times are the new recording's. A stack that only the old one has is not drawn.".to_owned()],
    };
    picture.draw(&lines, &mut palette)
}

pub fn write(out: &mut impl Write, diff: &Diff, mode: Mode) -> io::Result<()> {
    out.write_all(draw(diff, mode)?.as_bytes())
}
