//! Turns a flamegraph's tree of stacks into the folded stacks that inferno takes as input.
//!
//! Frames that would be too narrow to see are merged into their callers here. inferno's `min_width`
//! option drops such frames too, but only after it has been given the text of every stack, which for a
//! large recording takes too much memory.

use std::collections::BTreeMap;

use crate::{model::Node, query::flame::Flame};

/// The most frames that fit side by side in a flamegraph. A frame that is narrower than the whole
/// divided by this number is drawn as a part of its caller.
const MAX_FRAMES_ACROSS: u64 = 10_000;
/// The approximate limit, in bytes, on the text of all the folded stacks together.
const MAX_TEXT_BYTES: u64 = 32 << 20;
/// The bytes that are allowed for what a folded stack adds to each frame's name, such as a separator
/// and a suffix.
const EXTRA_BYTES_PER_FRAME: u64 = 16;

/// A flamegraph frame that is wide enough to be drawn.
struct Visible {
    parent: Node,
    name: String,
    /// The frame's time, without that of its visible children.
    own_ns: u64,
}

/// Returns a flamegraph's visible stacks in folded form, weighted in nanoseconds. `name` returns
/// the text for a frame, given its node and its index among the tree's frames.
pub fn folded_lines(flame: &Flame, mut name: impl FnMut(Node, usize) -> String) -> Vec<String> {
    let widths = flame.widths();
    // Each folded stack repeats the names of all its callers, so with very deep stacks fewer of
    // them fit in the limit on text.
    let max_lines = MAX_FRAMES_ACROSS.min(MAX_TEXT_BYTES / longest_line_bytes(flame)).max(1);
    let min_width_ns = widths[0].div_ceil(max_lines);

    let mut visible: BTreeMap<Node, Visible> = BTreeMap::new();
    for (node, &width) in (0..).map(Node).zip(&widths).filter(|(_, width)| **width != 0) {
        let Some((parent, frame)) = flame.tree.step(node) else { continue };
        if width >= min_width_ns || parent == Node::ROOT {
            visible.entry(parent).and_modify(|parent| parent.own_ns -= width);
            visible.insert(node, Visible { parent, name: name(node, frame), own_ns: width });
        }
    }
    let line = |innermost: &Visible| {
        let callers = std::iter::successors(Some(innermost), |frame| visible.get(&frame.parent));
        let mut path: Vec<_> = callers.map(|frame| &*frame.name).collect();
        path.reverse();
        format!("{} {}", path.join(";"), innermost.own_ns)
    };
    visible.values().filter(|frame| frame.own_ns != 0).map(line).collect()
}

/// Estimates the length of a flamegraph's longest folded stack. The result is never zero.
fn longest_line_bytes(flame: &Flame) -> u64 {
    let frames: Vec<_> = flame.tree.frames().collect();
    let mut lengths = vec![0];
    for (parent, frame) in
        (1..flame.tree.size() as u32).filter_map(|node| flame.tree.step(Node(node)))
    {
        let own = frames[frame].name.len() as u64 + EXTRA_BYTES_PER_FRAME;
        lengths.push(lengths[parent.0 as usize] + own);
    }
    lengths.into_iter().max().unwrap_or(0).max(1)
}
