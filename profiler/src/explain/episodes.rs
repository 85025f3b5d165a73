//! Diagnoses each episode of a profile on its own, so that a brief outage is not averaged with a long calm.
//!
//! `query::samples::episodes` finds where the load rose. A rise is an episode only if its diagnosis has a finding, or
//! says that the targets were saturated.

use std::ops::Range;

use serde::{Serialize, Serializer};

use super::{
    diagnosis::{Diagnosis, Finding},
    facts::{Reader, scaled},
    rule::RuleSet,
    rules::cpu_saturated,
    summary::MAX_LENGTH,
};
use crate::{
    model::{
        Profile,
        samples::{Period, Status},
    },
    query::samples::{
        Class, Dimension, SampleQuery,
        episodes::{self, Stretch},
        labels::Labels,
    },
    words::{self, counted, duration},
};

/// The most episodes of one profile, and the most rises that are diagnosed to find them.
const MAX_EPISODES: usize = 8;
const MAX_RISES: usize = 12;
/// A profile that is shorter than this many nanoseconds has too little calm to compare with.
const LEAST_NS: u64 = 15_000_000_000;
/// How much of the time after an episode is diagnosed with it, in nanoseconds. That shows whether a blocker let go.
const AFTERMATH_NS: u64 = 1_200_000_000;

/// A stretch of time in which the targets were far worse off than around it.
#[derive(Serialize)]
pub struct Episode {
    #[serde(rename = "started_at", serialize_with = "as_timestamp")]
    pub start_unix_ns: u64,
    #[serde(rename = "ended_at", serialize_with = "as_timestamp")]
    pub end_unix_ns: u64,
    /// The time from the start to the end, less any pause in the sampling and any episodes within this one.
    pub duration_ns: u64,
    /// Whether the episode went on to the end of the profile.
    pub ongoing: bool,
    /// The episode's size: the threads' time that was not idle.
    pub busy_ns: u64,
    pub peak_threads: f64,
    pub usual_threads: f64,
    /// The wait, or the state, that most of that time was in, and its time.
    pub wait: String,
    pub wait_ns: u64,
    /// The cause, in a sentence or two.
    pub cause: String,
    pub findings: Vec<Finding>,
}

fn as_timestamp<S: Serializer>(unix_ns: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&words::precise_timestamp(words::moment(*unix_ns)))
}

/// The rises in a profile that may be episodes, the largest first.
pub fn rises(profile: &Profile, class: impl Fn(&Status) -> Class) -> Vec<Stretch> {
    let is_long = profile.samples.covered_ns() >= LEAST_NS;
    if is_long { episodes::find(&profile.samples.periods, class) } else { Vec::new() }
}

/// The episodes among a profile's rises in time order, and the number of smaller rises that were not examined.
pub fn diagnose(
    profile: &Profile,
    rises: &[Stretch],
    rule_sets: &[&'static RuleSet],
    reader: Reader,
) -> (Vec<Episode>, usize) {
    let mut rest = rises.iter();
    let episodes =
        rest.by_ref().take(MAX_RISES).filter_map(|rise| episode(profile, rise, rule_sets, reader));
    let mut episodes: Vec<_> = episodes.take(MAX_EPISODES).collect();
    episodes.sort_by_key(|episode| episode.start_unix_ns);
    (episodes, rest.len())
}

fn within(profile: &Profile, spans: &[Range<u64>]) -> Vec<Period> {
    let cut = |span: &Range<u64>| {
        let mut periods = SampleQuery::new(&profile.samples).during(span.clone()).periods.to_vec();
        periods.retain_mut(|period| period.cut_to(span));
        periods
    };
    spans.iter().flat_map(cut).collect()
}

fn episode(
    profile: &Profile,
    rise: &Stretch,
    rule_sets: &[&'static RuleSet],
    reader: Reader,
) -> Option<Episode> {
    let Range { start, end } = rise.whole();
    let covers = |close_up: &&Profile| {
        let ns: u64 = within(close_up, &rise.spans).iter().map(|it| it.duration_ns).sum();
        ns >= rise.covered_ns / 10 * 9
    };
    let source = profile.close_ups.iter().find(covers).unwrap_or(profile);
    let own = source.samples.with_periods(within(source, &rise.spans));
    let top = SampleQuery::new(&own).by(&[Dimension::Wait]).into_iter().next()?;
    let wait = Labels { samples: &own, audience: reader.audience }.value(top.values.first()?);

    // The time that follows counts only for its sessions, since it may belong to another episode.
    let mut periods = own.periods.clone();
    let aftermath = end..end.saturating_add(AFTERMATH_NS);
    if let Some(next) = within(source, std::slice::from_ref(&aftermath)).into_iter().next() {
        let times = next.times.iter().take(1).map(|(sample, _)| (sample.clone(), 0)).collect();
        periods.push(Period { duration_ns: 0, passes: 0, times, ..next });
    }
    let diagnosis = Diagnosis::of_periods(source, periods, rule_sets, reader);
    // The samples also have the holders that wait for work, which the diagnosis takes for idle.
    let busy_ns = scaled(rise.busy_ns, diagnosis.busy_ns, SampleQuery::new(&own).total_ns());
    let cause = match diagnosis.findings.first() {
        // Full CPUs are a symptom, and the evidence names what filled them.
        Some(lead) if lead.id == cpu_saturated::RULE.id => lead.evidence.clone(),
        Some(lead) => lead.verdict.clone(),
        None => diagnosis.saturated.then_some(diagnosis.summary)?,
    };
    let ongoing = profile.samples.periods.last().is_some_and(|last| last.end_unix_ns() <= end);
    let [before_ns, after_ns] = rise.calm_ends_ns;
    Some(Episode {
        start_unix_ns: start + before_ns,
        end_unix_ns: end - after_ns,
        duration_ns: rise.covered_ns,
        ongoing,
        busy_ns,
        peak_threads: (rise.peak_threads * 10.0).round() / 10.0,
        usual_threads: (rise.usual_threads * 100.0).round() / 100.0,
        wait,
        wait_ns: top.ns.min(busy_ns),
        cause,
        findings: diagnosis.findings,
    })
}

impl Diagnosis {
    /// Adds the episodes, and makes the summary that of the largest, since any verdict on the whole would be an average.
    pub fn with_episodes(self, (episodes, unexamined_rises): (Vec<Episode>, usize)) -> Self {
        let Some(largest) = episodes.iter().max_by_key(|episode| episode.busy_ns) else {
            return self;
        };
        let summary = format!(
            "The load was uneven, with {}{}. {} began at {} and lasted {}: {}",
            if unexamined_rises == 0 { "" } else { "at least " },
            counted(episodes.len() as u64, "episode", "episodes"),
            if episodes.len() == 1 { "It" } else { "The largest" },
            words::timestamp(words::moment(largest.start_unix_ns)),
            duration(largest.duration_ns),
            largest.cause
        );
        let summary = words::excerpt(&summary, MAX_LENGTH);
        Self { summary, episodes, unexamined_rises, ..self }
    }
}
