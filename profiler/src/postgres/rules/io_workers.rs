//! Finds reads that queue because the PostgreSQL server has too few I/O workers.

use super::shared::{CLIENT, SERVER, has_role, is_read, roles};
use crate::{
    explain::{
        Facts, Found, Level, Need, Rule,
        facts::{active_ns, own_ns, reaches},
    },
    postgres::waits::waits,
    words::{duration, percent},
};

pub const RULE: Rule = Rule {
    id: "pg-io-workers",
    title: "The I/O workers cannot keep up",
    level: Level::Resource,
    is_fault: false,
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
    let reads = waits(&workers, &["IO:DataFileRead"]);
    // A PostgreSQL backend that finds the I/O workers' queue full does the read itself, so those
    // reads count too.
    let cost_ns = waited_ns + own_ns(&waits(&backends, &["IO:DataFileRead"])) + active_ns(&workers);
    (wall_ns != 0 && !reaches(idle_ns, 10, wall_ns) && reaches(waited_ns, 10, facts.busy_ns)).then(
        || Found {
            cost_ns,
            evidence: format!(
                "They were idle {} of the time and reading {}, while backends waited {} for them.",
                percent(idle_ns, wall_ns),
                percent(waits(&workers, &["IO:"]).time_ns(), wall_ns),
                duration(waited_ns)
            ),
            advice: match reads.blocked_ns > reads.on_cpu_ns() {
                true => "Raise io_workers, which needs only a reload. If more do not help, the disk is the limit.",
                false => "Their reads come from the kernel's cache, so the disk is not the limit. Read fewer pages, raise shared_buffers, which needs a restart, or raise io_workers, which needs only a reload.",
            }
            .to_owned(),
            ..Found::claiming(
                facts,
                &facts.time().only(|piece| is_read(piece) || has_role(piece, &["io worker"])),
            )
        },
    )
}
