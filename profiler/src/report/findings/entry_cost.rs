//! Mitigations make each crossing into the kernel dear, and there are many.

use super::{Found, Rule, facts::*};
use crate::{
    model::{Activity, setting},
    report::{SYSCALLS, ranked_rows, words::*},
};

pub const RULE: Rule = Rule {
    id: "entry-cost",
    title: "Entering the kernel takes a large share of the CPU",
    needs: &[],
    settings: &[setting::PTI, "cpu.model", "hypervisor", setting::VULNERABILITY],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let (time, context) = (&facts.all.time, &facts.profile.context);
    let is_mitigated = facts.setting(setting::PTI).as_deref() == Some("on")
        || context.settings.iter().any(|(name, state)| {
            name.starts_with(setting::VULNERABILITY) && state.to_string().starts_with("Mitigation")
        });
    let mut calls = ranked_rows(&facts.all.rows, SYSCALLS);
    calls.sort_by_key(|(_, row)| std::cmp::Reverse(row.latency.count()));
    let calls: Vec<_> = calls
        .iter()
        .take(3)
        .map(|(call, row)| format!("{} {}", call.label.name(), facts.rate(row.latency.count())))
        .collect();
    let fewer = match context.has(crate::model::collector::POSTGRES) {
        true => {
            "pool connections, batch or pipeline statements, and size shared_buffers to hold the working set"
        }
        false => "batch the most frequent ones, and use larger buffers",
    };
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
