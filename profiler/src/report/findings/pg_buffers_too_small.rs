//! The server copies the same pages in from the kernel's cache again and again.

use super::{Found, Rule, facts::*};
use crate::{profile::collector, report::words::*};

pub const RULE: Rule = Rule {
    id: "pg-buffers-too-small",
    title: "Pages are read again and again from outside shared_buffers",
    needs: &[collector::POSTGRES],
    settings: &["postgres.shared_buffers", "postgres.random_page_cost", "postgres.enable_indexscan", "memory.total"],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let readers = facts.roles(&[CLIENT, "parallel worker", "io worker"]);
    let (reads, evictions) = (waits(&readers, &["IO:DataFileRead"]), waits(&readers, &["IO:DataFileWrite"]));
    let entry_ns = (reads.latency.count() + evictions.latency.count()).saturating_mul(facts.profile.context.prices.entry_ns);
    let copying_ns = (reads.on_cpu_ns() + evictions.on_cpu_ns()).saturating_add(entry_ns).min(facts.cpu_ns);
    let source = if reads.blocked_ns > reads.on_cpu_ns() { "most of their time waiting for the disk" } else { "mostly from the kernel's cache" };
    (reaches(copying_ns, 5, facts.cpu_ns) || reaches(reads.blocked_ns, 20, facts.busy_ns)).then(|| Found {
        cost_ns: facts.with_queueing(copying_ns) + reads.blocked_ns + evictions.blocked_ns,
        evidence: format!(
            "{} reads of data files a second at {} each, {source}. Backends wrote out {} to make room.{}",
            facts.rate(reads.latency.count()),
            duration(mean_ns(&reads)),
            counted(evictions.latency.count(), "page", "pages"),
            facts.top_query("read", "reading")
        ),
        advice: "Raise shared_buffers toward a quarter of the memory, which needs a restart. If one query does most of \
                 the reading, EXPLAIN it first: a scan of a large table reads it whatever the setting."
            .to_owned(),
    })
}
