//! The rule of `--max-regression`.

use serde::Serialize;

use super::{Comparison, Difference, Kind, noise};

/// An operation counts if it holds this share of the costs other than user time, and a fifth of that
/// of all costs.
const REAL_SHARE: f64 = 0.05;
/// Fewer give no mean to go by.
pub const LEAST_OPERATIONS: u64 = 10;
/// A few stalls widen the standard error as fast as they raise the mean. This much added time is no hiccup.
const BEYOND_CHANCE_NS: f64 = 500e6;

#[derive(Serialize)]
pub struct Regression {
    /// "entry_price", "mean_latency", "new_wait" or "system_time".
    pub measure: &'static str,
    pub subject: String,
    pub old_ns: f64,
    pub new_ns: f64,
}

/// `entry_wander` is how far the two calibrations can differ by chance.
pub fn regressions(comparison: &Comparison, limit: f64, entry_wander: f64) -> Vec<Regression> {
    let Comparison { old, new, differences, noise_floor, .. } = comparison;
    let judge = |measure, subject: &str, values @ [old_ns, new_ns]: [f64; 2], errors, wander| {
        let is_worse =
            old_ns > 0.0 && new_ns - old_ns > noise(values, errors, wander).max(limit * old_ns);
        is_worse.then(|| Regression { measure, subject: subject.to_owned(), old_ns, new_ns })
    };
    let prices = [old, new].map(|side| side.entry_price_ns as f64);
    let entry = judge("entry_price", "the price of kernel entry", prices, [0.0; 2], entry_wander);
    let system = old.system_ns.zip(new.system_ns).filter(|_| comparison.per == "work");
    let system = system.and_then(|times| {
        judge("system_time", "system time per unit of work", times.into(), [0.0; 2], *noise_floor)
    });

    let user_ns: f64 = differences
        .iter()
        .filter(|line| line.kind == Kind::User)
        .map(|line| line.new.time_ns)
        .sum();
    let least_ns = REAL_SHARE * (new.busy_ns - user_ns).max(new.busy_ns / 5.0);
    let latency = |difference: &Difference| {
        let Difference { old, new, kind, name, .. } = difference;
        let (place, new_ns) =
            (difference.role.as_ref().unwrap_or(&difference.process), new.mean_ns?);
        let is_long =
            (new_ns - old.mean_ns.unwrap_or(0.0)) * new.operations as f64 >= BEYOND_CHANCE_NS;
        let Some(old_ns) = old.mean_ns else {
            let moved_ns = difference.moved_from.as_ref().map_or(0.0, |moved| moved.time_ns);
            let is_worse = (*kind == Kind::Stall || new.is_held)
                && !difference.noise
                && new.time_ns > moved_ns * (1.0 + limit.max(*noise_floor));
            let counts = is_worse && (is_long || new.operations >= LEAST_OPERATIONS);
            return counts.then(|| Regression {
                measure: "new_wait",
                subject: format!("{name} in {place}"),
                old_ns: 0.0,
                new_ns,
            });
        };
        let errors = match old.operations.min(new.operations) {
            _ if is_long => [0.0; 2],
            LEAST_OPERATIONS.. => [old.errors[1], new.errors[1]],
            _ => return None,
        };
        judge(
            "mean_latency",
            &format!("the mean of {name} in {place}"),
            [old_ns, new_ns],
            errors,
            *noise_floor,
        )
    };
    let real =
        differences.iter().filter(|item| item.kind != Kind::Entry && item.new.time_ns >= least_ns);
    entry.into_iter().chain(system).chain(real.filter_map(latency)).collect()
}
