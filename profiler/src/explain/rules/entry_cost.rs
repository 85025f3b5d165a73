//! Finds programs that enter the kernel so often that the cost of CPU mitigations adds up.

use crate::{
    explain::{Facts, Found, Level, Need, Rule, facts::reaches},
    model::{Activity, Value, collector, families, setting},
    words::{duration, percent},
};

pub const RULE: Rule = Rule {
    id: "entry-cost",
    title: "Entering the kernel takes a large share of the CPU",
    level: Level::Symptom,
    is_fault: false,
    needs: &[Need::collector(collector::TIME)],
    settings: &[setting::PTI, "cpu.model", "hypervisor", setting::VULNERABILITY],
    explained_by: &[],
    check,
};

/// Whether page tables are isolated, which is the mitigation that multiplies the cost of every entry.
pub fn is_isolated(facts: &Facts) -> bool {
    facts.setting(setting::PTI) == Some(&Value::Switch(true))
}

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
    // Isolation also empties the TLB, so a price that shows this much slows all other code down as well.
    let slows_all = is_isolated(facts) && reaches(time[Activity::Entry], 15, facts.cpu_ns);
    let claimed = facts.time().on_cpu().only(|piece| slows_all || piece.line == Activity::Entry);
    let how = if is_isolated(facts) { "page-table isolation" } else { "CPU mitigations" };
    (is_mitigated && reaches(time[Activity::Entry], 5, facts.cpu_ns)).then(|| Found {
        // Any server with short requests pays about a tenth.
        is_minor: !is_isolated(facts) && !reaches(time[Activity::Entry], 20, facts.cpu_ns),
        level: is_isolated(facts).then_some(Level::Location),
        verdict: format!(
            "Entering the kernel costs {} each time under {how}, which is {} of the CPU time.",
            duration(context.prices.entry_ns),
            percent(time[Activity::Entry], facts.cpu_ns)
        ),
        cost_ns: time[Activity::Entry],
        evidence: format!(
            "{} crossings a second at {} each are about {} of the CPU time. The most frequent, a second: {}.",
            facts.rate(time.crossings),
            duration(context.prices.entry_ns),
            percent(time[Activity::Entry], facts.cpu_ns),
            calls.join(", ")
        ),
        advice: format!("Make fewer syscalls: {fewer}. A newer CPU has cheaper mitigations. Turning them off would let any local \
             process read the memory of the kernel and of others, which is a decision on security and not on speed."),
        ..Found::claiming(facts, &claimed)
    })
}
