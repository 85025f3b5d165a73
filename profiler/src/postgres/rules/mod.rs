//! PostgreSQL's part of the diagnosis: its own rules, one per file, and the facts that it supplies
//! to the diagnosis rules that apply to any application.

mod autovacuum;
mod buffers_too_small;
mod checkpoints;
mod connection_churn;
mod io_workers;
mod notes;
mod server;
mod shared;
mod sync_replication;
mod temp_files;
#[cfg(test)]
mod tests;
mod wal_sync;

use crate::explain::{
    Addition, RuleSet,
    rules::{compaction_stalls, fault_storm, slow_sync},
};

pub const RULE_SET: RuleSet = RuleSet {
    server: &server::Postgres,
    rules: &[
        autovacuum::RULE,
        buffers_too_small::RULE,
        checkpoints::RULE,
        connection_churn::RULE,
        io_workers::RULE,
        sync_replication::RULE,
        temp_files::RULE,
        wal_sync::RULE,
    ],
    additions: &[
        Addition {
            rule: compaction_stalls::RULE.id,
            settings: &["postgres.huge_pages"],
            advice: Some("For PostgreSQL, reserve huge pages with vm.nr_hugepages instead."),
        },
        Addition {
            rule: fault_storm::RULE.id,
            settings: &["postgres.huge_pages", "postgres.work_mem"],
            advice: None,
        },
        Addition {
            rule: slow_sync::RULE.id,
            settings: &[
                "postgres.wal_sync_method",
                "postgres.synchronous_commit",
                "postgres.commit_delay",
            ],
            advice: None,
        },
    ],
    notes: notes::all,
};
