//! Finds programs that enter the kernel so often that the cost of CPU mitigations adds up.

use crate::{
    explain::{Facts, Found, Need, Rule, facts::reaches},
    model::{Activity, collector, families, setting},
    words::{duration, percent},
};

pub const RULE: Rule = Rule {
    id: "entry-cost",
    title: "Entering the kernel takes a large share of the CPU",
    needs: &[Need::collector(collector::TIME)],
    settings: &[setting::PTI, "cpu.model", "hypervisor", setting::VULNERABILITY],
    explained_by: &[],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let (time, context) = (&facts.ledger, &facts.profile.context);
    let is_mitigated = context.mitigations().iter().any(|mitigation| !mitigation.is_for_guests);
    let mut calls = facts.threads.list(&families::SYSCALLS).by_key();
    calls.sort_by_key(|(_, row)| std::cmp::Reverse(row.latency.count()));
    let calls: Vec<_> = calls
        .iter()
        .take(3)
        .map(|(key, row)| format!("{} {}", key.label, facts.rate(row.latency.count())))
        .collect();
    let server = facts.servers.iter().find(|server| context.has(server.collector()));
    let fewer = server.map_or("batch the most frequent ones, and use larger buffers", |server| {
        server.fewer_syscalls_advice()
    });
    (is_mitigated && reaches(time[Activity::Entry], 5, facts.cpu_ns)).then(|| Found {
        cost_ns: time[Activity::Entry],
        evidence: format!(
            "{} crossings a second at {} each are at least {} of the CPU time. The most frequent, a second: {}.",
            facts.rate(time.crossings),
            duration(context.prices.entry_ns),
            percent(time[Activity::Entry], facts.cpu_ns),
            calls.join(", ")
        ),
        advice: format!(
            "Make fewer syscalls: {fewer}. A newer CPU has cheaper mitigations. Turning them off would let any local \
             process read the memory of the kernel and of others, which is a decision on security and not on speed."
        ),
    })
}
