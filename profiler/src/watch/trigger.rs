//! Detects when one of the kernel's counters jumps above its own recent baseline.
//!
//! A jump starts a full capture, which is a longer trace than usual. `docs/watch.md` lists the
//! counters and the thresholds.

use std::collections::VecDeque;

use crate::machine::load::{self, Load};

/// How many once-a-second readings of a kernel counter must be high in a row to count as a jump.
/// This is longer than any tracing window, so that a window's own overhead is not taken for a jump.
const JUMP_READINGS: usize = 3;
/// The fewest earlier readings that are needed to establish a kernel counter's usual level.
const MIN_BASELINE_READINGS: usize = 5;
/// The most earlier readings from which a kernel counter's usual level is computed.
const MAX_BASELINE_READINGS: usize = 300;

/// A measure of load, such as system time, in which a sudden jump triggers a capture. Its rate is
/// its increase per nanosecond.
struct Indicator {
    name: &'static str,
    /// Computes the increase in this measure of load from the increases of all the kernel's counters.
    increase: fn(&Load) -> u64,
    /// The least rise in this measure's rate that triggers a capture, given the number of CPUs.
    least_rise: fn(f64) -> f64,
    /// The factor and the unit with which this measure of load is shown in messages.
    display: (f64, &'static str),
}

const OF_A_CPU: (f64, &str) = (100.0, "% of a CPU");
const OF_THE_TIME: (f64, &str) = (100.0, "% of the time");
const INDICATORS: [Indicator; 5] = [
    Indicator {
        name: "softirq imbalance",
        increase: imbalance_ns,
        least_rise: |_| 0.2,
        display: OF_A_CPU,
    },
    Indicator {
        name: "memory stall time",
        increase: |load| load.get(load::MEMORY_PRESSURE),
        least_rise: |_| 0.05,
        display: OF_THE_TIME,
    },
    Indicator {
        name: "the rate of memory stalls",
        increase: |load| load.get(load::STALLS),
        least_rise: |_| 20e-9,
        display: (1e9, " a second"),
    },
    Indicator {
        name: "I/O stall time",
        increase: |load| load.get(load::IO_PRESSURE),
        least_rise: |_| 0.2,
        display: OF_THE_TIME,
    },
    Indicator {
        name: "system time",
        increase: |load| load.get(load::SYSTEM),
        least_rise: |cpus| (0.03 * cpus).max(0.2),
        display: OF_A_CPU,
    },
];

/// The busiest CPU's softirq time, less the mean of the others.
fn imbalance_ns(load: &Load) -> u64 {
    let (cpus, most) = (&load.softirq_ns, load.softirq_ns.values().copied().max().unwrap_or(0));
    let others =
        (cpus.values().sum::<u64>() - most).checked_div((cpus.len() as u64).saturating_sub(1));
    others.map_or(0, |others| most - others)
}

#[derive(Default)]
pub struct Trigger {
    /// The recent rates of each watched measure of load, the oldest first.
    readings: [VecDeque<f64>; INDICATORS.len()],
}

impl Trigger {
    /// Takes the kernel counters' increase over about a second. If any watched measure of load has
    /// jumped, describes the jump.
    pub fn observe(&mut self, increases: &Load, elapsed_ns: u64) -> Option<String> {
        let describe_jump = |(indicator, readings): (&Indicator, &mut VecDeque<f64>)| {
            if readings.len() == MAX_BASELINE_READINGS + JUMP_READINGS {
                readings.pop_front();
            }
            readings.push_back((indicator.increase)(increases) as f64 / elapsed_ns.max(1) as f64);
            let (earlier, latest) =
                readings.make_contiguous().split_last_chunk::<JUMP_READINGS>()?;
            let (now, least_rise) = (
                latest.iter().copied().fold(f64::MAX, f64::min),
                (indicator.least_rise)(increases.softirq_ns.len() as f64),
            );
            let mut earlier = (earlier.len() >= MIN_BASELINE_READINGS && now >= least_rise)
                .then(|| earlier.to_vec())?;
            earlier.sort_by(f64::total_cmp);
            // A level of load that is reached a tenth of the time anyway does not count as an incident.
            let (usual, high) = (earlier[earlier.len() / 2], earlier[(earlier.len() - 1) * 9 / 10]);
            let (factor, unit) = indicator.display;
            (now >= (1.5 * usual).max(usual + least_rise).max(1.2 * high)).then(|| {
                format!(
                    "{} rose from {:.0} to {:.0}{unit}",
                    indicator.name,
                    usual * factor,
                    now * factor
                )
            })
        };
        let jumps: Vec<_> =
            INDICATORS.iter().zip(&mut self.readings).filter_map(describe_jump).collect();
        (!jumps.is_empty()).then(|| jumps.join(", and "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERCENT_NS: u64 = 10_000_000;

    /// The first second in which an incident is detected, given system time and each CPU's softirq
    /// time in percent.
    fn first_jump(seconds: impl Fn(usize) -> (u64, [u64; 2])) -> Option<(usize, String)> {
        let mut trigger = Trigger::default();
        (0..1000).find_map(|second| {
            let (system, softirqs) = seconds(second);
            let increases = Load {
                totals: [(load::SYSTEM, system * PERCENT_NS)].into(),
                softirq_ns: (0..).zip(softirqs.map(|percent| percent * PERCENT_NS)).collect(),
            };
            Some((second, trigger.observe(&increases, 100 * PERCENT_NS)?))
        })
    }

    #[test]
    fn a_step_fires_in_its_third_second() {
        let jump = first_jump(|second| (if second < 400 { 30 } else { 90 }, [0; 2]));
        assert_eq!(jump, Some((402, "system time rose from 30 to 90% of a CPU".to_owned())));
        let jump = first_jump(|second| (0, [5, if second < 20 { 5 } else { 65 }]));
        assert_eq!(jump, Some((22, "softirq imbalance rose from 0 to 60% of a CPU".to_owned())));
    }

    #[test]
    fn steady_brief_small_periodic_or_balanced_load_does_not_fire() {
        assert_eq!(first_jump(|_| (190, [90, 0])), None);
        assert_eq!(first_jump(|second| (if second % 100 > 97 { 190 } else { 5 }, [0; 2])), None);
        assert_eq!(first_jump(|second| (if second < 400 { 1 } else { 15 }, [0; 2])), None);
        assert_eq!(first_jump(|second| (if second % 20 < 5 { 100 } else { 10 }, [0; 2])), None);
        assert_eq!(first_jump(|second| (0, [if second < 400 { 0 } else { 80 }; 2])), None);
    }
}
