//! Clients connect anew for very little work.

use super::{Found, Rule, facts::*};
use crate::{
    model::{Activity, Section, collector},
    report::words::*,
};

pub const RULE: Rule = Rule {
    id: "pg-connection-churn",
    title: "Connections are opened and closed all the time",
    needs: &[collector::POSTGRES],
    settings: &["postgres.max_connections", "postgres.huge_pages"],
    check,
};

/// A second.
const LEAST_RATE: u64 = 5;

fn check(facts: &Facts) -> Option<Found> {
    let (backends, postmaster) = (facts.roles(&[CLIENT, "starting"]), facts.roles(&["postmaster"]));
    let ended = syscalls(&backends, &["exit_group"]).latency.count();
    let faults = rows(&backends, |section, _| section == Section::Faults);
    // A floor: the filling of each new backend's caches looks like any user time.
    let own_ns = on_cpu_ns(&postmaster) + own_ns(&faults) + backends.time[Activity::KernelOther]
        - backends.time.probes_ns;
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
