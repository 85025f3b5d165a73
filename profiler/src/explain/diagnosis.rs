//! Explains a profile: divides its time, runs every rule on it, and ranks what they find.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    episodes::Episode,
    estimate,
    facts::{Facts, Reader},
    load::Pressure,
    notes,
    rank::{self, Candidate},
    rule::{Found, Level, Need, Rule, RuleSet},
    rules::{self, unexplained_time},
    statements::{self, StatementLedger},
    summary,
    tree::{self, Branch},
};
use crate::{
    model::{Coverage, Profile, Settings, collector, samples::Period},
    query::cost::Costs,
    words::{self, duration},
};

/// A problem that costs less time than the capture's length divided by this number is never reported,
/// however idle the traced processes are.
const LEAST_COST_DIVISOR: u64 = 100;
/// The most machine or server settings that are listed with one diagnosed problem.
const MAX_SETTINGS: usize = 12;

/// One cause of slowness that a diagnosis rule found.
#[derive(Serialize)]
pub struct Finding {
    pub id: &'static str,
    pub title: String,
    /// The sentence that names the problem in a summary.
    #[serde(skip)]
    pub verdict: String,
    pub cost_ns: u64,
    pub evidence: String,
    pub settings: Settings,
    pub advice: String,
    /// The commands or statements that carry the advice out, or that look deeper.
    pub commands: Vec<String>,
    /// The ids of the other diagnosed problems of which this one is a symptom.
    pub explained_by: Vec<&'static str>,
}

