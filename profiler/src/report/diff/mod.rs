//! What got slower from one profile to another. `docs/recordings.md` gives the rules.

pub mod changes;
mod gate;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde::Serialize;

pub use self::{changes::Change, gate::Regression};
use super::{
    Report,
    cost::{self, Cost, Costs, Kind},
};
use crate::model::{Names, Profile, collector};

/// How far a machine's speed wanders between two runs, at least.
const WANDER: f64 = 0.15;
const MAX_UNSTEADINESS: f64 = 0.4;
/// How many standard errors a difference must exceed.
const SIGMAS: f64 = 3.0;
/// A difference under this share of all costs is noise, however sure.
const LEAST_SHARE: f64 = 0.005;
/// Syscalls that can do each other's work.
const FAMILIES: [&[&str]; 6] = [
    &["write", "sync"],
    &["read", "fadvise", "io_uring", "io_submit"],
    &["poll", "select"],
    &["send", "write", "splice"],
    &["stat", "seek"],
    &["futex", "sem", "yield"],
];

/// One side of a comparison. Times and counts are per second, or per unit of work.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Side {
    pub time_ns: f64,
    pub count: Option<f64>,
    pub mean_ns: Option<f64>,
    /// The standard errors of the time and of the mean, over those.
    #[serde(skip)]
    errors: [f64; 2],
    #[serde(skip)]
    operations: u64,
    #[serde(skip)]
    is_held: bool,
}

impl Side {
    fn new(cost: Cost, units: f64) -> Self {
        let (count, spread) = (cost.count as f64, cost.spread);
        let error = |variance: f64| if cost.count == 0 { 0.0 } else { (variance / count).sqrt() };
        Self {
            time_ns: cost.ns as f64 / units,
            count: (cost.count != 0).then_some(count / units),
            mean_ns: (cost.count != 0).then(|| cost.ns as f64 / count),
            errors: [error(spread * spread + 1.0), error(spread * spread)],
            operations: cost.count,
            is_held: cost.held_ns > cost.ns / 2,
        }
    }
}

#[derive(Serialize)]
pub struct Difference {
    pub process: String,
    pub role: Option<String>,
    pub kind: Kind,
    pub name: String,
    pub old: Side,
    pub new: Side,
    pub added_ns: f64,
    /// The parts of that which come from the number of operations, and from the cost of each.
    pub from_count_ns: Option<f64>,
    pub from_cost_ns: Option<f64>,
    /// Another syscall that lost what this one gained.
    pub moved_from: Option<Move>,
    pub noise: bool,
}

#[derive(Serialize)]
pub struct Move {
    pub name: String,
    pub time_ns: f64,
}

#[derive(Serialize)]
pub struct Summary {
    started_at: String,
    duration_ns: u64,
    covered_ns: u64,
    host: String,
    work: Option<f64>,
    /// Per unit: on a CPU in the kernel, and all that is not idle.
    pub system_ns: Option<f64>,
    pub busy_ns: f64,
    pub entry_price_ns: u64,
}

#[derive(Serialize)]
pub struct Comparison {
    /// "second" or "work".
    pub per: &'static str,
    pub old: Summary,
    pub new: Summary,
    /// The fraction by which a mean can wander between these two.
    pub noise_floor: f64,
    /// The most time added first.
    pub differences: Vec<Difference>,
    /// `None` if there was no limit.
    pub regressions: Option<Vec<Regression>>,
    /// The collectors that only one side had, and that are left out.
    pub not_compared: Vec<String>,
}

pub struct Diff<'a> {
    pub profiles: [&'a Profile; 2],
    /// The seconds or the work that the collectors of each have seen.
    pub units: [f64; 2],
    pub limit: Option<f64>,
    pub comparison: Comparison,
    pub changes: Vec<Change>,
}

/// The newer profile's report, and what the comparison adds.
#[derive(Serialize)]
pub struct Document<'a> {
    #[serde(flatten)]
    report: Report<'a>,
    changes: &'a [Change],
    diff: &'a Comparison,
}

