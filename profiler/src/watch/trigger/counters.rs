//! The triggers for a jump in one of the whole machine's counters, such as its system time.

use std::collections::BTreeMap;

use super::{
    Cause,
    baseline::{Baseline, Jump, Threshold},
};
use crate::{
    machine::load::{self, Load},
    report::Availability,
};

/// How many times its usual rate a counter must reach.
const LEAST_FACTOR: f64 = 1.5;

/// A measure of load, such as system time, in which a sudden jump triggers a capture. Its rate is
/// its increase per nanosecond.
struct Indicator {
    name: &'static str,
    /// Computes the increase in this measure of load from the increases of all the kernel's counters.
    /// Returns `None` if the kernel does not provide what that takes.
    increase: fn(&Load) -> Option<u64>,
    /// The least rise in this measure's rate that triggers a capture, given the number of CPUs.
    least_rise: fn(f64) -> f64,
    /// The factor and the unit with which this measure of load is shown in messages.
    display: (f64, &'static str),
}

/// One of the triggers, which `profiler check` lists.
struct Watched {
    /// The trigger's name in the output of `profiler check`. It never changes once it is released.
    id: &'static str,
    indicator: Indicator,
    /// Why the indicator can be missing, and how to get it.
    obstacle: [&'static str; 2],
    /// The indicator that is watched when the first is missing, and the incidents that it does not show.
    substitute: Option<(Indicator, &'static str)>,
}

const OF_A_CPU: (f64, &str) = (100.0, "% of a CPU");
const OF_THE_TIME: (f64, &str) = (100.0, "% of the time");
const A_SECOND: (f64, &str) = (1e9, " a second");
const NO_PRESSURE: [&str; 2] = [
    "pressure stall information (/proc/pressure) is off",
    "boot with psi=1, on a kernel built with CONFIG_PSI",
];
const SHOW_PROC: &str = "run where all of /proc is mounted, without systemd's ProcSubset=pid";
const TRIGGERS: [Watched; 5] = [
    Watched {
        id: "softirq_balance",
        indicator: Indicator {
            name: "softirq imbalance",
            increase: imbalance_ns,
            least_rise: |_| 0.2,
            display: OF_A_CPU,
        },
        obstacle: ["/proc/stat lists fewer than two CPUs", "nothing, if the machine has only one"],
        substitute: None,
    },
    Watched {
        id: "memory_pressure",
        indicator: Indicator {
            name: "memory stall time",
            increase: |load| load.find(load::MEMORY_PRESSURE),
            least_rise: |_| 0.05,
            display: OF_THE_TIME,
        },
        obstacle: NO_PRESSURE,
        // At 20 us to reclaim each page and read it again, this rate is also 5% of the time.
        substitute: Some((
            Indicator {
                name: "the rate of refaults",
                increase: |load| load.find(load::REFAULTS),
                least_rise: |_| 2500e-9,
                display: (1e9, " pages a second"),
            },
            "a cgroup's reclaim of pages that are not read again",
        )),
    },
    Watched {
        id: "memory_stalls",
        indicator: Indicator {
            name: "the rate of memory stalls",
            increase: |load| load.find(load::STALLS),
            least_rise: |_| 20e-9,
            display: A_SECOND,
        },
        obstacle: ["/proc/vmstat does not count reclaim or compaction stalls", SHOW_PROC],
        substitute: None,
    },
    Watched {
        id: "io_pressure",
        indicator: Indicator {
            name: "I/O stall time",
            increase: |load| load.find(load::IO_PRESSURE),
            least_rise: |_| 0.2,
            display: OF_THE_TIME,
        },
        obstacle: NO_PRESSURE,
        substitute: Some((
            Indicator {
                name: "I/O wait",
                increase: |load| load.find(load::IO_WAIT),
                least_rise: |_| 0.2,
                display: OF_A_CPU,
            },
            "waits on CPUs that have other work",
        )),
    },
    Watched {
        id: "system_time",
        indicator: Indicator {
            name: "system time",
            increase: |load| load.find(load::SYSTEM),
            least_rise: |cpus| (0.03 * cpus).max(0.2),
            display: OF_A_CPU,
        },
        obstacle: ["/proc/stat cannot be read", SHOW_PROC],
        substitute: None,
    },
];

impl Watched {
    /// Returns the indicator that the kernel's counters allow, and its increase.
    fn measure(&self, increases: &Load) -> Option<(&Indicator, u64)> {
        let mut indicators =
            [&self.indicator].into_iter().chain(self.substitute.iter().map(|it| &it.0));
        indicators.find_map(|indicator| Some((indicator, (indicator.increase)(increases)?)))
    }
}

/// Says for each trigger, by its id, whether these counters let it fire.
pub fn availability(load: &Load) -> BTreeMap<&'static str, Availability> {
    let of = |Watched { indicator, obstacle: [reason, cure], substitute, .. }: &Watched| {
        let reason = match substitute {
            _ if (indicator.increase)(load).is_some() => return Availability::Available,
            Some((other, blind_spot)) if (other.increase)(load).is_some() => {
                format!("{reason}; {} is watched instead, which misses {blind_spot}", other.name)
            }
            Some(_) | None => (*reason).to_owned(),
        };
        Availability::Unavailable { reason, cure: (*cure).to_owned() }
    };
    TRIGGERS.iter().map(|trigger| (trigger.id, of(trigger))).collect()
}

pub fn ids() -> impl Iterator<Item = &'static str> {
    TRIGGERS.iter().map(|trigger| trigger.id)
}

/// The busiest CPU's softirq time, less the mean of the others.
fn imbalance_ns(load: &Load) -> Option<u64> {
    let (cpus, most) = (&load.softirq_ns, load.softirq_ns.values().copied().max().unwrap_or(0));
    let others =
        (cpus.values().sum::<u64>() - most).checked_div((cpus.len() as u64).saturating_sub(1));
    others.map(|others| most - others)
}

#[derive(Default)]
pub struct Counters([Baseline; TRIGGERS.len()]);

impl Counters {
    /// Takes the kernel counters' increase over about a second, and describes each that has jumped.
    pub fn observe(&mut self, increases: &Load, elapsed_ns: u64) -> Vec<Cause> {
        let describe_jump = |(trigger, baseline): (&Watched, &mut Baseline)| {
            let (indicator, increase) = trigger.measure(increases)?;
            let rise = (indicator.least_rise)(increases.softirq_ns.len() as f64);
            let Jump { usual, now, is_repeat } = baseline.add(
                increase as f64 / elapsed_ns.max(1) as f64,
                Threshold { factor: LEAST_FACTOR, rise },
            )?;
            let (name, (factor, unit)) = (indicator.name, indicator.display);
            let symptom =
                format!("{name} rose from {:.0} to {:.0}{unit}", usual * factor, now * factor);
            Some(Cause { is_repeat, ..Cause::new(trigger.id, symptom, None) })
        };
        TRIGGERS.iter().zip(&mut self.0).filter_map(describe_jump).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERCENT_NS: u64 = 10_000_000;

    /// The first second in which an incident is detected, given system time and each CPU's softirq
    /// time in percent.
    fn first_jump(seconds: impl Fn(usize) -> (u64, [u64; 2])) -> Option<(usize, String)> {
        let mut trigger = Counters::default();
        (0..1000).find_map(|second| {
            let (system, softirqs) = seconds(second);
            let increases = Load {
                totals: [(load::SYSTEM, system * PERCENT_NS)].into(),
                softirq_ns: (0..).zip(softirqs.map(|percent| percent * PERCENT_NS)).collect(),
            };
            Some((second, trigger.observe(&increases, 100 * PERCENT_NS).pop()?.symptom))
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
    fn a_substitute_fires_only_where_pressure_is_missing_and_is_named() {
        for (counter, step, pressure, id, jump) in [
            (
                load::IO_WAIT,
                60 * PERCENT_NS,
                load::IO_PRESSURE,
                "io_pressure",
                "I/O wait rose from 0 to 60% of a CPU",
            ),
            (
                load::REFAULTS,
                9000,
                load::MEMORY_PRESSURE,
                "memory_pressure",
                "the rate of refaults rose from 0 to 9000 pages a second",
            ),
        ] {
            let reading = |amount, other| Load {
                totals: [(counter, amount), (other, 0)].into(),
                ..<_>::default()
            };
            let first_jump = |other| {
                let mut trigger = Counters::default();
                (0..20).find_map(|second| {
                    let increases = reading(second / 10 * step, other);
                    Some(trigger.observe(&increases, 100 * PERCENT_NS).pop()?.symptom)
                })
            };
            assert_eq!(
                [first_jump(pressure), first_jump(load::SYSTEM)],
                [None, Some(jump.to_owned())]
            );
            assert!(matches!(availability(&reading(0, pressure))[id], Availability::Available));
            assert!(matches!(&availability(&reading(0, load::SYSTEM))[id],
                Availability::Unavailable { reason, cure } if reason.contains("instead") && cure.contains("psi=1")));
        }
        assert!(
            availability(&Load::default())
                .values()
                .all(|it| !matches!(it, Availability::Available))
        );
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
