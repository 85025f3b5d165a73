//! What PostgreSQL adds to a profile: a role (backend type) for each process, and statistics for
//! each wait event and query.

use super::events::{Access, Meaning};
use crate::model::{
    Family, LabelType, Role,
    family::{Accounting, Idleness, Metric, NO_REASON, OffCpu, Owner, Titles},
};

/// The name of the collector that reads PostgreSQL's process roles, wait events and query ids.
pub const COLLECTOR: &str = "postgres";

/// A PostgreSQL server's syscalls, by the wait event under which each was made, such as `IO:WalSync`.
pub const WAITS: Family = Family {
    name: "waits",
    list: "waits",
    collector: COLLECTOR,
    owner: Owner::Thread,
    label_name: "wait",
    label_type: LabelType::Name,
    fixed_labels: &[],
    accounting: Accounting::Reasons,
    idleness: wait_idleness,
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

/// A PostgreSQL server's time by query id. Each query's time is split by what it was doing, such as
/// reading or waiting for a lock, and has no latency histogram.
pub const QUERIES: Family = Family {
    name: "queries",
    list: "queries",
    label_name: "query",
    label_type: LabelType::Id,
    accounting: Accounting::Enriched,
    idleness: |_, _| Idleness::Never,
    titles: Titles::new("query", "queries"),
    metric: None,
    histogram_tag: None,
    ..WAITS
};

/// The roles of the PostgreSQL processes that exist to run queries. Such a process reports a wait event
/// whenever it waits for work.
pub const BACKENDS: [&str; 3] = ["client backend", "parallel worker", "standalone backend"];

fn wait_idleness(event: &str, role: Option<&str>) -> Idleness {
    let is_backend = role.is_some_and(|role| BACKENDS.contains(&role));
    match Meaning::of(event) {
        _ if event == NO_REASON && !is_backend => Idleness::Usually,
        meaning if meaning.is_idle(role) => Idleness::Usually,
        Meaning::Io(_, Access::Read | Access::Write) => Idleness::LikeItsSyscall,
        _ => Idleness::Never,
    }
}

/// The role of a PostgreSQL process, given its name as in `pg_stat_activity.backend_type`.
pub fn role(name: &str) -> Role {
    Role { name: name.to_owned(), source: COLLECTOR.into() }
}
