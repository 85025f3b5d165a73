//! The diagnosis's notes: advisory remarks that have no measured time cost, and so are not ranked as problems.

use super::{
    facts::{Facts, reaches},
    rules::{compaction_stalls, cpu_frequency, reclaim_stalls},
};
use crate::model::{Value, setting};

/// A setting whose value can cause trouble.
pub struct RiskySetting {
    pub name: &'static str,
    pub is_risky: fn(&Value) -> bool,
    /// The id of the problem that the setting can cause. If the diagnosis reports it, the warning is omitted.
    pub finding: Option<&'static str>,
    /// What the setting's value can cause, phrased to follow "but" in the warning.
    pub risk: &'static str,
}

pub(super) const RISKY_SETTINGS: &[RiskySetting] = &[
    RiskySetting {
        name: "thp.defrag",
        is_risky: |value| value.text() == Some("always"),
        finding: Some(compaction_stalls::RULE.id),
        risk: "it can stall threads once memory fragments",
    },
    RiskySetting {
        name: setting::GOVERNOR,
        is_risky: |value| value.text() == Some("powersave"),
        finding: Some(cpu_frequency::RULE.id),
        risk: "with some drivers it keeps the CPUs slow",
    },
    RiskySetting {
        name: "vm.zone_reclaim_mode",
        is_risky: |value| *value == Value::Number(1),
        finding: Some(reclaim_stalls::RULE.id),
        risk: "it drops cached pages rather than use another node's memory",
    },
];

/// Returns a warning for each of these settings that has its risky value. `found` lists the problems
/// already reported, which are not repeated.
pub fn on_settings(settings: &[RiskySetting], facts: &Facts, found: &[&str]) -> Vec<String> {
    let note = |&RiskySetting { name, is_risky, finding, risk }: &RiskySetting| {
        let value = facts.setting(name).filter(|value| is_risky(value))?;
        finding
            .is_none_or(|id| !found.contains(&id))
            .then(|| format!("{name} is {value}. That cost nothing measurable here, but {risk}."))
    };
    settings.iter().filter_map(note).collect()
}

/// Returns a warning if the traced processes did so little that the capture has probably missed the problem.
pub(super) fn on_idle_targets(facts: &Facts) -> Option<String> {
    let duration_ns = facts.profile.duration_ns;
    (duration_ns != 0 && !reaches(facts.busy_ns, 1, duration_ns))
        .then(|| "The targets were all but idle. Look again while the slowness lasts.".to_owned())
}
