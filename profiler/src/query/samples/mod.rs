//! Reads a profile's thread samples: selects a span and some labels, then groups and ranks the time.
//!
//! `profiler waits`, `profiler top`, the JSON report and `diff` all read samples through a [`SampleQuery`].

mod activity;
pub mod blockers;
mod class;
mod dimension;
pub mod episodes;
mod evidence;
mod flame;
pub mod labels;
mod persistence;
pub mod root;
#[cfg(test)]
pub mod scenes;
#[cfg(test)]
mod tests;

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;

pub use self::{
    activity::{Activity, Level},
    class::Class,
    dimension::{Dimension, Value},
    evidence::Tenure,
    persistence::{Course, LASTING_NS, Persistence},
};
use crate::model::samples::{Actor, OldestSnapshot, Period, Sample, Samples, SessionStatus};

/// An oldest snapshot matters once it is this many transactions old.
const OLD_SNAPSHOT_TRANSACTIONS: u64 = 100_000;
/// A younger one matters too if its session's transaction has been open for this many nanoseconds.
const OLD_SNAPSHOT_NS: u64 = 60_000_000_000;

/// A selection of thread samples. It starts with all time that is not idle.
#[derive(Clone)]
pub struct SampleQuery<'a> {
    pub samples: &'a Samples,
    pub periods: &'a [Period],
    filters: Vec<(Dimension, Value)>,
    has_idle: bool,
}

/// The time of the samples that share the values of some dimensions.
pub struct Total<'a> {
    pub values: Vec<Value>,
    pub ns: u64,
    /// The samples in the group, each with its time, the largest first.
    pub samples: Vec<(&'a Arc<Sample>, u64)>,
}

/// How the time of one value of a dimension is spread over the selected periods.
pub struct Series {
    pub value: Value,
    pub total_ns: u64,
    /// The thread time in each selected period.
    pub ns: Vec<u64>,
}

impl<'a> SampleQuery<'a> {
    pub fn new(samples: &'a Samples) -> Self {
        Self { samples, periods: &samples.periods, filters: Vec::new(), has_idle: false }
    }

    /// Keeps the periods that overlap a span, in nanoseconds since the Unix epoch.
    pub fn during(&self, unix_ns: Range<u64>) -> Self {
        let first = self.periods.partition_point(|period| period.end_unix_ns() <= unix_ns.start);
        let later = &self.periods[first..];
        let count = later.partition_point(|period| period.start_unix_ns < unix_ns.end);
        Self { periods: &later[..count], ..self.clone() }
    }

    /// Keeps the samples that have this value in a dimension.
    pub fn with(mut self, dimension: Dimension, value: Value) -> Self {
        self.filters.push((dimension, value));
        self
    }

    /// Adds the time of idle threads to the selection.
    pub fn with_idle(self) -> Self {
        Self { has_idle: true, ..self }
    }

    fn selects(&self, sample: &Sample) -> bool {
        (self.has_idle || !sample.status.is_idle)
            && self.filters.iter().all(|(dimension, value)| dimension.matches(sample, value))
    }

    /// The selected samples of one period, with their times.
    pub fn in_period(&self, period: &'a Period) -> impl Iterator<Item = (&'a Arc<Sample>, u64)> {
        period
            .times
            .iter()
            .filter(|(sample, _)| self.selects(sample))
            .map(|(sample, ns)| (sample, *ns))
    }

    /// Each selected sample with its time in all periods, in the order of first appearance.
    pub fn summed(&self) -> Vec<(&'a Arc<Sample>, u64)> {
        let mut sums = indexmap::IndexMap::<_, _, foldhash::fast::RandomState>::default();
        // Equal samples share an allocation, so their address is a cheap key. Two that do not are
        // merely listed twice.
        for (sample, ns) in self.periods.iter().flat_map(|period| &period.times) {
            sums.entry(Arc::as_ptr(sample)).or_insert((sample, 0)).1 += ns;
        }
        sums.into_values().filter(|(sample, _)| self.selects(sample)).collect()
    }

    /// The thread time of the selection.
    pub fn total_ns(&self) -> u64 {
        self.periods.iter().flat_map(|period| self.in_period(period)).map(|(_, ns)| ns).sum()
    }

    /// The wall-clock time of the selected periods. Dividing a thread time by it gives a mean number of threads.
    pub fn covered_ns(&self) -> u64 {
        self.periods.iter().map(|period| period.duration_ns).sum()
    }

