//! Reads queue for too few I/O workers.

use super::{Found, Rule, facts::*};
use crate::{model::collector, report::words::*};

pub const RULE: Rule = Rule {
    id: "pg-io-workers",
    title: "The I/O workers cannot keep up",
    needs: &[collector::POSTGRES, "postgres.io_workers"],
    settings: &["postgres.io_", "postgres.effective_io_concurrency"],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let workers = facts.roles(&["io worker"]);
    let idle = waits(&workers, &["Activity:"]);
    let (wall_ns, idle_ns) = (workers.time.wall_ns(), idle.blocked_ns + idle.unfinished.time_ns);
    let backends = facts.roles(&[CLIENT, "parallel worker"]);
    let waited_ns = own_ns(&waits(&backends, &["IO:Aio"]));
    // A backend that finds the queue full reads for itself.
    let cost_ns = waited_ns + own_ns(&waits(&backends, &["IO:DataFileRead"])) + active_ns(&workers);
    (wall_ns != 0 && !reaches(idle_ns, 10, wall_ns) && reaches(waited_ns, 10, facts.busy_ns)).then(|| Found {
        cost_ns,
        evidence: format!(
            "They were idle {} of the time and reading {}, while backends waited {} for them.",
            percent(idle_ns, wall_ns),
            percent(waits(&workers, &["IO:"]).time_ns(), wall_ns),
            duration(waited_ns)
        ),
        advice: "Raise io_workers, which needs only a reload. If more do not help, the disk is the limit.".to_owned(),
    })
}
