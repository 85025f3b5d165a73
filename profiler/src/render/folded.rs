//! Writes a flamegraph's data as folded stacks, the text format that flamegraph tools read.
//!
//! Each line is one stack: its frames from the outermost inwards, separated by `;`, and then its time
//! in microseconds.

use std::io::{self, Write};

use crate::{
    model::{Frame, Origin},
    query::flame::Flame,
    words::inert,
};

/// Returns a frame's name, changed so that no tool that reads folded stacks can mistake a part of it for
/// a separator, a comment or a weight.
pub fn name(frame: &Frame) -> String {
    let mut name = inert(&frame.name).replace(';', ":");
    if name.is_empty() || name.starts_with(|c: char| c == '#' || c.is_whitespace()) {
        name.insert(0, '_');
    }
    // Tools read two numbers at the end of a line as the weights of a differential flamegraph, so a
    // name must not end in a separate number.
    if name
        .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
        .ends_with(char::is_whitespace)
    {
        name.push('_');
    }
    name
}

/// Writes one line for each stack. Kernel functions get the suffix `_[k]`, by which tools colour them.
pub fn write(out: &mut impl Write, flame: &Flame) -> io::Result<()> {
    let annotated = |frame: &Frame| match frame.origin {
        Origin::Kernel | Origin::Interrupt
            if !frame.name.starts_with('[') || &*frame.name == "[kernel]" =>
        {
            name(frame) + "_[k]"
        }
        Origin::Kernel | Origin::Interrupt | Origin::User | Origin::Label => name(frame),
    };
    let names: Vec<_> = flame.tree.frames().map(annotated).collect();
    // Each stack's weight is the step between two running totals that are rounded to microseconds.
    // Rounding each stack's time by itself would lose the time of many short stacks.
    let (mut sum_ns, mut written_us) = (0, 0);
    for (&node, &ns) in &flame.stacks {
        sum_ns += ns;
        let us = (sum_ns + 500) / 1000 - written_us;
        written_us += us;
        if us != 0 {
            let mut path: Vec<_> = flame.tree.ancestry(node).map(|frame| &*names[frame]).collect();
            path.reverse();
            writeln!(out, "{} {us}", path.join(";"))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_split_a_stack_or_pass_for_a_weight() {
        let names =
            ["a;b\n", "# c", "", "worker 12", "sha256"].map(|text| name(&Frame::label(text)));
        assert_eq!(names, [r"a:b\n", "_# c", "_", "worker 12_", "sha256"]);
    }
}
