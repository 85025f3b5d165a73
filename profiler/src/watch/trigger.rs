//! Tells when one of the kernel's counters jumps against its own recent level.

use std::collections::VecDeque;

use crate::machine::load::{self, Load};

/// Readings come once a second. A jump must last this many, which is longer than any window.
const LASTING: usize = 3;
/// How many earlier readings make a level, at least and at most.
const LEAST_HISTORY: usize = 5;
const HISTORY: usize = 300;

struct Signal {
    name: &'static str,
    /// What it gained, given those of all the counters.
    gain: fn(&Load) -> u64,
    /// The least rise that is a jump, in gain per nanosecond, on a machine with so many CPUs.
    least_rise: fn(f64) -> f64,
    /// How a gain per nanosecond is written: a factor and a unit.
    form: (f64, &'static str),
}

const OF_A_CPU: (f64, &str) = (100.0, "% of a CPU");
const OF_THE_TIME: (f64, &str) = (100.0, "% of the time");
const SIGNALS: [Signal; 5] = [
    Signal { name: "softirq imbalance", gain: imbalance_ns, least_rise: |_| 0.2, form: OF_A_CPU },
    Signal {
        name: "memory stall time",
        gain: |load| load.get(load::MEMORY_PRESSURE),
        least_rise: |_| 0.05,
        form: OF_THE_TIME,
    },
    Signal {
        name: "the rate of memory stalls",
        gain: |load| load.get(load::STALLS),
        least_rise: |_| 20e-9,
        form: (1e9, " a second"),
    },
    Signal {
        name: "I/O stall time",
        gain: |load| load.get(load::IO_PRESSURE),
        least_rise: |_| 0.2,
        form: OF_THE_TIME,
    },
    Signal {
        name: "system time",
        gain: |load| load.get(load::SYSTEM),
        least_rise: |cpus| (0.03 * cpus).max(0.2),
        form: OF_A_CPU,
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
    /// By signal, the oldest first.
    readings: [VecDeque<f64>; SIGNALS.len()],
}

impl Trigger {
    /// Takes what the counters gained in about a second. Returns what has jumped, in words.
    pub fn observe(&mut self, gains: &Load, elapsed_ns: u64) -> Option<String> {
        let judge = |(signal, readings): (&Signal, &mut VecDeque<f64>)| {
            if readings.len() == HISTORY + LASTING {
                readings.pop_front();
            }
            readings.push_back((signal.gain)(gains) as f64 / elapsed_ns.max(1) as f64);
            let (earlier, latest) = readings.make_contiguous().split_last_chunk::<LASTING>()?;
            let (now, least_rise) = (
                latest.iter().copied().fold(f64::MAX, f64::min),
                (signal.least_rise)(gains.softirq_ns.len() as f64),
            );
            let mut earlier =
                (earlier.len() >= LEAST_HISTORY && now >= least_rise).then(|| earlier.to_vec())?;
            earlier.sort_by(f64::total_cmp);
            // What it reaches a tenth of the time anyway is no news.
            let (usual, high) = (earlier[earlier.len() / 2], earlier[(earlier.len() - 1) * 9 / 10]);
            let (factor, unit) = signal.form;
            (now >= (1.5 * usual).max(usual + least_rise).max(1.2 * high)).then(|| {
                format!(
                    "{} rose from {:.0} to {:.0}{unit}",
                    signal.name,
                    usual * factor,
                    now * factor
                )
            })
        };
        let jumps: Vec<_> = SIGNALS.iter().zip(&mut self.readings).filter_map(judge).collect();
        (!jumps.is_empty()).then(|| jumps.join(", and "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERCENT_NS: u64 = 10_000_000;

    /// The first second at which it fires, given system time and each CPU's softirq time in percent.
    fn first_jump(seconds: impl Fn(usize) -> (u64, [u64; 2])) -> Option<(usize, String)> {
        let mut trigger = Trigger::default();
        (0..1000).find_map(|second| {
            let (system, softirqs) = seconds(second);
            let gains = Load {
                totals: [(load::SYSTEM, system * PERCENT_NS)].into(),
                softirq_ns: (0..).zip(softirqs.map(|percent| percent * PERCENT_NS)).collect(),
            };
            Some((second, trigger.observe(&gains, 100 * PERCENT_NS)?))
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
    fn a_high_level_a_blip_a_small_rise_a_habit_and_even_softirqs_do_not() {
        assert_eq!(first_jump(|_| (190, [90, 0])), None);
        assert_eq!(first_jump(|second| (if second % 100 > 97 { 190 } else { 5 }, [0; 2])), None);
        assert_eq!(first_jump(|second| (if second < 400 { 1 } else { 15 }, [0; 2])), None);
        assert_eq!(first_jump(|second| (if second % 20 < 5 { 100 } else { 10 }, [0; 2])), None);
        assert_eq!(first_jump(|second| (0, [if second < 400 { 0 } else { 80 }; 2])), None);
    }
}
