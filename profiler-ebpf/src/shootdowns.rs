//! Counts the TLB shootdowns that each thread sends, which make other CPUs forget a process's address translations.
//!
//! Hook: `tlb_flush`. Yields: a count for each sender, whether it is traced or not.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use profiler_common::{
    tag::{Outcome, Tag},
    wide::Operation,
};

use crate::{
    config::{constant, stream},
    control,
    wide::{self, Measurement},
};

stream!(
    /// The shootdowns, which have no subject and are not timed.
    SHOOTDOWN_STREAM
);
constant!(
    /// The running kernel's reason for a flush that is sent to other CPUs, from `enum tlb_flush_reason`.
    TLB_REMOTE_SEND_IPI: u32
);

#[raw_tracepoint]
fn tlb_flushed(context: RawTracePointContext) -> Option<()> {
    if context.arg::<u32>(0) == TLB_REMOTE_SEND_IPI.get() && control::is_open(control::get()) {
        // SAFETY: an `Operation` holds only integers, so all zeroes are a valid value.
        let mut operation: Operation = unsafe { core::mem::zeroed() };
        wide::charge_to_current(&mut operation);
        wide::record(
            &mut operation,
            &mut Measurement::new(Tag::new(SHOOTDOWN_STREAM.get(), Outcome::Finished, 0), 0),
        );
    }
    None
}
