//! Finds PostgreSQL clients that open a new connection for each small piece of work.

use super::shared::{CLIENT, SERVER, roles};
use crate::{
    explain::{
        Facts, Found, Rule,
        facts::{own_ns, reaches, syscalls},
    },
    model::{Activity, families},
    words::{count, duration},
};

pub const RULE: Rule = Rule {
    id: "pg-connection-churn",
    title: "Connections are opened and closed all the time",
    needs: &[SERVER],
    settings: &["postgres.max_connections", "postgres.huge_pages"],
    explained_by: &[],
    check,
};

/// The fewest PostgreSQL connections that must end each second for connection churn to be reported.
const LEAST_RATE: u64 = 5;

fn check(facts: &Facts) -> Option<Found> {
    let (backends, postmaster) =
        (roles(facts, &[CLIENT, "starting"]), roles(facts, &["postmaster"]));
    let ended = syscalls(&backends, &["exit_group"]).latency.count();
    let faults = backends.list(&families::FAULTS).total();
    // The cost of new connections is a lower bound. A new PostgreSQL backend also fills its caches,
    // which looks like any other user time.
    let ledger = backends.ledger();
    let own_ns = postmaster.ledger().cpu_ns() + own_ns(&faults) + ledger[Activity::KernelOther]
        - ledger.probes_ns;
    let cost_ns = facts.with_queueing(own_ns);
    let is_frequent = u128::from(ended) * 1_000_000_000
        >= u128::from(LEAST_RATE) * u128::from(facts.profile.duration_ns);
    (ended != 0 && is_frequent && reaches(cost_ns, 10, facts.busy_ns)).then(|| Found {
        cost_ns,
        evidence: format!(
            "{} connections end each second. Each takes {} page faults, and at least {} to start and end.",
            facts.rate(ended),
            count(faults.latency.count() / ended),
            duration(own_ns / ended)
        ),
        advice: "Keep connections open: use the driver's pool, or PgBouncer.".to_owned(),
    })
}
