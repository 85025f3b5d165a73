//! Finds threads that sleep while other threads hold the locks that they need.

use crate::{
    explain::{Facts, Found, Need, Rule, facts::reaches},
    model::collector,
    words::duration,
};

pub const RULE: Rule = Rule {
    id: "lock-contention",
    title: "Threads wait for each other's locks",
    needs: &[Need::collector(collector::FUTEX)],
    settings: &[],
    explained_by: &[],
    check,
};

const FUTEX_ADVICE: &str = "`profiler futex` names the thread that wakes them, and `profiler flame --mode offcpu` where they wait. A pool that is waiting for work looks the same.";

fn check(facts: &Facts) -> Option<Found> {
    let locks: Vec<_> = facts.locks.iter().filter(|lock| !lock.is_part_of_commit).collect();
    let (cost_ns, top) = (locks.iter().map(|lock| lock.blocked_ns).sum(), locks.first()?);
    let mut servers = facts.servers.iter();
    let advice = servers
        .find_map(|server| server.lock_advice(&facts.threads, top, cost_ns))
        .unwrap_or(FUTEX_ADVICE);
    let longest: Vec<_> = locks
        .iter()
        .take(3)
        .map(|lock| format!("{} for {}", lock.title, duration(lock.blocked_ns)))
        .collect();
    reaches(cost_ns, 20, facts.busy_ns).then(|| Found {
        cost_ns,
        evidence: format!(
            "Asleep until woken, not counting the wait for a CPU: {}.",
            longest.join(", ")
        ),
        advice: advice.to_owned(),
    })
}
