//! Finds a hypervisor that gives this virtual machine's CPU time to other guests.

use crate::{
    explain::{
        Facts, Found, Level, Need, Rule,
        facts::{reaches, scaled},
    },
    model::collector,
    words::percent,
};

pub const RULE: Rule = Rule {
    id: "steal-time",
    title: "The hypervisor withholds CPU time",
    level: Level::Symptom,
    is_fault: false,
    needs: &[Need::collector(collector::SOFTIRQS)],
    settings: &["hypervisor", "cpu.model"],
    explained_by: &[],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let (cpus, span_ns) = (facts.profile.cpus.values(), facts.profile.duration_ns);
    let stolen_ns: u64 = cpus.clone().map(|cpu| cpu.steal_ns).sum();
    let wanted_ns = cpus
        .map(|cpu| span_ns.saturating_sub(cpu.idle_ns).max(cpu.steal_ns))
        .fold(0, u64::saturating_add);
    reaches(stolen_ns, 10, wanted_ns).then(|| Found {
        cost_ns: scaled(facts.with_queueing(facts.cpu_ns), stolen_ns, wanted_ns),
        evidence: format!(
            "{} of the time in which the CPUs had work was stolen.",
            percent(stolen_ns, wanted_ns)
        ),
        advice: "Nothing inside this machine cures it. Check whether a burstable instance is out of credits, \
                 or ask for dedicated CPUs or another host.".to_owned(),
        ..Found::claiming(facts, &facts.time().on_cpu())
    })
}
