//! The trigger for a jump in the number of active threads, which are the target threads that are not idle.

use std::{collections::BTreeMap, mem};

use super::{
    Cause,
    baseline::{Baseline, JUMP_READINGS, Jump, MAX_BASELINE_READINGS, Threshold},
};
use crate::{
    model::samples::{Audience, Period, Sample, Status},
    query::samples::{
        Dimension, SampleQuery, Total,
        labels::{self, Labels},
    },
    watch::recent::Recent,
    words::rounded,
};

pub const ID: &str = "active_threads";
/// The least time that one reading covers, in nanoseconds. A shorter period is added to the next.
const READING_NS: u64 = 700_000_000;
/// How many times their usual number the active threads must reach.
const LEAST_FACTOR: f64 = 2.0;
/// The fewest added threads that fire the trigger, unless half the number of CPUs is more.
const LEAST_RISE: f64 = 4.0;
/// The most kinds of wait that are named.
const MAX_WAITS: usize = 3;
/// A kind of wait is named if it has gained at least this share of what the one with the greatest gain has.
const NAMED_SHARE: f64 = 0.25;

#[derive(Default)]
pub struct Surges {
    baseline: Baseline,
    /// The thread time that was not idle since the latest reading, and the time that has been sampled since then.
    active_ns: u64,
    covered_ns: u64,
    /// The latest jump that was the first in the span of the baseline.
    first: Option<First>,
}

/// A jump that is left out of the baseline once it is over. It would otherwise raise the 90th percentile, and hide a
/// smaller incident in the next minutes. Later jumps stay in, so that a periodic load soon stops firing the trigger.
struct First {
    /// How many readings there have been since the jump began.
    readings: usize,
    /// The number of threads below which the jump is over, until it is.
    ends_below: Option<f64>,
    /// How many readings in a row have been below that number. One dip does not end a jump.
    calm_readings: usize,
}

impl Surges {
    /// Takes the next period. A jump fires the trigger once, however long it lasts.
    pub fn observe(&mut self, period: &Period, cpus: usize, recent: &Recent) -> Option<Cause> {
        let all = SampleQuery::new(recent.samples());
        self.active_ns += all.in_period(period).map(|(_, ns)| ns).sum::<u64>();
        self.covered_ns += period.duration_ns;
        if self.covered_ns < READING_NS {
            return None;
        }
        let threads =
            mem::take(&mut self.active_ns) as f64 / mem::take(&mut self.covered_ns) as f64;
        let least = Threshold { factor: LEAST_FACTOR, rise: LEAST_RISE.max(cpus as f64 / 2.0) };
        self.forget_first_if_over(threads);
        let Jump { usual, now, .. } =
            self.baseline.add(threads, least).filter(|jump| !jump.is_repeat)?;
        self.first.get_or_insert(First {
            readings: JUMP_READINGS,
            ends_below: Some(usual.midpoint(now)),
            calm_readings: 0,
        });
        let symptom =
            format!("active threads rose from {} to {}", rounded(usual, 1), rounded(now, 1));
        let block =
            recent.blocks().first().map(|it| format!("; the blocker is {}", it.description));
        let culprit = added_waits(&all.during(0..period.end_unix_ns()));
        Some(Cause::new(ID, symptom, culprit.map(|waits| waits + &block.unwrap_or_default())))
    }

    fn forget_first_if_over(&mut self, threads: f64) {
        self.first.take_if(|first| first.readings > MAX_BASELINE_READINGS);
        let Some(first) = &mut self.first else { return };
        let is_calm = first.ends_below.is_some_and(|level| threads < level);
        first.calm_readings = if is_calm { first.calm_readings + 1 } else { 0 };
        if first.calm_readings == JUMP_READINGS {
            first.ends_below = None;
            self.baseline.forget_latest(first.readings);
        }
        first.readings += 1;
    }
}

/// Says which waits have more threads in the last periods of a selection than in those before them.
fn added_waits(all: &SampleQuery) -> Option<String> {
    let start = all.periods.get(all.periods.len().checked_sub(JUMP_READINGS)?)?.start_unix_ns;
    let (before, after) = (all.during(0..start), all.during(start..u64::MAX));
    let threads = |query: &SampleQuery, ns| ns as f64 / query.covered_ns().max(1) as f64;
    let usual = before.by(&[Dimension::Wait]);
    let gain = |total: Total<'_>| {
        let earlier = usual.iter().find(|it| it.values == total.values).map_or(0, |it| it.ns);
        let gain = threads(&after, total.ns) - threads(&before, earlier);
        (gain, format!("{} more in {}", rounded(gain, 1), describe(&total, &after)))
    };
    let mut gains: Vec<_> = after.by(&[Dimension::Wait]).into_iter().map(gain).collect();
    gains.sort_by(|a, b| b.0.total_cmp(&a.0));
    let least = NAMED_SHARE * gains.first()?.0;
    let named = gains.into_iter().take(MAX_WAITS).filter(|(gain, _)| *gain >= least);
    Some(Vec::from_iter(named.map(|(_, text)| text)).join(", "))
}

/// Names a wait, with the processes, the statement and the holders that most of its time has, if there are such.
fn describe(total: &Total, query: &SampleQuery) -> String {
    let names = Labels { samples: query.samples, audience: Audience::Stored };
    let mostly = |label: &dyn Fn(&Sample) -> Option<String>| {
        let mut sums = BTreeMap::<_, u64>::new();
        total.samples.iter().for_each(|(it, ns)| *sums.entry(label(it)).or_default() += ns);
        sums.into_iter().find(|&(_, ns)| ns > total.ns / 2)?.0
    };
    let kind =
        |status: &Status| status.actor.role.as_ref().unwrap_or(&status.actor.name).to_string();
    let details = [
        mostly(&|sample| Some(kind(&sample.status))),
        // The log never has the text of a statement.
        mostly(&|sample| sample.status.statement.map(labels::statement_id)),
        mostly(&|sample| Some(format!("behind {}", kind(sample.root()?)))),
    ];
    let wait = total.values.first().map(|wait| names.value(wait)).unwrap_or_default();
    match Vec::from_iter(details.into_iter().flatten()).join(", ") {
        details if details.is_empty() => wait,
        details => format!("{wait} (mostly {details})"),
    }
}
