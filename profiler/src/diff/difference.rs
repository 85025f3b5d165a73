//! The change in each cost (non-idle time, such as in one syscall) between two profiles, and whether it
//! is noise.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    model::families,
    query::{
        cost::{Item, Items, Kind},
        idle::Cost,
    },
};

/// The number of standard errors that a difference between two profiles must exceed not to be noise.
const SIGMAS: f64 = 3.0;
/// The fewest operations whose mean is reliable enough to compare.
pub const LEAST_OPERATIONS: u64 = 10;
/// A [`Kind::Mean`] has changed only if the larger value is one and a half times the smaller, plus these nanoseconds.
const LEAST_MEAN_NS: f64 = 100_000.0;
/// Sets of syscalls that can do each other's work, given as words that their names contain.
const INTERCHANGEABLE: [&[&str]; 6] = [
    &["write", "sync"],
    &["read", "fadvise", "io_uring", "io_submit"],
    &["poll", "select"],
    &["send", "write", "splice"],
    &["stat", "seek"],
    &["futex", "sem", "yield"],
];

/// The non-idle time of one item, such as a syscall, in one of the two compared profiles. The time and
/// the count are per second, or per unit of work.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Side {
    pub time_ns: f64,
    pub count: Option<f64>,
    pub mean_ns: Option<f64>,
    /// The standard error of the time, as a fraction of the time.
    #[serde(skip)]
    time_error: f64,
    /// The standard error of the mean latency, as a fraction of that mean.
    #[serde(skip)]
    pub(super) mean_error: f64,
    /// The number of operations in the whole profile.
    #[serde(skip)]
    pub(super) operations: u64,
    /// Whether most of the time is uninterruptible sleep, as in a wait for a disk.
    #[serde(skip)]
    pub(super) is_uninterruptible: bool,
}

impl Side {
    fn new(cost: Cost, units: f64) -> Self {
        let (count, spread) = (cost.count as f64, cost.spread);
        let error = |variance: f64| if cost.count == 0 { 0.0 } else { (variance / count).sqrt() };
        Self {
            time_ns: cost.ns as f64 / units,
            count: (cost.count != 0).then_some(count / units),
            mean_ns: (cost.count != 0).then(|| cost.ns as f64 / count),
            time_error: error(spread * spread + 1.0),
            mean_error: error(spread * spread),
            operations: cost.count,
            is_uninterruptible: cost.uninterruptible_ns > cost.ns / 2,
        }
    }
}

/// How the non-idle time of one item, such as a syscall, differs between the old profile and the new one.
#[derive(Serialize)]
pub struct Difference {
    pub process: String,
    pub role: Option<String>,
    pub kind: Kind,
    pub name: String,
    pub old: Side,
    pub new: Side,
    pub added_ns: f64,
    /// The part of the added time that comes from a change in the number of operations.
    pub from_count_ns: Option<f64>,
    /// The part of the added time that comes from a change in the cost of each operation.
    pub from_cost_ns: Option<f64>,
    /// Another syscall that lost the time which this one gained.
    pub moved_from: Option<Move>,
    /// Whether the difference is small enough to be due to chance.
    pub noise: bool,
}

#[derive(Serialize)]
pub struct Move {
    pub name: String,
    pub time_ns: f64,
}

impl Difference {
    /// The role (such as "checkpointer") of the processes that spent this time, or else their name.
    pub fn owner(&self) -> &str {
        self.role.as_ref().unwrap_or(&self.process)
    }
}

/// How much two estimates can differ by chance, given their relative standard errors and the fraction by
/// which the machine's speed can drift.
pub fn noise(values: [f64; 2], errors: [f64; 2], drift: f64) -> f64 {
    SIGMAS * (values[0] * errors[0]).hypot(values[1] * errors[1]) + drift * values[0].min(values[1])
}