/// What two estimates can differ by without meaning anything.
fn noise(values: [f64; 2], errors: [f64; 2], wander: f64) -> f64 {
    SIGMAS * (values[0] * errors[0]).hypot(values[1] * errors[1])
        + wander * values[0].min(values[1])
}

impl<'a> Diff<'a> {
    /// `limit` is the rise, as a fraction, beyond which there is a regression.
    pub fn new(
        old: &'a Profile,
        new: &'a Profile,
        work: Option<[f64; 2]>,
        limit: Option<f64>,
    ) -> Self {
        let profiles = [old, new];
        let units = [0, 1].map(|side| {
            let [covered_ns, span_ns] =
                [profiles[side].duration_ns, profiles[side].span_ns()].map(|ns| ns.max(1) as f64);
            // Windows have seen only their share of the work.
            work.map_or(covered_ns / 1e9, |work| work[side] * (covered_ns / span_ns))
        });
        let covers = |profile: &Profile, name: &str| {
            profile.context.has(name) && profile.covered_ns(name) >= profile.duration_ns
        };
        let has = |name: &str| covers(old, name) && covers(new, name);
        let costs = profiles.map(|profile| cost::all(profile, has));
        let summary = |side: usize| {
            let (profile, per_unit) = (profiles[side], |ns: u64| ns as f64 / units[side]);
            let exclusive = costs[side].iter().filter(|(key, _)| key.1 != Kind::Stall);
            Summary {
                started_at: super::timestamp(profile),
                duration_ns: profile.span_ns(),
                covered_ns: profile.duration_ns,
                host: profile.context.host.name.clone(),
                work: work.map(|work| work[side]),
                system_ns: has(collector::TIME).then(|| {
                    per_unit(profile.groups.iter().map(|(_, group)| group.time.system_ns()).sum())
                }),
                busy_ns: exclusive.map(|(_, cost)| per_unit(cost.ns)).sum(),
                entry_price_ns: profile.context.prices.entry_ns,
            }
        };
        // An unsteady calibration shows an unsteady machine.
        let unsteadiness = profiles.map(|profile| {
            let prices = profile.context.prices;
            (prices.entry_spread_ns as f64 / prices.entry_ns.max(1) as f64).min(MAX_UNSTEADINESS)
        });
        let wander = WANDER + unsteadiness[0].max(unsteadiness[1]).min(WANDER);
        let names: BTreeSet<_> =
            profiles.iter().flat_map(|profile| profile.context.collectors.keys()).collect();
        let is_on_one_side =
            |name: &&String| (old.context.has(name) || new.context.has(name)) && !has(name);
        let mut comparison = Comparison {
            per: if work.is_some() { "work" } else { "second" },
            old: summary(0),
            new: summary(1),
            noise_floor: wander,
            differences: Vec::new(),
            regressions: None,
            not_compared: names.into_iter().filter(is_on_one_side).cloned().collect(),
        };
        let least_ns = LEAST_SHARE * comparison.old.busy_ns.max(comparison.new.busy_ns);
        comparison.differences = differences(&costs, units, wander, least_ns);
        comparison.regressions = limit.map(|limit| {
            gate::regressions(&comparison, limit, WANDER + unsteadiness[0] + unsteadiness[1])
        });
        Self { profiles, units, limit, comparison, changes: changes::between(old, new) }
    }

    pub fn has_regression(&self) -> bool {
        self.comparison.regressions.as_ref().is_some_and(|regressions| !regressions.is_empty())
    }