/// The explanation of one profile.
#[derive(Serialize)]
pub struct Diagnosis {
    pub summary: String,
    /// The summary of the whole span without its verdict on the load, which says nothing of a span with episodes.
    #[serde(skip)]
    pub averages: String,
    /// The traced threads' time that is not idle. The time that each problem costs is judged against this.
    pub busy_ns: u64,
    /// The time that was diagnosed: that which was sampled if tracing ran only in windows, and else that which was traced.
    pub diagnosed_ns: u64,
    /// The stretches of time that were far worse than the rest, in time order.
    pub episodes: Vec<Episode>,
    /// The number of smaller rises in the load that may be further episodes.
    #[serde(skip_serializing_if = "is_zero")]
    pub unexamined_rises: usize,
    /// The part of `busy_ns` that tracing alone takes for idle: stopped, stuck behind someone, or delayed by TCP.
    #[serde(skip)]
    pub held_up_ns: u64,
    /// Whether the targets were saturated or stuck.
    pub saturated: bool,
    /// The problems found, with the most expensive first, except that a symptom follows its cause.
    pub findings: Vec<Finding>,
    /// The branches into which the time that is not idle divides first.
    pub explanation: Vec<Branch>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub query_ledgers: Vec<StatementLedger>,
    /// Advisory remarks, such as on a risky setting, that are no reason for an alarm.
    pub notes: Vec<String>,
    /// How many of the first `notes` speak of time that was measured here.
    #[serde(skip)]
    pub measured_notes: usize,
    /// Why each diagnosis rule that could not be checked was skipped, by the rule's id.
    pub not_checked: BTreeMap<&'static str, &'static str>,
    /// The ids of the diagnosis rules that were checked, whether or not they found anything.
    #[serde(skip)]
    pub checked: Vec<&'static str>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Diagnosis {
    /// Checks the general diagnosis rules, and the application-specific ones in `rule_sets`.
    pub fn new(profile: &Profile, rule_sets: &[&'static RuleSet], reader: Reader) -> Self {
        if needs_estimate(profile) {
            return Self::of_periods(profile, profile.samples.periods.clone(), rule_sets, reader);
        }
        let facts = Facts::new(profile, rule_sets.iter().map(|set| set.server).collect(), reader);
        let (mut checked, mut not_checked) = (Vec::new(), BTreeMap::new());
        for rule in rules::ALL.iter().chain(rule_sets.iter().flat_map(|set| set.rules)) {
            match obstacle(rule, profile, rule_sets) {
                Some(reason) => _ = not_checked.insert(rule.id, reason),
                None => checked.push(rule),
            }
        }
        let (ranked, minor) = check(&checked, &facts, rule_sets);
        let ids: Vec<_> = ranked.iter().map(|it| it.rule.id).collect();

        let mut notes = notes::on_network(&facts);
        notes.extend(notes::on_profiler(&facts));
        notes.extend(rule_sets.iter().flat_map(|set| (set.notes)(&facts, &ids)));
        // With room to spare, what is too small for a finding has no bearing either.
        let measured_notes =
            notes.len() + if facts.load.pressure == Pressure::Roomy { 0 } else { minor.len() };
        notes.extend(minor.iter().map(remark));
        let risky = rule_sets.iter().map(|set| set.risky_settings);
        notes.extend(
            [notes::RISKY_SETTINGS]
                .into_iter()
                .chain(risky)
                .flat_map(|it| notes::on_settings(it, &facts, &ids)),
        );
        notes.extend(notes::on_idle_targets(&facts).filter(|_| ids.is_empty()));
        let (state, averages) = summary::write(&facts, ranked.first().map(|it| &it.found));
        let costs = Costs::of(&facts.threads);
        let traced_ns = costs.busy_ns() + costs.in_progress_ns(profile.duration_ns);
        Self {
            averages: averages.clone(),
            summary: words::excerpt(&(state + &averages), summary::MAX_LENGTH),
            busy_ns: facts.busy_ns,
            diagnosed_ns: profile.duration_ns,
            episodes: Vec::new(),
            unexamined_rises: 0,
            held_up_ns: if profile.is_estimate {
                0
            } else {
                facts.busy_ns.saturating_sub(traced_ns)
            },
            saturated: facts.load.pressure == Pressure::Saturated,
            findings: ranked
                .into_iter()
                .map(|candidate| finding(candidate, &facts, rule_sets, reader.is_live))
                .collect(),
            explanation: tree::of(&facts),
            query_ledgers: statements::ledgers(&facts),
            notes,
            measured_notes,
            not_checked,
            checked: checked.iter().map(|rule| rule.id).collect(),
        }
    }

    /// Diagnoses some of a profile's periods, through an [`estimate`] of them.
    pub(super) fn of_periods(
        profile: &Profile,
        periods: Vec<Period>,
        rule_sets: &[&'static RuleSet],
        reader: Reader,
    ) -> Self {
        Self::new(&estimate::of(profile, periods, role_source(rule_sets)), rule_sets, reader)
    }
}

/// Whether a profile's samples cover time that its tracing does not.
fn needs_estimate(profile: &Profile) -> bool {
    profile.has_gaps() && !profile.is_estimate && profile.samples.covered_ns() != 0
}

/// The collector that gives processes their roles. A capture has room for one server application.
fn role_source(rule_sets: &[&RuleSet]) -> &'static str {
    rule_sets.first().map_or("", |set| set.server.collector())
}

/// The tree of the time that the second profile has more of, for each of its `units` of time or work.
pub fn explain_change(
    profiles: [&Profile; 2],
    units: [f64; 2],
    rule_sets: &[&'static RuleSet],
    reader: Reader,
) -> Vec<Branch> {
    let estimates = profiles.map(|profile| {
        needs_estimate(profile)
            .then(|| estimate::of(profile, profile.samples.periods.clone(), role_source(rule_sets)))
    });
    let own = [0, 1].map(|side| estimates[side].as_ref().unwrap_or(profiles[side]));
    let units = [0, 1].map(|side| {
        units[side] * own[side].duration_ns as f64 / profiles[side].duration_ns.max(1) as f64
    });
    let sides = own.map(|profile| {
        Facts::new(profile, rule_sets.iter().map(|set| set.server).collect(), reader)
    });
    tree::of_change(sides.each_ref(), units)
}

/// The reason why a diagnosis rule cannot be checked against a profile, if there is one.
fn obstacle(rule: &Rule, profile: &Profile, rule_sets: &[&RuleSet]) -> Option<&'static str> {
    let is_sampled = |name: &str| {
        [collector::TIME, collector::SOFTIRQS].contains(&name)
            || rule_sets.iter().any(|set| set.server.collector() == name)
    };
    let needs_tracing =
        |need: &Need| matches!(need, Need::Collector { name, .. } if !is_sampled(name));
    let is_untraced = profile.is_estimate && profile.gaps.is_some_and(|gaps| gaps.windows == 0);
    if profile.coverage() == Coverage::Sampled
        || (is_untraced && rule.needs.iter().any(needs_tracing))
    {
        return Some("no window fell in this time");
    }
    rule.needs.iter().find_map(|need| need.unmet(profile))
}

/// Runs the rules. Returns the findings in their order, and the results that are too small for an alarm.
fn check(
    rules: &[&'static Rule],
    facts: &Facts,
    rule_sets: &[&RuleSet],
) -> (Vec<Candidate>, Vec<Candidate>) {
    let candidate = |rule: &'static Rule, mut found: Found| {
        if found.verdict.is_empty() {
            found.verdict = format!("{}.", rule.title);
        }
        let found =
            rule_sets.iter().try_fold(found, |found, set| (set.amend)(facts, rule, found))?;
        // A fault that claims no time has its cost elsewhere.
        let is_large = found.cost_ns >= facts.profile.duration_ns / LEAST_COST_DIVISOR
            || (found.is_certain && found.claims.is_empty());
        is_large.then_some(Candidate { rule, found, explained_by: Vec::new() })
    };
    let results = rules.iter().filter_map(|&rule| candidate(rule, (rule.check)(facts)?));
    let (mut minor, all): (Vec<_>, Vec<_>) = results.partition(|it| it.is_harmless(facts));
    let mut all = rank::rank(all, facts);
    if let Some(rule) = rules.iter().find(|rule| rule.id == unexplained_time::RULE.id) {
        let causes = all.iter().filter(|it| it.level() != Level::Symptom);
        let unclaimed =
            causes.fold(facts.time(), |rest, it| rest.without(&facts.claims(&it.found)));
        all.extend(
            unexplained_time::among(facts, &unclaimed).and_then(|found| candidate(rule, found)),
        );
    }
    if !all.iter().any(|it| it.can_lead(facts)) {
        minor.append(&mut all);
    }
    (rank::rank(all, facts), minor)
}

fn remark(Candidate { rule, found, .. }: &Candidate) -> String {
    format!(
        "Too small for a finding, at {} ({}): {}",
        duration(found.cost_ns),
        rule.id,
        found.evidence
    )
}

/// Completes a rule's result with the related settings and any application-specific advice.
fn finding(
    Candidate { rule, found, explained_by }: Candidate,
    facts: &Facts,
    rule_sets: &[&RuleSet],
    is_live: bool,
) -> Finding {
    let additions =
        || rule_sets.iter().flat_map(|set| set.additions).filter(|it| it.rule == rule.id);
    let prefixes =
        || rule.settings.iter().chain(additions().flat_map(|addition| addition.settings));
    let related = facts.profile.context.settings.iter().filter(|(name, value)| {
        // The kernel lists every CPU vulnerability that it knows, and most do not apply to a given CPU.
        prefixes().any(|prefix| name.starts_with(prefix)) && value.text() != Some("Not affected")
    });
    let related = related.take(MAX_SETTINGS).map(|(name, value)| (name.clone(), value.clone()));
    let has_server = rule_sets.iter().any(|set| facts.profile.context.has(set.server.collector()));
    let more_advice = additions().filter(|_| has_server).filter_map(|addition| addition.advice);
    let signals = found.commands.iter().any(|command| command.starts_with("kill "));
    let more_advice = more_advice.chain(
        (signals && !is_live).then_some("The PID may have been reused since this was recorded."),
    );
    Finding {
        id: rule.id,
        title: found.title.unwrap_or_else(|| rule.title.to_owned()),
        verdict: found.verdict,
        cost_ns: found.cost_ns,
        evidence: found.evidence,
        settings: related.chain(found.settings).collect(),
        advice: more_advice.fold(found.advice, |advice, more| format!("{advice} {more}")),
        commands: found.commands,
        explained_by,
    }
}
