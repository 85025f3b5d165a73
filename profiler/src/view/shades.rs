//! The colour of each kind of frame in a flamegraph, which the SVG and the HTML page share.

use crate::{
    document::Shade,
    model::{Activity, Frame, Origin},
    query::flame::line_frame,
};

const USER: Shade = Shade::new("user", [150, 208, 140]);
const KERNEL: Shade = Shade::new("kernel", [248, 172, 90]);
const KERNEL_ENTRY: Shade = Shade::new("kernel entry (estimate)", [235, 95, 85]);
const INTERRUPT: Shade = Shade::new("interrupt", [200, 160, 228]);
const ASLEEP: Shade = Shade::new("blocked", [125, 175, 238]);
const RUNNABLE: Shade = Shade::new("run queue", [245, 228, 85]);
pub const LABEL: Shade = Shade::new("process or note", [208, 208, 208]);

/// Every shade that [`of`] returns, in the order of a legend.
pub const ALL: [Shade; 7] = [USER, KERNEL, KERNEL_ENTRY, INTERRUPT, ASLEEP, RUNNABLE, LABEL];

pub fn of(frame: &Frame) -> Shade {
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
