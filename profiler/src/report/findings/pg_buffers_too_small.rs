//! The server copies the same pages in from the kernel's cache again and again.

use super::{Found, Rule, facts::*};
use crate::{model::collector, report::words::*};

pub const RULE: Rule = Rule {
    id: "pg-buffers-too-small",
    title: "Much time goes on reading pages from outside shared_buffers",
    needs: &[collector::POSTGRES],
    settings: &[
        "postgres.shared_buffers",
        "postgres.random_page_cost",
        "postgres.enable_indexscan",
        "memory.total",
    ],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let readers =
        facts.roles(&[CLIENT, "parallel worker", "io worker", "startup", "background worker"]);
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
            facts.top_query("read", "reading")
        ),
        advice: match is_roomy(facts) {
            true => "shared_buffers is large already. After a restart this passes by itself; otherwise EXPLAIN the queries that read most, and look for scans of large tables.",
            false => "Raise shared_buffers toward a quarter of the memory, which needs a restart. If one query does most of the reading, EXPLAIN it first: a scan of a large table reads it whatever the setting.",
        }
        .to_owned(),
    })
}

/// Whether it has a sixth of the memory that the server may use.
fn is_roomy(facts: &Facts) -> bool {
    let bytes = |name| {
        let text = facts.setting(name)?;
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let power =
            "kMGT".find(unit.chars().next().unwrap_or('B')).map_or(0, |place| place as i32 + 1);
        Some(number.trim().parse::<f64>().ok()? * 1024_f64.powi(power))
    };
    let memory =
        ["memory.total", "cgroup.memory.max"].into_iter().filter_map(bytes).reduce(f64::min);
    bytes("postgres.shared_buffers")
        .zip(memory)
        .is_some_and(|(buffers, memory)| buffers >= memory / 6.0)
}
