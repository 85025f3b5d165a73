//! Finds reads that queue because the PostgreSQL server has too few I/O workers.

use super::shared::{CLIENT, SERVER, roles};
use crate::{
    explain::{
        Facts, Found, Need, Rule,
        facts::{active_ns, own_ns, reaches},
    },
    postgres::waits::waits,
    words::{duration, percent},
};

pub const RULE: Rule = Rule {
    id: "pg-io-workers",
    title: "The I/O workers cannot keep up",
    needs: &[
        SERVER,
        Need::Setting {
            name: "postgres.io_workers",
            reason: "no io_workers setting was read; PostgreSQL has it from version 18",
        },
    ],
    settings: &["postgres.io_", "postgres.effective_io_concurrency"],
    explained_by: &[],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let workers = roles(facts, &["io worker"]);
    let idle = waits(&workers, &["Activity:"]);
    let (wall_ns, idle_ns) =
        (workers.ledger().wall_ns(), idle.blocked_ns + idle.unfinished.time_ns);
    let backends = roles(facts, &[CLIENT, "parallel worker"]);
    let waited_ns = own_ns(&waits(&backends, &["IO:Aio"]));
    // A PostgreSQL backend that finds the I/O workers' queue full does the read itself, so those
    // reads count too.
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
