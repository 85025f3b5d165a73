//! What is worth knowing, and is no finding.

use super::{facts::*, pg_wal_sync};
use crate::{model::setting, report::words::*};

/// A setting, its value, the finding that it can lead to, and what to say while it does not.
const SUSPECTS: [(&str, &str, &str, &str); 5] = [
    ("thp.defrag", "always", "compaction-stalls", "it can stall threads once memory fragments"),
    (setting::GOVERNOR, "powersave", "cpu-frequency", "with some drivers it keeps the CPUs slow"),
    (
        "vm.zone_reclaim_mode",
        "1",
        "reclaim-stalls",
        "it drops cached pages rather than use another node's memory",
    ),
    ("postgres.fsync", "off", "", "a crash can corrupt the data"),
    ("postgres.autovacuum", "off", "", "tables will bloat"),
];

pub fn all(facts: &Facts, has: impl Fn(&str) -> bool) -> Vec<String> {
    let suspects = SUSPECTS.iter().filter(|(name, value, finding, _)| {
        facts.setting(name).as_deref() == Some(value) && !has(finding)
    });
    let mut notes: Vec<_> = suspects
        .map(|(name, value, _, risk)| {
            format!("{name} is {value}. That cost nothing measurable here, but {risk}.")
        })
        .collect();
    let syncs = waits(&facts.all, &["IO:WalSync"]);
    let committing_ns = own_ns(&syncs) + pg_wal_sync::queue_ns(facts);
    if reaches(committing_ns, 20, facts.busy_ns) && !has("slow-sync") && !has("pg-wal-sync") {
        notes.push(format!(
            "Commits wait for WAL for {} of the time that is not idle, at an ordinary {} a flush. Only fewer, larger commits would lessen that.",
            percent(committing_ns, facts.busy_ns),
            duration(mean_ns(&syncs))
        ));
    }
    let others = crate::report::postgres::waits(&facts.all.rows);
    let other =
        others.iter().find(|wait| wait.name.starts_with("IPC:") && wait.name != "IPC:SyncRep");
    if let Some(wait) = other
        .filter(|wait| reaches(wait.total_ns, 20, facts.busy_ns.max(facts.profile.duration_ns)))
    {
        notes.push(format!(
            "Processes wait {} for each other on {}, which no rule judges.",
            duration(wait.total_ns),
            wait.name
        ));
    }
    if facts.profile.duration_ns != 0 && !reaches(facts.busy_ns, 1, facts.profile.duration_ns) {
        notes
            .push("The targets were all but idle. Look again while the slowness lasts.".to_owned());
    }
    notes
}
