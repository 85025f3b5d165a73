//! Draws a flamegraph as SVG with inferno, for both the plain and the differential flamegraph.
//!
//! `lines` turns a tree of stacks into inferno's input. `draw` runs inferno, and sets all that its
//! options can express: the title, the colour of every frame, the background and the labels.
//! `additions` then adds the four things for which inferno has no option.

mod additions;
mod draw;
mod lines;

pub use self::{draw::Picture, lines::folded_lines};