    /// Why the gate, having found no regression, must not pass.
    pub fn doubt(&self) -> Option<&'static str> {
        let Comparison { differences, not_compared, new, old, .. } = &self.comparison;
        let known: BTreeSet<_> = differences
            .iter()
            .filter(|item| item.old.time_ns > 0.0)
            .map(|item| &item.process)
            .collect();
        let matched_ns: f64 = differences
            .iter()
            .filter(|item| known.contains(&item.process))
            .map(|item| item.new.time_ns)
            .sum();
        if not_compared
            .iter()
            .any(|name| [collector::SYSCALLS, collector::TIME].contains(&name.as_str()))
        {
            Some("only one recording has syscalls or the ledger throughout")
        } else if old.busy_ns == 0.0 || new.busy_ns == 0.0 {
            Some("a recording holds no work")
        } else {
            (matched_ns < new.busy_ns / 2.0).then_some(
                "most of the new recording's work is in processes that the old one lacks",
            )
        }
    }

    pub fn document(&self) -> Document<'_> {
        Document {
            report: Report::new(self.profiles[1]),
            changes: &self.changes,
            diff: &self.comparison,
        }
    }
}

fn differences(costs: &[Costs; 2], units: [f64; 2], wander: f64, least_ns: f64) -> Vec<Difference> {
    let difference = |key @ (names, kind, name): &(Names, Kind, String)| {
        let [old, new] = [0, 1]
            .map(|side| Side::new(costs[side].get(key).copied().unwrap_or_default(), units[side]));
        let added_ns = new.time_ns - old.time_ns;
        let from_count_ns = old
            .mean_ns
            .or(new.mean_ns)
            .map(|mean_ns| (new.count.unwrap_or(0.0) - old.count.unwrap_or(0.0)) * mean_ns);
        // A line that is not made of operations has no standard error, and gets twice the room.
        let wander = if from_count_ns.is_some() { wander } else { 2.0 * wander };
        let noise_ns = noise([old.time_ns, new.time_ns], [old.errors[0], new.errors[0]], wander);
        // A few operations prove nothing by their number, but a few long ones can be most of the time.
        let room =
            if old.operations.max(new.operations) < gate::LEAST_OPERATIONS { 40.0 } else { 4.0 };
        let noise_ns = noise_ns.min(room * least_ns + 2.0 * old.time_ns.min(new.time_ns));
        Difference {
            process: names.process.clone(),
            role: names.role_name().map(str::to_owned),
            kind: *kind,
            name: name.clone(),
            old,
            new,
            added_ns,
            from_count_ns,
            from_cost_ns: from_count_ns.map(|ns| added_ns - ns),
            moved_from: None,
            noise: added_ns.abs() <= noise_ns.max(least_ns),
        }
    };
    let keys: BTreeSet<_> = costs.iter().flat_map(Costs::keys).collect();
    let mut all: Vec<_> = keys.into_iter().map(difference).collect();
    all.retain(|difference| difference.old.time_ns + difference.new.time_ns > 0.0);
    all.chunk_by_mut(|a, b| (&a.process, &a.role) == (&b.process, &b.role)).for_each(find_moves);
    all.sort_by(|a, b| b.added_ns.total_cmp(&a.added_ns));
    all
}

/// Pairs each syscall that lost most of its time with the relative that gained most.
fn find_moves(process: &mut [Difference]) {
    let is_real = |difference: &Difference| difference.kind == Kind::Syscall && !difference.noise;
    let has_fallen = |difference: &&Difference| {
        is_real(difference) && difference.new.time_ns < difference.old.time_ns / 2.0
    };
    let mut falls: Vec<_> =
        process.iter().filter(has_fallen).map(|fall| (fall.name.clone(), -fall.added_ns)).collect();
    falls.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (name, lost_ns) in falls {
        let is_in = |family: &[&str], name: &str| family.iter().any(|part| name.contains(part));
        let is_related = |other: &str| {
            FAMILIES.iter().any(|family| is_in(family, &name) && is_in(family, other))
        };
        let rises = process.iter_mut().filter(|rise| {
            is_real(rise)
                && rise.added_ns > 0.0
                && rise.moved_from.is_none()
                && is_related(&rise.name)
        });
        if let Some(rise) = rises.max_by(|a, b| a.added_ns.total_cmp(&b.added_ns)) {
            rise.moved_from = Some(Move { time_ns: lost_ns.min(rise.added_ns), name });
        }
    }
}
