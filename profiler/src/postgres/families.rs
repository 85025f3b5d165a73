//! What PostgreSQL adds to the model: a role for each process, and rows for wait events and queries.

use crate::model::{
    Family, LabelType, Role,
    family::{Accounting, Idleness, Metric, OffCpu, Owner, Titles},
};

/// The name of the collector that reads roles, wait events and query ids.
pub const COLLECTOR: &str = "postgres";

/// A server's syscalls, by the wait event under which each was made, such as `IO:WalSync`.
pub const WAITS: Family = Family {
    name: "waits",
    list: "waits",
    collector: COLLECTOR,
    owner: Owner::Thread,
    label_name: "wait",
    label_type: LabelType::Name,
    fixed_labels: &[],
    accounting: Accounting::Enriched,
    idleness: |_| Idleness::NEVER,
    off_cpu: OffCpu::AlwaysMeasured,
    details: &[],
    titles: Titles::new("wait", "waits"),
    columns: &[],
    metric: Some(Metric {
        name: "postgres_wait_duration_seconds",
        help: "Syscalls under a PostgreSQL wait event that began and ended in a window.",
    }),
    histogram_tag: Some(":wait"),
};

/// A server's time by query id. A row's parts say what the query was doing; rows have no histogram.
pub const QUERIES: Family = Family {
    name: "queries",
    list: "queries",
    label_name: "query",
    label_type: LabelType::Id,
    titles: Titles::new("query", "queries"),
    metric: None,
    histogram_tag: None,
    ..WAITS
};

/// The role of a server process, given its name as in `pg_stat_activity.backend_type`.
pub fn role(name: &str) -> Role {
    Role { name: name.to_owned(), source: COLLECTOR.into() }
}