    /// Divides the selected time by the values of some dimensions, the largest total first.
    pub fn by(&self, dimensions: &[Dimension]) -> Vec<Total<'a>> {
        let mut groups: HashMap<Vec<Value>, Vec<_>> = HashMap::default();
        let summed = self.summed();
        // A process can change its name or its role, as a new backend does. It is listed under the latest.
        let process = |actor: &Actor| Some((actor.pid?, actor.started_ns));
        let latest: HashMap<_, _> =
            (summed.iter().filter(|_| dimensions.contains(&Dimension::Session)))
                .filter_map(|&(sample, _)| Some((process(&sample.status.actor)?, sample)))
                .collect();
        for (sample, ns) in summed {
            let value = |dimension: &Dimension| {
                let named =
                    process(&sample.status.actor).filter(|_| *dimension == Dimension::Session);
                dimension.value(named.and_then(|process| latest.get(&process)).unwrap_or(&sample))
            };
            let values = dimensions.iter().map(value).collect();
            groups.entry(values).or_default().push((sample, ns));
        }
        let total = |(values, mut samples): (_, Vec<(_, u64)>)| {
            samples.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
            Total { values, ns: samples.iter().map(|(_, ns)| ns).sum(), samples }
        };
        let mut totals: Vec<_> = groups.into_iter().map(total).collect();
        totals.sort_by(|a, b| b.ns.cmp(&a.ns).then_with(|| a.values.cmp(&b.values)));
        totals
    }

    /// Divides each period's time by a dimension, the largest series first. Past `limit` series, the rest are
    /// summed in one more, whose value is [`Value::Other`].
    pub fn series(&self, dimension: Dimension, limit: usize) -> Vec<Series> {
        let (mut series, mut places) = (Vec::<Series>::new(), HashMap::default());
        for (rank, mut total) in self.by(&[dimension]).into_iter().enumerate() {
            if rank <= limit {
                let value = total.values.pop().filter(|_| rank < limit).unwrap_or(Value::Other);
                series.push(Series { value, total_ns: 0, ns: vec![0; self.periods.len()] });
            }
            let place = rank.min(limit);
            series[place].total_ns += total.ns;
            places.extend(total.samples.iter().map(|(sample, _)| (Arc::as_ptr(sample), place)));
        }
        for (index, period) in self.periods.iter().enumerate() {
            for (sample, ns) in &period.times {
                if let Some(&place) = places.get(&Arc::as_ptr(sample)) {
                    series[place].ns[index] += ns;
                }
            }
        }
        series
    }

    /// The reasons why an object, a holder or a session is unknown, each with the time that it affects, the
    /// largest first.
    pub fn unknown(&self) -> Vec<(&'a str, u64)> {
        let mut reasons = std::collections::BTreeMap::<&str, u64>::new();
        for (sample, ns) in self.summed() {
            let roots = sample.chains.iter().filter_map(|chain| chain.links.last());
            if let Some(reason) =
                [&sample.status].into_iter().chain(roots).find_map(|it| it.unknown.as_ref())
            {
                *reasons.entry(reason).or_default() += ns;
            }
        }
        let mut reasons = Vec::from_iter(reasons);
        reasons.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
        reasons
    }

    /// The oldest snapshots at the end of the selection that are old enough to matter, each with the age of
    /// its holder's transaction in nanoseconds if that is known.
    pub fn old_snapshots(&self) -> Vec<(&'a OldestSnapshot, Option<u64>)> {
        let Some(period) = self.periods.last() else { return Vec::new() };
        let with_age = period.oldest_snapshots.iter().map(|snapshot| {
            let pid = snapshot.holder.pid;
            let session = period.sessions.iter().find(|it| pid.is_some() && it.actor.pid == pid);
            let start = session.and_then(|session| session.transaction_start_unix_ns);
            (snapshot, start.map(|start| period.end_unix_ns().saturating_sub(start)))
        });
        let matters = |(snapshot, age_ns): &(&OldestSnapshot, Option<u64>)| {
            snapshot.age_transactions >= OLD_SNAPSHOT_TRANSACTIONS
                || (snapshot.age_transactions != 0 && *age_ns >= Some(OLD_SNAPSHOT_NS))
        };
        with_age.filter(matters).collect()
    }

    /// The latest status of a process's session in the selected periods, and the moment of that status in
    /// nanoseconds since the Unix epoch.
    pub fn session(&self, pid: u32) -> Option<(&'a SessionStatus, u64)> {
        self.periods.iter().rev().find_map(|period| {
            let status = period.sessions.iter().find(|status| status.actor.pid == Some(pid))?;
            Some((&**status, period.end_unix_ns()))
        })
    }
}
