//! The collector of the calls of kernel functions. It has no hooks of its own, because the user names them.

use std::sync::Arc;

use profiler_common::wide::{MAX_FRAMES, MISSED_ENDS, NO_STACK};

use crate::{
    capture::{Collector, Lookups, Rows, Stream, WideRow, WideRows, WideSubject, checks},
    machine::functions::base_name,
    model::{Frame, Origin, collector, families},
    stacks::is_probe_frame,
};

pub const ALL: &[&Collector] = &[&COLLECTOR];

pub const COLLECTOR: Collector = Collector {
    provides: Some("calls of kernel functions"),
    is_refinement: true,
    is_on_request: true,
    checks: &[checks::lockdown],
    streams: &[Stream {
        global: "FUNCTION_STREAM",
        family: &families::FUNCTIONS,
        rows: Rows::Wide(WideRows {
            row,
            add_amounts: |amounts, _, row| {
                row.add_amount(families::amount::MISSED_RETURNS, amounts[MISSED_ENDS])
            },
        }),
    }],
    families: &[&families::FUNCTIONS_BY_KPROBE],
    enable: |config| config.names_addresses = 1,
    ..Collector::new(collector::FUNCS)
};

fn row(subject: WideSubject, lookups: &mut Lookups) -> WideRow {
    let [address, stack, wants_callers] = subject.words;
    let family =
        if subject.part == 0 { &families::FUNCTIONS } else { &families::FUNCTIONS_BY_KPROBE };
    let name = lookups
        .function(address)
        .map_or_else(|| "[unknown]".to_owned(), |symbol| base_name(&symbol).to_owned());
    let stack = match (wants_callers, stack) {
        (0, _) => Vec::new(),
        (_, NO_STACK) => vec![Frame::label("[unknown callers]"), Frame::new(&name, Origin::Kernel)],
        _ => frames(&name, &lookups.stack(stack)),
    };
    WideRow { stack, ..WideRow::new(family.key(name)) }
}

/// The frames of a call from the outermost on, given its stack from the innermost on.
fn frames(function: &str, stack: &[Option<Arc<str>>]) -> Vec<Frame> {
    let mut frames =
        Vec::from_iter((stack.len() == MAX_FRAMES).then(|| Frame::label("[truncated]")));
    let names: Vec<_> =
        stack.iter().rev().map(|symbol| symbol.as_deref().map_or("[kernel]", base_name)).collect();
    for (depth, &name) in names.iter().enumerate() {
        // A function with fexit calls a trampoline, which calls the function's body. The two are one call.
        let is_body = depth >= 2 && is_probe_frame(names[depth - 1]) && names[depth - 2] == name;
        if !is_probe_frame(name) && !is_body {
            frames.push(Frame::new(name, Origin::Kernel));
        }
    }
    // The innermost function is the traced one, which the kernel may know by another of its names.
    frames.pop();
    frames.push(Frame::new(function, Origin::Kernel));
    frames
}
