//! The rules of the diagnosis, one to a file. `docs/findings.md` gives each threshold and its reason.

mod compaction_stalls;
mod cpu_frequency;
mod cpu_throttled;
mod entry_cost;
mod facts;
mod fault_storm;
mod lock_contention;
mod notes;
mod pg_autovacuum;
mod pg_buffers_too_small;
mod pg_checkpoints;
mod pg_connection_churn;
mod pg_io_workers;
mod pg_sync_replication;
mod pg_temp_files;
mod pg_wal_sync;
mod reclaim_stalls;
mod runqueue_delay;
mod slow_sync;
mod softirq_imbalance;
mod steal_time;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use self::facts::Facts;
use crate::model::{Profile, collector};

const RULES: &[Rule] = &[
    compaction_stalls::RULE,
    cpu_frequency::RULE,
    cpu_throttled::RULE,
    entry_cost::RULE,
    fault_storm::RULE,
    lock_contention::RULE,
    pg_autovacuum::RULE,
    pg_buffers_too_small::RULE,
    pg_checkpoints::RULE,
    pg_connection_churn::RULE,
    pg_io_workers::RULE,
    pg_sync_replication::RULE,
    pg_temp_files::RULE,
    pg_wal_sync::RULE,
    reclaim_stalls::RULE,
    runqueue_delay::RULE,
    slow_sync::RULE,
    softirq_imbalance::RULE,
    steal_time::RULE,
];

struct Rule {
    id: &'static str,
    title: &'static str,
    /// The collectors and the settings without which it cannot be checked.
    needs: &'static [&'static str],
    /// The starts of the names of the settings that bear on it.
    settings: &'static [&'static str],
    check: fn(&Facts) -> Option<Found>,
}

struct Found {
    cost_ns: u64,
    evidence: String,
    advice: String,
}

#[derive(Serialize)]
pub struct Finding {
    pub id: &'static str,
    pub title: &'static str,
    pub cost_ns: u64,
    pub evidence: String,
    pub settings: BTreeMap<String, String>,
    pub advice: String,
}

impl Finding {
    pub fn settings_text(&self) -> String {
        let pairs = self
            .settings
            .iter()
            .map(|(name, value)| format!("{} = {value}", name.trim_start_matches("postgres.")));
        pairs.collect::<Vec<_>>().join("; ")
    }
}

#[derive(Serialize)]
pub struct Diagnosis {
    /// The targets' time that is not idle.
    pub busy_ns: u64,
    /// The costliest first.
    pub findings: Vec<Finding>,
    /// What is worth knowing, and has no measured cost.
    pub notes: Vec<String>,
    /// The reason for each rule.
    pub not_checked: BTreeMap<&'static str, &'static str>,
}

/// A cost under this fraction of the capture's length is no finding, however idle the targets are.
const LEAST_COST: u64 = 100;
const MAX_SETTINGS: usize = 12;

impl Diagnosis {
    /// That of every rule.
    pub fn ids() -> impl Iterator<Item = &'static str> {
        RULES.iter().map(|rule| rule.id)
    }

    pub fn is_possible(profile: &Profile) -> bool {
        profile.context.has(collector::TIME)
    }

    pub fn new(profile: &Profile) -> Self {
        let (facts, context) = (Facts::new(profile), &profile.context);
        let mut this = Self {
            busy_ns: facts.busy_ns,
            findings: Vec::new(),
            notes: Vec::new(),
            not_checked: BTreeMap::new(),
        };
        for &Rule { id, title, needs, settings, check } in RULES {
            let lacking = needs
                .iter()
                .find(|&&need| !context.has(need) && !context.settings.contains_key(need));
            if profile.coverage() == crate::model::Coverage::Sampled {
                this.not_checked.insert(id, "no window fell in this time");
            } else if let Some(&need) = lacking {
                this.not_checked.insert(id, reason(need));
            } else if let Some(Found { cost_ns, evidence, advice }) = check(&facts)
                && cost_ns >= profile.duration_ns / LEAST_COST
            {
                let bears = |(name, value): &(&String, &crate::model::Value)| {
                    settings.iter().any(|start| name.starts_with(start))
                        && value.text() != Some("Not affected")
                };
                let settings = context
                    .settings
                    .iter()
                    .filter(bears)
                    .take(MAX_SETTINGS)
                    .map(|(name, value)| (name.clone(), value.to_string()));
                this.findings.push(Finding {
                    id,
                    title,
                    cost_ns,
                    evidence,
                    settings: settings.collect(),
                    advice,
                });
            }
        }
        this.findings.sort_by_key(|finding| Reverse(finding.cost_ns));
        this.notes = notes::all(&facts, |id| this.findings.iter().any(|finding| finding.id == id));
        this
    }
}

fn reason(need: &str) -> &'static str {
    match need {
        collector::POSTGRES => "no PostgreSQL server that can be read is among the targets",
        crate::model::setting::HARDWARE_KHZ => "this machine does not show its CPUs' frequency",
        "postgres.io_workers" => {
            "no io_workers setting was read; PostgreSQL has it from version 18"
        }
        _ => "a collector was not running",
    }
}
