//! Autovacuum works much, or without pause.

use super::{Found, Rule, facts::*};
use crate::{model::collector, report::words::*};

pub const RULE: Rule = Rule {
    id: "pg-autovacuum",
    title: "Autovacuum takes a large share of the work",
    needs: &[collector::POSTGRES],
    settings: &["postgres.autovacuum_"],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let workers = facts.roles(&["autovacuum worker"]);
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
                duration(on_cpu_ns(&workers)),
                duration(waits(&workers, &["Timeout:VacuumDelay"]).time_ns()),
                counted(ended, "worker", "workers")
            ),
            advice: format!(
                "{advice} Do not turn it off: tables would bloat, and transaction ids run out."
            ),
        },
    )
}
