//! Estimates how busy the CPUs were in some periods, and for how long a quota throttled the targets.

use std::collections::BTreeSet;

use super::Scale;
use crate::{
    machine::load,
    model::{
        Cpu, Profile, counter,
        samples::{Period, State},
    },
    query::Query,
};

pub(super) fn add(profile: &Profile, scale: Scale, estimate: &mut Profile) {
    let (periods, duration) = (&estimate.samples.periods, estimate.duration_ns as f64);
    let throttled_ns = periods.iter().map(|period| time_ns(period, State::Throttled)).sum();
    let known = estimate.counters.entry(counter::THROTTLED_NS.to_owned()).or_default();
    *known = (*known).max(throttled_ns);

    let numbers: Vec<u32> = match profile.cpus.is_empty() {
        true => (0..profile.context.host.cpus.min(4096) as u32).collect(),
        false => profile.cpus.keys().copied().collect(),
    };
    let statuses =
        periods.iter().flat_map(|period| &period.times).map(|(sample, _)| &sample.status);
    let awake = statuses.filter(|status| matches!(status.state, State::Running | State::Runnable));
    let seen: BTreeSet<_> = awake.filter_map(|status| status.cpu).collect();
    let is_used = |number: &u32| seen.is_empty() || seen.contains(number);
    let used_cpus = numbers.iter().filter(|number| is_used(number)).count().max(1) as f64;

    // Other processes are taken to have used the CPUs as they did while tracing ran. A queue for a CPU shows
    // that it was in use, by whoever.
    let traced_ns = profile.duration_ns as f64 * profile.cpus.len() as f64;
    let idle_ns: u64 = profile.cpus.values().map(|cpu| cpu.idle_ns).sum();
    let others_ns = traced_ns - idle_ns as f64 - Query::threads(profile).ledger().cpu_ns() as f64;
    let others = (others_ns * scale.factor / duration.max(1.0) / numbers.len().max(1) as f64)
        .clamp(0.0, 1.0);
    let used_ns = |period: &Period| {
        let all_ns = used_cpus * period.duration_ns as f64;
        let [running_ns, queued_ns] =
            [State::Running, State::Runnable].map(|it| time_ns(period, it) as f64);
        all_ns.min(running_ns + (others * all_ns).max(queued_ns / 2.0))
    };
    let busy = periods.iter().map(used_ns).sum::<f64>() / used_cpus / duration.max(1.0);
    let idle = |number: &u32| 1.0 - if is_used(number) { busy } else { others };

    // The kernel's own counters have the true total, if the periods cover the time that they do.
    let counters = profile.machine_counters();
    let counted = counters.get(load::IDLE).filter(|_| scale.is_whole).map(|idle_ns| {
        (idle_ns + counters.get(load::IO_WAIT).unwrap_or(&0)) as f64
            / profile.span_ns().max(1) as f64
    });
    let error = counted.map_or(0.0, |cpus| cpus - numbers.iter().map(idle).sum::<f64>());
    for number in &numbers {
        let share = (idle(number) + error / numbers.len() as f64).clamp(0.0, 1.0);
        let mut cpu = Cpu { idle_ns: (share * duration) as u64, ..Cpu::default() };
        if let Some(traced) = profile.cpus.get(number) {
            cpu.steal_ns = (traced.steal_ns as f64 * scale.factor) as u64;
            for (key, row) in traced.rows.iter() {
                *cpu.rows.entry(key.clone()) = row.scaled(scale.factor);
            }
        }
        estimate.cpus.insert(*number, cpu);
    }
}

fn time_ns(period: &Period, state: State) -> u64 {
    period.times.iter().filter(|(sample, _)| sample.status.state == state).map(|it| it.1).sum()
}
