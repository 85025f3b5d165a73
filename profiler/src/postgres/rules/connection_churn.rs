//! Finds PostgreSQL clients that open a new connection for each small piece of work.

use super::shared::{CLIENT, SERVER, has_role, roles};
use crate::{
    explain::{
        Facts, Found, Level, Rule,
        facts::{own_ns, reaches, syscalls},
    },
    model::{Activity, families},
    postgres::phases::{AUTHENTICATING, CATALOGS, CONNECTING},
    words::{count, duration},
};

pub const RULE: Rule = Rule {
    id: "pg-connection-churn",
    title: "Connections are opened and closed all the time",
    level: Level::Work,
    is_fault: false,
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
    // Without stacks, this is a lower bound: a new backend also fills its caches, which looks like any other user time.
    let ledger = backends.ledger();
    let own_ns = postmaster.ledger().cpu_ns() + own_ns(&faults) + ledger[Activity::KernelOther]
        - ledger.probes_ns;
    let cost_ns = facts.with_queueing(own_ns);
    let time = facts.time().only(|piece| {
        let is_start = piece.is_fault()
            || [&CONNECTING, &AUTHENTICATING, &CATALOGS]
                .iter()
                .any(|phase| piece.is_in_phase(phase));
        let is_end = piece.is_in_call(&["exit_group"]) || piece.line == Activity::KernelOther;
        has_role(piece, &["postmaster", "starting"])
            || (has_role(piece, &[CLIENT]) && (is_start || is_end))
    });
    let cost_ns = cost_ns.max(facts.cost_of(&time));
    (facts.is_frequent(ended, LEAST_RATE) && reaches(cost_ns, 10, facts.busy_ns)).then(|| Found {
        cost_ns,
        verdict: format!(
            "Clients open and close {} connections a second{}.",
            facts.rate(ended),
            facts
                .phases(&time)
                .map(|it| format!(", so that the server is {it}"))
                .unwrap_or_default()
        ),
        evidence: format!(
            "{} connections end each second. Each takes {} page faults, and at least {} to start and end.",
            facts.rate(ended),
            count(faults.latency.count() / ended),
            duration(own_ns / ended)
        ),
        advice: "Keep connections open: use the driver's pool, or PgBouncer.".to_owned(),
        ..Found::claiming(facts, &time)
    })
}
