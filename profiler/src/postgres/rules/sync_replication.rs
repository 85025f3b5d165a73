//! Finds PostgreSQL commits that wait for a synchronous standby to answer.

use super::{
    server::Postgres,
    shared::{SERVER, is_under},
};
use crate::{
    explain::{
        Facts, Found, Level, Rule, Server,
        facts::{mean_ns, own_ns, reaches},
    },
    postgres::waits::waits,
    words::{count, counted, duration},
};

pub const RULE: Rule = Rule {
    id: "pg-sync-replication",
    title: "Commits wait for a synchronous standby",
    level: Level::Work,
    is_fault: false,
    needs: &[SERVER],
    settings: &["postgres.synchronous_commit"],
    explained_by: &[],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let waits = waits(&facts.threads, &["IPC:SyncRep"]);
    // A PostgreSQL backend keeps its locks while it waits for the standby, so other backends' waits
    // for those locks count too.
    let cost_ns = own_ns(&waits) + Postgres.behind_commits_ns(&facts.threads);
    reaches(own_ns(&waits), 20, facts.busy_ns).then(|| Found {
        cost_ns,
        evidence: match waits.latency.count() {
            0 => format!(
                "{} for a standby, and none was answered in the capture.",
                counted(
                    waits.unfinished.count + waits.in_progress.count,
                    "commit waited",
                    "commits waited"
                )
            ),
            answered => format!(
                "{} waits a second for a standby's answer, of {} each; {} began before the capture or outlasted it.",
                facts.rate(answered),
                duration(mean_ns(&waits)),
                count(waits.unfinished.count)
            ),
        },
        advice: "Check in pg_stat_replication that the standbys in synchronous_standby_names are connected, and their \
                 lag, which includes the network's round trip. Lowering synchronous_commit would risk the latest commits in a failover.".to_owned(),
        ..Found::claiming(
            facts,
            &facts.time().only(|piece| {
                is_under(piece, &["IPC:SyncRep", "Lock:transactionid", "Lock:tuple"])
            }),
        )
    })
}
