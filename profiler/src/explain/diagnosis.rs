//! Runs every diagnosis rule on a profile, and ranks the problems that they find.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::{
    facts::Facts,
    notes,
    rule::{Found, Rule, RuleSet},
    rules,
};
use crate::model::{Coverage, Profile, Settings};

/// A problem that costs less time than the capture's length divided by this number is never reported,
/// however idle the traced processes are.
const LEAST_COST_DIVISOR: u64 = 100;
/// The most machine or server settings that are listed with one diagnosed problem.
const MAX_SETTINGS: usize = 12;

/// One cause of slowness that a diagnosis rule found.
#[derive(Serialize)]
pub struct Finding {
    pub id: &'static str,
    pub title: &'static str,
    pub cost_ns: u64,
    pub evidence: String,
    pub settings: Settings,
    pub advice: String,
    /// The ids of the other diagnosed problems of which this one is a symptom.
    pub explained_by: Vec<&'static str>,
}

/// The result of checking every diagnosis rule against one profile.
#[derive(Serialize)]
pub struct Diagnosis {
    /// The traced threads' time that is not idle. The time that each problem costs is judged against this.
    pub busy_ns: u64,
    /// The problems found, with the most expensive first, except that a symptom follows its cause.
    pub findings: Vec<Finding>,
    /// Advisory remarks, such as on a risky setting, that have no measured time cost.
    pub notes: Vec<String>,
    /// Why each diagnosis rule that could not be checked was skipped, by the rule's id.
    pub not_checked: BTreeMap<&'static str, &'static str>,
    /// The ids of the diagnosis rules that were checked, whether or not they found anything.
    #[serde(skip)]
    pub checked: Vec<&'static str>,
}

impl Diagnosis {
    /// Checks the general diagnosis rules, and the application-specific ones in `rule_sets`.
    pub fn new(profile: &Profile, rule_sets: &[&RuleSet]) -> Self {
        let facts = Facts::new(profile, rule_sets.iter().map(|set| set.server).collect());
        let (mut found, mut checked, mut not_checked) = (Vec::new(), Vec::new(), BTreeMap::new());
        for rule in rules::ALL.iter().chain(rule_sets.iter().flat_map(|set| set.rules)) {
            if let Some(reason) = obstacle(rule, profile) {
                not_checked.insert(rule.id, reason);
                continue;
            }
            checked.push(rule.id);
            let is_large =
                |found: &Found| found.cost_ns >= profile.duration_ns / LEAST_COST_DIVISOR;
            found.extend((rule.check)(&facts).filter(is_large).map(|found| (rule, found)));
        }

        let ids: Vec<_> = found.iter().map(|(rule, _)| rule.id).collect();
        let describe = |(rule, found)| finding(rule, found, &facts, &ids, rule_sets);
        let mut findings: Vec<_> = found.into_iter().map(describe).collect();
        rank(&mut findings);

        let mut notes = notes::on_settings(notes::RISKY_SETTINGS, &facts, &ids);
        notes.extend(rule_sets.iter().flat_map(|set| (set.notes)(&facts, &ids)));
        notes.extend(notes::on_idle_targets(&facts));
        Self { busy_ns: facts.busy_ns, findings, notes, not_checked, checked }
    }
}

/// The reason why a diagnosis rule cannot be checked against a profile, if there is one.
fn obstacle(rule: &Rule, profile: &Profile) -> Option<&'static str> {
    match profile.coverage() {
        Coverage::Sampled => Some("no window fell in this time"),
        Coverage::Exact | Coverage::Windowed => {
            rule.needs.iter().find_map(|need| need.unmet(&profile.context))
        }
    }
}

/// Completes a problem that a diagnosis rule found with the related settings, its causes among the
/// problems in `ids`, and any application-specific advice.
fn finding(
    rule: &Rule,
    found: Found,
    facts: &Facts,
    ids: &[&str],
    rule_sets: &[&RuleSet],
) -> Finding {
    let additions =
        || rule_sets.iter().flat_map(|set| set.additions).filter(|it| it.rule == rule.id);
    let prefixes =
        || rule.settings.iter().chain(additions().flat_map(|addition| addition.settings));
    let settings = facts.profile.context.settings.iter().filter(|(name, value)| {
        // The kernel lists every CPU vulnerability that it knows, and most do not apply to a given CPU.
        prefixes().any(|prefix| name.starts_with(prefix)) && value.text() != Some("Not affected")
    });
    let causes =
        rule.explained_by.iter().filter(|cause| ids.contains(&cause.id) && (cause.applies)(facts));
    let more_advice = additions().filter_map(|addition| addition.advice);
    Finding {
        id: rule.id,
        title: rule.title,
        cost_ns: found.cost_ns,
        evidence: found.evidence,
        settings: settings
            .take(MAX_SETTINGS)
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect(),
        advice: more_advice.fold(found.advice, |advice, more| format!("{advice} {more}")),
        explained_by: causes.map(|cause| cause.id).collect(),
    }
}

/// Sorts diagnosed problems by time cost, but places a symptom no higher than just after its costliest cause.
fn rank(findings: &mut [Finding]) {
    let costs: BTreeMap<_, _> =
        findings.iter().map(|finding| (finding.id, finding.cost_ns)).collect();
    findings.sort_by_cached_key(|finding| {
        let cause_ns = finding.explained_by.iter().filter_map(|id| costs.get(id).copied()).max();
        let place_ns = cause_ns.map_or(finding.cost_ns, |cause_ns| cause_ns.min(finding.cost_ns));
        (Reverse(place_ns), cause_ns.is_some(), finding.id)
    });
}
