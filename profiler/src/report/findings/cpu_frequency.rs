//! The CPUs run far below their speed while there is work.

use super::{Found, Rule, facts::*};
use crate::{model::setting, report::words::*};

pub const RULE: Rule = Rule {
    id: "cpu-frequency",
    title: "The CPUs run slowly",
    needs: &[setting::HARDWARE_KHZ, setting::CPU_MHZ],
    settings: &[
        setting::GOVERNOR,
        "cpu.frequency_driver",
        "cpu.energy_preference",
        "cpu.max_khz",
        "cpu.no_turbo",
    ],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    // Where cores differ, the slowest kind sets what to expect.
    let least = |name| {
        facts.setting(name)?.split(' ').filter_map(|number| number.parse::<u64>().ok()).min()
    };
    let (mhz, full_mhz) = (least(setting::CPU_MHZ)?, least(setting::HARDWARE_KHZ)? / 1000);
    // A CPU with nothing to do is right to be slow.
    let is_busy = reaches(facts.cpu_ns, 20, facts.profile.duration_ns);
    (is_busy && mhz != 0 && !reaches(mhz, 60, full_mhz)).then(|| Found {
        cost_ns: scaled(facts.with_queueing(facts.cpu_ns), full_mhz - mhz, full_mhz),
        evidence: format!(
            "The fastest CPU ran at {} MHz under load, of a possible {}.",
            count(mhz),
            count(full_mhz)
        ),
        advice:
            "Set the governor to performance, as with `cpupower frequency-set -g performance`. \
                 If it is that already, look for a power or thermal limit in the firmware."
                .to_owned(),
    })
}
