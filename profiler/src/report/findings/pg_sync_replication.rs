//! Commits wait for a standby.

use super::{Found, Rule, facts::*};
use crate::{model::collector, report::words::*};

pub const RULE: Rule = Rule {
    id: "pg-sync-replication",
    title: "Commits wait for a synchronous standby",
    needs: &[collector::POSTGRES],
    settings: &["postgres.synchronous_commit"],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let waits = waits(&facts.all, &["IPC:SyncRep"]);
    // They hold their locks meanwhile.
    let cost_ns = own_ns(&waits) + facts.behind_commits_ns();
    reaches(own_ns(&waits), 20, facts.busy_ns).then(|| Found {
        cost_ns,
        evidence: format!(
            "{} waits a second for a standby's answer, of {} each; {} crossed an edge of the capture.",
            facts.rate(waits.latency.count()),
            duration(mean_ns(&waits)),
            count(waits.unfinished.count)
        ),
        advice: "Check in pg_stat_replication that the standbys in synchronous_standby_names are connected, and their \
                 lag. Lowering synchronous_commit would risk the latest commits in a failover."
            .to_owned(),
    })
}
