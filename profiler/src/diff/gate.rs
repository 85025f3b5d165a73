//! Decides which differences fail `diff --max-regression`.

use serde::Serialize;

use super::difference::{Difference, LEAST_OPERATIONS, noise};
use crate::{model::Activity, query::cost::Kind};

/// An operation is checked for regression only if it takes this fraction of the non-idle time outside
/// user mode, and a fifth of this fraction of all non-idle time.
const LEAST_SHARE: f64 = 0.05;
/// An operation is checked for regression only if its time is this fraction of the capture's length. On an
/// idle server, waking up now and then is most of the non-idle time, and its cost depends on cold caches.
const LEAST_SHARE_OF_CAPTURE: f64 = 0.001;
/// A server's wait whose mean is no longer than before is a regression if its time grew by this factor. A
/// smaller rise can come from the load alone.
const WAIT_GROWTH: f64 = 10.0;
/// An operation that adds this much time in total has not slowed down by chance. Its standard error is
/// then ignored, because a few long stalls raise the error as fast as they raise the mean.
const BEYOND_CHANCE_NS: f64 = 500e6;

/// One measure, such as a syscall's mean latency, that rose by more than `--max-regression` allows.
#[derive(Serialize)]
pub struct Regression {
    /// What rose: "entry_price", "mean_latency", "new_wait", "wait_time" or "system_time".
    pub measure: &'static str,
    pub subject: String,
    pub old_ns: f64,
    pub new_ns: f64,
}

/// The fractions by which a measure may rise without being a regression.
pub struct Gate {
    /// The largest rise that the user allows with `--max-regression`.
    pub limit: f64,
    /// How far the machine's speed can drift between the two captures.
    pub drift: f64,
    /// How far the two captures' measurements of the cost of kernel entry can differ by chance.
    pub entry_drift: f64,
    /// The new capture's length.
    pub duration_ns: u64,
    /// The seconds or units of work by which the new capture's times were divided.
    pub units: f64,
}

impl Gate {
    /// Looks for regressions in the cost of kernel entry, the system time per unit of work if it is known, and
    /// the mean latency of each significant operation. `busy_ns` is the new profile's non-idle time.
    pub fn regressions(
        &self,
        entry_ns: [u64; 2],
        system_ns: Option<[f64; 2]>,
        differences: &[Difference],
        busy_ns: f64,
    ) -> Vec<Regression> {
        let entry = self.judge(
            "entry_price",
            "the price of kernel entry",
            entry_ns.map(|ns| ns as f64),
            [0.0; 2],
            self.entry_drift,
        );
        let system = system_ns.and_then(|times| {
            self.judge("system_time", "system time per unit of work", times, [0.0; 2], self.drift)
        });
        let user =
            differences.iter().filter(|difference| difference.kind == Kind::Line(Activity::User));
        let user_ns: f64 = user.map(|difference| difference.new.time_ns).sum();
        let least_ns = LEAST_SHARE * (busy_ns - user_ns).max(busy_ns / 5.0);
        let least_ns = least_ns.max(LEAST_SHARE_OF_CAPTURE * self.duration_ns as f64 / self.units);
        let is_significant = |difference: &&Difference| {
            difference.kind != Kind::Line(Activity::Entry) && difference.new.time_ns >= least_ns
        };
        let latencies = differences.iter().filter(is_significant).filter_map(|difference| {
            self.judge_latency(difference).or(self.judge_wait(difference))
        });
        entry.into_iter().chain(system).chain(latencies).collect()
    }

    fn judge(
        &self,
        measure: &'static str,
        subject: &str,
        values @ [old_ns, new_ns]: [f64; 2],
        errors: [f64; 2],
        drift: f64,
    ) -> Option<Regression> {
        let is_worse =
            old_ns > 0.0 && new_ns - old_ns > noise(values, errors, drift).max(self.limit * old_ns);
        is_worse.then(|| Regression { measure, subject: subject.to_owned(), old_ns, new_ns })
    }

    /// Judges the total time of a server's wait, which shows waits that have become far more frequent.
    fn judge_wait(&self, difference: &Difference) -> Option<Regression> {
        let Difference { old, new, kind, name, noise, .. } = difference;
        let has_grown = new.time_ns > old.time_ns * WAIT_GROWTH.max(1.0 + self.limit);
        let added_ns = difference.added_ns * self.units;
        (kind.is_reason() && has_grown && !noise && added_ns >= BEYOND_CHANCE_NS).then(|| {
            Regression {
                measure: "wait_time",
                subject: format!("the time of {name} in {}", difference.owner()),
                old_ns: old.time_ns,
                new_ns: new.time_ns,
            }
        })
    }

    fn judge_latency(&self, difference: &Difference) -> Option<Regression> {
        let Difference { old, new, kind, name, .. } = difference;
        let (subject, new_ns) = (format!("{name} in {}", difference.owner()), new.mean_ns?);
        let is_beyond_chance =
            (new_ns - old.mean_ns.unwrap_or(0.0)) * new.operations as f64 >= BEYOND_CHANCE_NS;
        let Some(old_ns) = old.mean_ns else {
            // An operation that only the new profile has is a regression only if it is a memory stall, a wait
            // for a disk or a server's wait, and its time did not simply move over from another syscall.
            let moved_ns = difference.moved_from.as_ref().map_or(0.0, |moved| moved.time_ns);
            let is_new_wait = (kind.is_nested() || kind.is_reason() || new.is_uninterruptible)
                && !difference.noise
                && new.time_ns > moved_ns * (1.0 + self.limit.max(self.drift))
                && (is_beyond_chance || new.operations >= LEAST_OPERATIONS);
            return is_new_wait.then_some(Regression {
                measure: "new_wait",
                subject,
                old_ns: 0.0,
                new_ns,
            });
        };
        let errors = match old.operations.min(new.operations) {
            _ if is_beyond_chance => [0.0; 2],
            LEAST_OPERATIONS.. => [old.mean_error, new.mean_error],
            _ => return None,
        };
        self.judge(
            "mean_latency",
            &format!("the mean of {subject}"),
            [old_ns, new_ns],
            errors,
            self.drift,
        )
    }
}
