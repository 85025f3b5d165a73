//! The rule of `--max-regression`.

use serde::Serialize;

use super::{Comparison, Difference, Kind, noise};

/// An operation counts if it holds this share of the costs other than user time, and a fifth of that
/// of all costs.
const REAL_SHARE: f64 = 0.05;
/// Fewer give no mean to go by.
const LEAST_OPERATIONS: u64 = 10;

#[derive(Serialize)]
pub struct Regression {
    /// "entry_price", "mean_latency" or "system_time".
    pub measure: &'static str,
    pub subject: String,
    pub old_ns: f64,
    pub new_ns: f64,
}

pub fn regressions(comparison: &Comparison, limit: f64, wander: f64) -> Vec<Regression> {
    let Comparison { old, new, differences, .. } = comparison;
    let judge = |measure, subject: String, values @ [old_ns, new_ns]: [f64; 2], errors| {
        let is_worse =
            old_ns > 0.0 && new_ns - old_ns > noise(values, errors, wander).max(limit * old_ns);
        is_worse.then_some(Regression { measure, subject, old_ns, new_ns })
    };
    let prices = [old, new].map(|side| side.entry_price_ns as f64);
    let entry = judge("entry_price", "the price of kernel entry".to_owned(), prices, [0.0; 2]);
    let system = old.system_ns.zip(new.system_ns).filter(|_| comparison.per == "work");
    let system = system.and_then(|times| {
        judge("system_time", "system time per unit of work".to_owned(), times.into(), [0.0; 2])
    });

    let user_ns: f64 = differences
        .iter()
        .filter(|line| line.kind == Kind::User)
        .map(|line| line.new.time_ns)
        .sum();
    let least_ns = REAL_SHARE * (new.busy_ns - user_ns).max(new.busy_ns / 5.0);
    let latency = |difference: &Difference| {
        let Difference { old, new, kind, .. } = difference;
        let counts = *kind != Kind::Entry
            && new.time_ns >= least_ns
            && old.operations.min(new.operations) >= LEAST_OPERATIONS;
        let subject = format!(
            "the mean of {} in {}",
            difference.name,
            difference.role.as_ref().unwrap_or(&difference.process)
        );
        judge("mean_latency", subject, [old.mean_ns?, new.mean_ns?], [old.errors[1], new.errors[1]])
            .filter(|_| counts)
    };
    entry.into_iter().chain(system).chain(differences.iter().filter_map(latency)).collect()
}
