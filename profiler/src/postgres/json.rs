//! The fields that a PostgreSQL process has in the JSON report: `waits`, `io`, `queries` and
//! `without_query_id`.

use serde_json::{Map, Value, json};

use super::{families::COLLECTOR, queries, waits};
use crate::{model::collector, query::Process};

/// The extra JSON fields of one process. There are none unless it is a PostgreSQL process whose
/// wait events were traced.
pub fn fields(process: &Process) -> Map<String, Value> {
    let (threads, mut fields) = (&process.query, Map::new());
    let has = |name| threads.context().has(name);
    let has_waits =
        has(collector::FUTEX) || (has(collector::SCHEDULER) && has(collector::SYSCALLS));
    if !has_waits || !process.group.names.has_role_from(COLLECTOR) {
        return fields;
    }
    let events = waits::ranked_waits(threads).into_iter().map(|wait| {
        let mut event = json!({
            "name": wait.name,
            "idle": wait.is_idle(),
            "total_ns": wait.total_ns(),
            "blocked_ns": wait.row.blocked_ns,
            "unfinished_ns": wait.row.unfinished.time_ns,
            "count": wait.row.latency.count(),
            "p50_ns": wait.row.latency.percentile(500),
            "p99_ns": wait.row.latency.percentile(990),
        });
        if let Value::Object(event) = &mut event
            && let Value::Object(interval) = json!(threads.profile.p99_interval(&wait.row))
        {
            event.extend(interval);
        }
        event
    });
    fields.insert("waits".to_owned(), events.collect());
    fields.insert("io".to_owned(), json!(waits::io(threads)));
    if has(collector::TIME) {
        // A query id is signed, as in `pg_stat_statements`. It is written as text, because some
        // readers of JSON cannot hold a 64-bit integer.
        let mut with_id = Vec::new();
        for (id, times) in queries::ranked(threads) {
            let (total_ns, parts) = (times.total_ns(), times.shown());
            if id == queries::NO_ID {
                fields.insert(
                    "without_query_id".to_owned(),
                    json!({"total_ns": total_ns, "parts": parts}),
                );
            } else {
                with_id.push(json!({"id": id, "total_ns": total_ns, "parts": parts}));
            }
        }
        fields.insert("queries".to_owned(), with_id.into());
    }
    fields
}
