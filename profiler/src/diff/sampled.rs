//! Compares the thread samples of two profiles by wait, object, query and blocker.
//!
//! PIDs, transaction ids, ports and addresses differ from run to run, so items are matched without them.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use serde::Serialize;

use super::difference::noise;
use crate::{
    model::{
        Profile,
        samples::{ActorKind, Audience, Sample, Samples, Statement},
    },
    query::samples::{
        Dimension, SampleQuery,
        labels::{Labels, statement_id},
    },
};

/// A difference below this fraction of all time that is not idle is noise, however certain it is.
const LEAST_SHARE: f64 = 0.01;
/// An item that triples and adds this fraction of all time that is not idle did not do so by a burst of chance.
const LARGE_SHARE: f64 = 0.1;
/// The most items in each list. Those that changed least are left out.
const MAX_ITEMS: usize = 1000;

/// The `diff.sampled` object of the JSON output. Its times are per second or per unit of work.
#[derive(Serialize)]
pub struct Sampled {
    pub old_busy_ns: f64,
    pub new_busy_ns: f64,
    pub waits: Vec<Shift>,
    pub objects: Vec<Shift>,
    /// `None` if one profile has query ids where the other has fingerprints.
    pub queries: Option<Vec<Shift>>,
    pub blockers: Vec<Shift>,
}

/// How the sampled time of one item differs between the profiles.
#[derive(Serialize)]
pub struct Shift {
    pub name: String,
    pub old_ns: f64,
    pub new_ns: f64,
    pub added_ns: f64,
    /// Whether the difference is small enough to be due to chance.
    pub noise: bool,
}

/// One item's time in one profile, and the standard errors of that time.
#[derive(Clone, Copy, Default)]
struct Estimate {
    ns: f64,
    /// The error that comes from the number of samples alone.
    sampling_error_ns: f64,
    /// The error that the item's variation from period to period shows.
    variation_ns: f64,
}

struct Sides<'a> {
    queries: [SampleQuery<'a>; 2],
    units: [f64; 2],
    drift: f64,
}

impl Sampled {
    /// Compares per unit of `work` if that is given, and otherwise per second. Returns `None` unless both
    /// profiles have samples.
    pub fn between(profiles: [&Profile; 2], work: Option<[f64; 2]>, drift: f64) -> Option<Self> {
        let all = profiles.map(|profile| &profile.samples);
        if all.iter().any(|samples| samples.covered_ns() == 0) {
            return None;
        }
        let units = [0, 1].map(|side| {
            let covered_ns = all[side].covered_ns() as f64;
            let share = (covered_ns / profiles[side].span_ns().max(1) as f64).min(1.0);
            work.map_or(covered_ns / 1e9, |work| work[side] * share)
        });
        let sides = Sides { queries: all.map(SampleQuery::new), units, drift };
        let [old_busy_ns, new_busy_ns] = sides.busy_ns();
        // Relations are matched by name only if both profiles looked names up.
        let unnamed = Samples::default();
        let has_names = all.iter().all(|samples| !samples.relation_names.is_empty());
        let objects = sides.compare(|sample, samples| {
            let samples = if has_names { samples } else { &unnamed };
            Some(
                Labels { samples, audience: Audience::Stored }
                    .stable_object(sample.status.object.as_ref()?),
            )
        });
        Some(Self {
            old_busy_ns,
            new_busy_ns,
            waits: sides.compare(|sample, samples| {
                Some(
                    Labels { samples, audience: Audience::Stored }
                        .value(&Dimension::Wait.value(sample)),
                )
            }),
            objects,
            queries: sides.queries(),
            blockers: sides.compare(|sample, _| stable_blocker(sample)),
        })
    }

    /// Each list under its title.
    pub fn lists(&self) -> [(&'static str, &[Shift]); 4] {
        let queries = self.queries.as_deref().unwrap_or_default();
        [
            ("wait", &self.waits),
            ("object", &self.objects),
            ("query", queries),
            ("blocker", &self.blockers),
        ]
    }
}

impl Sides<'_> {
    fn busy_ns(&self) -> [f64; 2] {
        [0, 1].map(|side| self.queries[side].total_ns() as f64 / self.units[side])
    }

    fn queries(&self) -> Option<Vec<Shift>> {
        let statements = self.queries.each_ref().map(|query| {
            Vec::from_iter(
                query.summed().into_iter().filter_map(|(sample, _)| sample.status.statement),
            )
        });
        let has_ids =
            statements.each_ref().map(|all| all.iter().any(|it| matches!(it, Statement::Id(_))));
        if has_ids[0] != has_ids[1] && statements.iter().all(|all| !all.is_empty()) {
            return None;
        }
        let mut shifts = self.compare(|sample, _| sample.status.statement.map(statement_id));
        let text = |statement: &Statement| {
            let text =
                self.queries.iter().find_map(|it| it.samples.text(*statement, Audience::Stored));
            Some((statement_id(*statement), text?))
        };
        let texts: HashMap<_, _> = statements.iter().flatten().filter_map(text).collect();
        for shift in &mut shifts {
            texts.get(&shift.name).into_iter().for_each(|text| shift.name = (*text).to_owned());
        }
        Some(shifts)
    }

