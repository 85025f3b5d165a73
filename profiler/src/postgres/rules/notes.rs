//! The diagnosis's advisory remarks on a PostgreSQL server: worth reading, but not reported as problems.

use super::{shared::flush_queue_ns, wal_sync};
use crate::{
    explain::{
        Facts,
        facts::{mean_ns, own_ns, reaches},
        notes::{self, RiskySetting},
        rules::slow_sync,
    },
    model::Value,
    postgres::{
        events::Meaning,
        waits::{self, waits},
    },
    words::{duration, percent},
};

const RISKY_SETTINGS: &[RiskySetting] = &[
    RiskySetting {
        name: "postgres.fsync",
        is_risky: is_off,
        finding: None,
        risk: "a crash can corrupt the data",
    },
    RiskySetting {
        name: "postgres.autovacuum",
        is_risky: is_off,
        finding: None,
        risk: "tables will bloat",
    },
];

fn is_off(value: &Value) -> bool {
    *value == Value::Switch(false)
}

/// Returns the diagnosis's advisory remarks about the PostgreSQL server. `found` lists the problems
/// already reported, which are not repeated.
pub fn all(facts: &Facts, found: &[&str]) -> Vec<String> {
    let mut notes = notes::on_settings(RISKY_SETTINGS, facts, found);
    let has_slow_commits =
        [slow_sync::RULE.id, wal_sync::RULE.id].iter().any(|id| found.contains(id));
    notes.extend(on_ordinary_commits(facts).filter(|_| !has_slow_commits));
    notes.extend(on_unjudged_waits(facts));
    notes
}

/// Returns a remark for the user if PostgreSQL's commits take much of the time although each WAL
/// flush is as fast as expected.
fn on_ordinary_commits(facts: &Facts) -> Option<String> {
    let syncs = waits(&facts.threads, &["IO:WalSync"]);
    let committing_ns = own_ns(&syncs) + flush_queue_ns(facts);
    reaches(committing_ns, 20, facts.busy_ns).then(|| {
        format!(
            "Commits wait for WAL for {} of the time that is not idle, at an ordinary {} a flush. Only fewer, larger commits would lessen that.",
            percent(committing_ns, facts.busy_ns),
            duration(mean_ns(&syncs))
        )
    })
}

/// Returns a remark for the user if PostgreSQL spends much time waiting for other processes, its clients or
/// other servers, in a wait event that no diagnosis rule covers.
fn on_unjudged_waits(facts: &Facts) -> Option<String> {
    let events = waits::ranked_waits(&facts.threads);
    let unjudged = events.iter().filter(|wait| {
        matches!(wait.meaning, Meaning::Peer | Meaning::Extension)
            && !wait.is_idle()
            && wait.name != "IPC:SyncRep"
    });
    let longest = unjudged.min_by_key(|wait| std::cmp::Reverse(wait.total_ns()))?;
    reaches(longest.total_ns(), 20, facts.busy_ns.max(facts.profile.duration_ns)).then(|| {
        format!(
            "{} of the time that is not idle is {} in {}, which no rule judges.",
            percent(longest.total_ns(), facts.busy_ns.max(longest.total_ns())),
            longest.name,
            longest.role
        )
    })
}
