//! Measures the probes' own overhead.
//!
//! Every run of a frequent probe is counted, and some are timed. Unlike a calibration loop, that
//! includes the cost of cold caches. A run that is not timed pays for one increment and two comparisons.

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use profiler_common::meter::{Class, LONGEST_RUN_NS, Meter, STRIDE};

use crate::{atomic, control::now_ns, global::global};

#[btf_map]
static METERS: PerCpuArray<Meter, { Class::ALL.len() }> = PerCpuArray::new();

/// Runs the body of a probe, and charges its run time to the overhead counters of the given [`Class`]
/// of probes.
macro_rules! metered {
    ($class:ident, $body:expr) => {{
        let meter = $crate::meter::begin(profiler_common::meter::Class::$class)?;
        $body;
        $crate::meter::end(meter);
        None
    }};
}

pub(crate) use metered;

/// Counts a probe run, and starts timing it if its turn has come. The start is kept in the counters rather
/// than in a variable, or the verifier would walk the probe's body once for each case.
#[inline(always)]
pub fn begin(class: Class) -> Option<&'static mut Meter> {
    // SAFETY: the pointer is to a value in a BPF array map, and the kernel frees the map only after
    // every program that uses it.
    let meter = unsafe { &mut *METERS.get_ptr_mut(class as u32)? };
    meter.runs += 1;
    if meter.runs >= meter.next {
        start_timing(meter);
    }
    Some(meter)
}

#[inline(always)]
pub fn end(meter: &mut Meter) {
    if atomic::load(&meter.since_ns) != 0 {
        stop_timing(meter);
    }
}

global! {
    fn start_timing(meter: &mut Meter;) {
        meter.next = meter.runs + STRIDE;
        meter.since_ns = now_ns();
    }
}

global! {
    fn stop_timing(meter: &mut Meter;) {
        let since_ns = core::mem::take(&mut meter.since_ns);
        meter.timed_ns += (now_ns() - since_ns).min(LONGEST_RUN_NS);
    }
}
