//! Estimates what tracing would have measured throughout some sampled periods, so that the diagnosis rests on all of
//! them. That is needed where tracing ran only in windows, and for a part of a profile.
//!
//! Thread samples give every total: time on a CPU, in the run queue, and in each wait. Stack samples divide the time
//! on a CPU, and the traced rows give rates and latencies, as far as either can stand for the periods.

mod cpus;
mod processes;

use super::time::Owners;
use crate::{
    model::{Gaps, Profile, counter, samples::Period},
    words,
};

/// Periods that cover this share of a profile's span count as all of it.
const WHOLE_SHARE: f64 = 0.8;
/// What was traced in a profile stands for periods that cover this share of its span, or for any periods if the
/// span is no longer than this many seconds.
const TYPICAL_SHARE: f64 = 0.15;
const SHORT_SECONDS: f64 = 200.0;

/// How an estimate relates to the profile that it is made from.
#[derive(Clone, Copy)]
struct Scale {
    /// The length of the periods over the time that was traced, or zero if that time does not stand for them.
    factor: f64,
    /// Whether the periods cover the profile's span.
    is_whole: bool,
}

/// The estimate for some of a profile's periods. `server` names the collector that gives processes their roles.
pub fn of(profile: &Profile, periods: Vec<Period>, server: &'static str) -> Profile {
    let start = periods.first().map_or(profile.started_at, |it| words::moment(it.start_unix_ns));
    let mut estimate = Profile::new(start, profile.context.clone());
    estimate.samples = profile.samples.with_periods(periods);
    estimate.duration_ns = estimate.samples.covered_ns();
    let share = estimate.duration_ns as f64 / profile.span_ns().max(1) as f64;
    let is_typical = profile.duration_ns != 0
        && (share >= TYPICAL_SHARE || profile.span_ns() as f64 <= SHORT_SECONDS * 1e9);
    let scale = Scale {
        factor: if is_typical {
            estimate.duration_ns as f64 / profile.duration_ns as f64
        } else {
            0.0
        },
        is_whole: share >= WHOLE_SHARE,
    };
    let scaled = |amount: u64| (amount as f64 * scale.factor) as u64;
    estimate.is_estimate = true;
    estimate.gaps = Some(Gaps { windows: is_typical.into(), total_ns: 0 });
    estimate.overhead_ns = (profile.overhead_ns as f64 * share.min(1.0)) as u64;
    estimate.probe_overhead_ns = (profile.probe_overhead_ns as f64 * share.min(1.0)) as u64;
    estimate.devices = profile.devices.clone();
    estimate.uncovered_ns =
        profile.uncovered_ns.iter().map(|(name, &ns)| (name.clone(), scaled(ns))).collect();
    let traced = profile.counters.iter().filter(|(name, _)| !name.starts_with(counter::MACHINE));
    estimate.counters = traced.map(|(name, &count)| (name.clone(), scaled(count))).collect();
    for (name, counts) in &profile.daemons {
        let counts = counts.iter().map(|(name, &count)| (name.clone(), scaled(count)));
        estimate.daemons.insert(name.clone(), counts.collect());
    }
    for (id, group) in profile.neighbours.iter().filter(|_| is_typical) {
        for (key, row) in group.rows.iter() {
            let add = |sum: &mut _| *sum = row.scaled(scale.factor);
            estimate.neighbours.update(id, &group.names, key.clone(), add);
        }
    }
    processes::add(profile, &Owners::new(profile), server, scale, &mut estimate);
    cpus::add(profile, scale, &mut estimate);
    estimate
}