    /// Compares the time under each name, and returns the item with the most added time first.
    fn compare(&self, name: impl Fn(&Sample, &Samples) -> Option<String>) -> Vec<Shift> {
        let mut items = BTreeMap::<String, [Estimate; 2]>::new();
        for (side, query) in self.queries.iter().enumerate() {
            for (name, estimate) in estimates(query, self.units[side], &name) {
                items.entry(name).or_default()[side] = estimate;
            }
        }
        let busy_ns = self.busy_ns().into_iter().fold(0.0, f64::max);
        let shift = |(name, sides): (String, [Estimate; 2])| {
            let times @ [old_ns, new_ns] = sides.map(|side| side.ns);
            let bound = |error_ns: fn(&Estimate) -> f64| {
                noise(
                    times,
                    sides.map(|side| error_ns(&side) / side.ns.max(f64::MIN_POSITIVE)),
                    self.drift,
                )
            };
            // A lock queue that fills a part of the capture varies as much as it adds, and yet is no chance.
            let bursts_ns =
                bound(|it| it.variation_ns).min(LARGE_SHARE * busy_ns + 2.0 * old_ns.min(new_ns));
            let noise_ns =
                bound(|it| it.sampling_error_ns).max(bursts_ns).max(LEAST_SHARE * busy_ns);
            Shift {
                name,
                old_ns,
                new_ns,
                added_ns: new_ns - old_ns,
                noise: (new_ns - old_ns).abs() <= noise_ns,
            }
        };
        let mut shifts: Vec<_> = items.into_iter().map(shift).collect();
        shifts.sort_by(|a, b| b.added_ns.abs().total_cmp(&a.added_ns.abs()));
        shifts.truncate(MAX_ITEMS);
        shifts.sort_by(|a, b| b.added_ns.total_cmp(&a.added_ns));
        shifts
    }
}

/// The time under each name in one profile, divided by its `units`.
fn estimates(
    query: &SampleQuery,
    units: f64,
    name: impl Fn(&Sample, &Samples) -> Option<String>,
) -> Vec<(String, Estimate)> {
    let names: HashMap<_, _> = (query.summed().into_iter())
        .filter_map(|(sample, _)| Some((Arc::as_ptr(sample), name(sample, query.samples)?)))
        .collect();
    // Each sum holds an item's time, and the sum over the periods of its square divided by the period's length.
    let mut sums = HashMap::<&str, (f64, f64)>::default();
    for period in query.periods {
        let mut times = HashMap::<&str, f64>::default();
        for (sample, ns) in &period.times {
            names
                .get(&Arc::as_ptr(sample))
                .into_iter()
                .for_each(|name| *times.entry(name).or_default() += *ns as f64);
        }
        for (name, ns) in times {
            let sum = sums.entry(name).or_default();
            *sum = (sum.0 + ns, sum.1 + ns * ns / period.duration_ns.max(1) as f64);
        }
    }
    let (covered_ns, count) = (query.covered_ns() as f64, query.periods.len() as f64);
    let sample_ns = (1e9 / query.samples.frequency_hz())
        .min(covered_ns)
        .max(query.samples.resolution_ns as f64);
    let estimate = |(name, (ns, squares)): (&str, (f64, f64))| {
        let variance = (squares * covered_ns - ns * ns).max(0.0) / (count - 1.0).max(1.0);
        let [ns, sampling_error_ns, variation_ns] =
            [ns, (ns * sample_ns).sqrt(), variance.sqrt()].map(|it| it / units);
        (name.to_owned(), Estimate { ns, sampling_error_ns, variation_ns })
    };
    sums.into_iter().map(estimate).collect()
}

/// The root of a sample's first chain, by its role or name and its application, with the kind of thing it held.
fn stable_blocker(sample: &Sample) -> Option<String> {
    let (root, between) = sample.chains.first()?.links.split_last()?;
    let name = match root.actor.kind {
        ActorKind::PreparedTransaction => "prepared transaction",
        _ => root.actor.role.as_ref().unwrap_or(&root.actor.name),
    };
    let application = root.session.as_ref().and_then(|session| session.application.as_ref());
    let application =
        application.filter(|it| !it.is_empty()).map(|it| format!(" of {it}")).unwrap_or_default();
    let held = between.last().unwrap_or(&sample.status).object.as_ref();
    let held = held.map(|object| format!(" ({})", object.kind.title())).unwrap_or_default();
    Some(format!("{name}{application}{held}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        diff::Diff,
        query::samples::scenes::{Party, hot_row, lock_queue, profile},
    };

    fn changed(old: &Profile, new: &Profile) -> Vec<(String, f64)> {
        let sampled = Sampled::between([old, new], None, 0.15).unwrap();
        let shifts =
            sampled.lists().into_iter().flat_map(|(_, shifts)| shifts).filter(|it| !it.noise);
        shifts.map(|shift| (shift.name.clone(), shift.added_ns / 1e9)).collect()
    }

    #[test]
    fn other_pids_transaction_ids_and_lengths_make_no_difference() {
        let run = |pid, seconds: std::ops::Range<u64>| {
            profile(seconds.flat_map(|second| [lock_queue(&Party::idle(pid)), hot_row(second)]))
        };
        assert_eq!(changed(&run(100, 0..5), &run(500, 20..30)), []);
    }

    #[test]
    fn a_lock_queue_in_a_part_of_the_capture_is_no_noise_and_the_gate_says_why_it_cannot_judge() {
        let old = profile((0..10).map(hot_row));
        let new = profile((0..8).map(hot_row).chain(vec![lock_queue(&Party::idle(100)); 2]));
        let changed = changed(&old, &new);
        assert!(
            changed.contains(&("lock on relation 16400 in database 5".to_owned(), 1.8)),
            "{changed:?}"
        );
        let diff = Diff::new([&old, &new], [], None, Some(0.1));
        assert!(
            !diff.has_regression() && diff.why_inconclusive().unwrap().contains("only samples")
        );
    }
}
