//! Measures the probes' own overhead when tracing runs in short repeated windows.
//!
//! Every run of a frequent probe is counted, and some are timed. Unlike a calibration loop, that
//! includes the cost of cold caches.

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use profiler_common::meter::{Class, LONGEST_RUN_NS, Meter, STRIDE};

use crate::{config::config, control::now_ns, global::global};

#[btf_map]
static METERS: PerCpuArray<Meter, { Class::ALL.len() }> = PerCpuArray::new();

/// Runs the body of a probe, and charges its run time to the overhead counters of the given [`Class`]
/// of probes.
macro_rules! metered {
    ($class:ident, $body:expr) => {{
        $crate::meter::begin(profiler_common::meter::Class::$class);
        $body;
        $crate::meter::end(profiler_common::meter::Class::$class);
        None
    }};
}

pub(crate) use metered;

#[inline(always)]
pub fn begin(class: Class) {
    if config!(windows) != 0 {
        begin_run(class as u32);
    }
}

#[inline(always)]
pub fn end(class: Class) {
    if config!(windows) != 0 {
        end_run(class as u32);
    }
}

#[inline(always)]
fn meter(class: u32) -> Option<&'static mut Meter> {
    // SAFETY: the pointer is to a value in a BPF array map, and the kernel frees the map only after
    // every program that uses it.
    METERS.get_ptr_mut(class).map(|meter| unsafe { &mut *meter })
}

global! {
    fn begin_run(; class: u32) {
        let Some(meter) = meter(class) else { return };
        meter.runs += 1;
        if meter.runs >= meter.next {
            meter.next = meter.runs + STRIDE;
            meter.since_ns = now_ns();
        }
    }
}

global! {
    fn end_run(; class: u32) {
        if let Some(meter) = meter(class).filter(|meter| meter.since_ns != 0) {
            let since_ns = core::mem::take(&mut meter.since_ns);
            meter.timed_ns += (now_ns() - since_ns).min(LONGEST_RUN_NS);
        }
    }
}
