//! Finds a PostgreSQL server that keeps reading the same pages because they do not fit in `shared_buffers`.

use super::shared::{CLIENT, SERVER, roles, top_query};
use crate::{
    explain::{
        Facts, Found, Rule,
        facts::{mean_ns, reaches},
    },
    model::setting,
    postgres::{queries::Part, waits::waits},
    words::{counted, duration},
};

pub const RULE: Rule = Rule {
    id: "pg-buffers-too-small",
    title: "Much time goes on reading pages from outside shared_buffers",
    needs: &[SERVER],
    settings: &[
        "postgres.shared_buffers",
        "postgres.random_page_cost",
        "postgres.enable_indexscan",
        setting::MEMORY,
        setting::MEMORY_LIMIT_V1,
        "cgroup.memory.high",
        "cgroup.memory.max",
    ],
    explained_by: &[],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let readers =
        roles(facts, &[CLIENT, "parallel worker", "io worker", "startup", "background worker"]);
    let (reads, evictions) = (
        waits(&readers, &["IO:DataFileRead", "IO:AioIoUring"]),
        waits(&readers, &["IO:DataFileWrite"]),
    );
    let copying_ns = (facts.with_entry(&reads) + facts.with_entry(&evictions)).min(facts.cpu_ns);
    let source = if reads.blocked_ns > reads.on_cpu_ns() {
        "most of their time waiting for the disk"
    } else {
        "mostly from the kernel's cache"
    };
    (reaches(copying_ns, 5, facts.cpu_ns) || reaches(reads.blocked_ns, 20, facts.busy_ns)).then(|| Found {
        cost_ns: facts.with_queueing(copying_ns) + reads.blocked_ns + evictions.blocked_ns,
        evidence: format!(
            "{} reads of data files a second at {} each, {source}. Backends wrote out {} to make room.{}",
            facts.rate(reads.latency.count()),
            duration(mean_ns(&reads)),
            counted(evictions.latency.count(), "page", "pages"),
            top_query(facts, &[Part::Read], "reads")
        ),
        advice: match is_roomy(facts) {
            true => "shared_buffers is large already. After a restart this passes by itself; otherwise EXPLAIN the queries that read most, and look for scans of large tables.",
            false => "Raise shared_buffers toward a quarter of the memory, which needs a restart. If one query does most of the reading, EXPLAIN it first: a scan of a large table reads it whatever the setting.",
        }
        .to_owned(),
    })
}

/// Whether `shared_buffers` is at least a sixth of the memory that the server may use.
fn is_roomy(facts: &Facts) -> bool {
    (facts.setting("postgres.shared_buffers").and_then(|size| size.bytes()))
        .zip(facts.usable_memory_bytes())
        .is_some_and(|(buffers, memory)| buffers >= memory.div_ceil(6))
}