/// Compares each item of non-idle time in two profiles, and returns the differences with the most added
/// time first. Each profile's times are divided by its `units` (seconds or units of work). A difference
/// under `least_ns` is always noise.
pub fn between(costs: [&Items; 2], units: [f64; 2], drift: f64, least_ns: f64) -> Vec<Difference> {
    let difference = |item: &Item| {
        let mut sides = costs.map(|items| items.get(item).copied().unwrap_or_default());
        // Futexes that were locks in the old profile are still locks when their waits have grown long.
        if sides[0].asleep_ns > sides[0].doubtful_ns {
            sides.iter_mut().for_each(|cost| cost.ns += cost.doubtful_ns);
        }
        let [mut old, mut new] = [0, 1].map(|side| Side::new(sides[side], units[side]));
        if item.kind == Kind::Mean {
            [old, new] =
                [old, new].map(|side| Side { time_ns: side.mean_ns.unwrap_or(0.0), ..side });
        }
        let added_ns = new.time_ns - old.time_ns;
        let from_count_ns = old
            .mean_ns
            .or(new.mean_ns)
            .filter(|_| item.kind != Kind::Mean)
            .map(|mean_ns| (new.count.unwrap_or(0.0) - old.count.unwrap_or(0.0)) * mean_ns);
        // A category of time with no operations, such as user time, has no standard error, so it is
        // allowed twice the drift in machine speed.
        let drift = if from_count_ns.is_some() { drift } else { 2.0 * drift };
        let noise_ns = noise([old.time_ns, new.time_ns], [old.time_error, new.time_error], drift);
        // A few very long operations have a huge standard error, yet they can be most of the time. So
        // an item whose time triples and also adds a large share of all non-idle time is never noise.
        let is_rare = old.operations.max(new.operations) < LEAST_OPERATIONS;
        let large_ns = if is_rare { 40.0 } else { 4.0 } * least_ns;
        let noise_ns = noise_ns.min(large_ns + 2.0 * old.time_ns.min(new.time_ns));
        Difference {
            process: item.names.process.clone(),
            role: item.names.role_name().map(str::to_owned),
            kind: item.kind,
            name: item.title.clone(),
            old,
            new,
            added_ns,
            from_count_ns,
            from_cost_ns: from_count_ns.map(|ns| added_ns - ns),
            moved_from: None,
            noise: match item.kind {
                Kind::Events => {
                    let counts = [old, new].map(|side| side.count.unwrap_or(0.0));
                    (counts[1] - counts[0]).abs()
                        <= noise(counts, [old.time_error, new.time_error], drift)
                }
                Kind::Mean => {
                    old.operations.min(new.operations) < LEAST_OPERATIONS
                        || added_ns.abs() <= old.time_ns.min(new.time_ns) / 2.0 + LEAST_MEAN_NS
                }
                Kind::Operations(..) | Kind::Line(_) => added_ns.abs() <= noise_ns.max(least_ns),
            },
        }
    };
    let items: BTreeSet<_> = costs.into_iter().flat_map(Items::keys).collect();
    let mut all: Vec<_> = items.into_iter().map(difference).collect();
    all.retain(|Difference { old, new, kind, .. }| {
        old.time_ns + new.time_ns > 0.0
            || (*kind == Kind::Events && old.operations + new.operations > 0)
    });
    all.chunk_by_mut(|a, b| (&a.process, &a.role) == (&b.process, &b.role)).for_each(find_moves);
    all.sort_by(|a, b| b.added_ns.total_cmp(&a.added_ns));
    all
}

/// Within one process, pairs each syscall that lost most of its time with the interchangeable syscall
/// that gained the most.
fn find_moves(process: &mut [Difference]) {
    let is_real = |difference: &Difference| {
        difference.kind == Kind::of(&families::SYSCALLS) && !difference.noise
    };
    let has_fallen = |difference: &&Difference| {
        is_real(difference) && difference.new.time_ns < difference.old.time_ns / 2.0
    };
    let mut falls: Vec<_> =
        process.iter().filter(has_fallen).map(|fall| (fall.name.clone(), -fall.added_ns)).collect();
    falls.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (name, lost_ns) in falls {
        let is_in = |words: &[&str], name: &str| words.iter().any(|word| name.contains(word));
        let is_related = |other: &str| {
            INTERCHANGEABLE.iter().any(|words| is_in(words, &name) && is_in(words, other))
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
