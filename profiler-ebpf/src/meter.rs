//! Measures the probes' own overhead.
//!
//! Every run of a frequent probe is counted, and some are timed. Unlike a calibration loop, that
//! includes the cost of cold caches. A run that is not timed pays for a few instructions.

use profiler_common::meter::{LONGEST_RUN_NS, Meter, cooling_ns, is_timed};

use crate::{atomic, control::now_ns, global::global};

/// Runs the body of a probe, and charges its run time to the overhead counters of the given class of probes.
/// The body can ask for the current CPU's state, which holds those counters.
macro_rules! metered {
    ($class:ident, |$cpu:ident| $body:expr) => {{
        const CLASS: usize = profiler_common::meter::Class::$class as usize;
        let $cpu = $crate::cpus::current()?;
        $crate::meter::begin(&mut $cpu.meters[CLASS]);
        $body;
        $crate::meter::end(&mut $cpu.meters[CLASS]);
        None
    }};
    ($class:ident, $body:expr) => {
        metered!($class, |cpu| $body)
    };
}

pub(crate) use metered;

/// Counts a probe run, and starts timing it if its turn has come. The start is kept in the counters rather
/// than in a variable, or the verifier would walk the probe's body once for each case.
#[inline(always)]
pub fn begin(meter: &mut Meter) {
    meter.runs += 1;
    if is_timed(meter.runs) {
        meter.since_ns = now_ns();
    }
}

#[inline(always)]
pub fn end(meter: &mut Meter) {
    if atomic::load(&meter.since_ns) != 0 {
        stop_timing(meter);
    }
}

global! {
    fn stop_timing(meter: &mut Meter;) {
        let (now_ns, since_ns) = (now_ns(), core::mem::take(&mut meter.since_ns));
        meter.timed_ns += (now_ns - since_ns).min(LONGEST_RUN_NS);
        meter.cooling_ns += cooling_ns(now_ns - meter.ended_ns);
        meter.ended_ns = now_ns;
    }
}
