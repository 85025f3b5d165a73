//! Finds autovacuum workers that do a large share of the work, or that restart without pause.

use super::shared::{SERVER, roles};
use crate::{
    explain::{
        Facts, Found, Rule,
        facts::{active_ns, reaches, syscalls},
    },
    postgres::waits::waits,
    words::{counted, duration},
};

pub const RULE: Rule = Rule {
    id: "pg-autovacuum",
    title: "Autovacuum takes a large share of the work",
    needs: &[SERVER],
    settings: &["postgres.autovacuum_"],
    explained_by: &[],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let workers = roles(facts, &["autovacuum worker"]);
    let (cost_ns, ended) =
        (active_ns(&workers), syscalls(&workers, &["exit_group"]).latency.count());
    let advice = match ended > 1 {
        true => {
            "Workers start again as soon as they end. Put autovacuum_naptime, the thresholds and the scale factors back toward their defaults, and lower them only for the tables that need it."
        }
        false => {
            "pg_stat_progress_vacuum shows the table. If it must be gentler, raise autovacuum_vacuum_cost_delay."
        }
    };
    (reaches(cost_ns, 3, facts.busy_ns) && reaches(cost_ns, 3, facts.profile.duration_ns)).then(
        || Found {
            cost_ns,
            evidence: format!(
                "Its workers had {} on a CPU and slept {} for their cost delay; {} ended.",
                duration(workers.ledger().cpu_ns()),
                duration(waits(&workers, &["Timeout:VacuumDelay"]).time_ns()),
                counted(ended, "worker", "workers")
            ),
            advice: format!(
                "{advice} Do not turn it off: tables would bloat, and transaction ids run out."
            ),
        },
    )
}
