//! One CPU does nearly all the work of interrupts.

use super::{Found, Rule, facts::*};
use crate::{
    model::{Cpu, Section, collector},
    report::{ranked_rows, words::*},
};

pub const RULE: Rule = Rule {
    id: "softirq-imbalance",
    title: "Softirqs pile up on one CPU",
    needs: &[collector::SOFTIRQS],
    settings: &["irqbalance", "net.e", "net.lo.rps"],
    check,
};

fn check<'a>(facts: &'a Facts) -> Option<Found> {
    let (cpus, span_ns) = (&facts.profile.cpus, facts.profile.duration_ns);
    let softirqs = |cpu: &'a Cpu| ranked_rows(&cpu.rows, |section| section == Section::Softirqs);
    let softirq_ns = |cpu| softirqs(cpu).iter().map(|(_, row)| row.time_ns()).sum::<u64>();
    let (number, hot) = cpus.iter().max_by_key(|(_, cpu)| softirq_ns(cpu))?;
    let hot_ns = softirq_ns(hot);
    let usual_ns =
        (cpus.values().map(softirq_ns).sum::<u64>() - hot_ns).checked_div(cpus.len() as u64 - 1)?;
    let (vector, row) = *softirqs(hot).first()?;
    let unused = facts.profile.context.settings.iter().find_map(|(name, most)| {
        let card = name.strip_prefix("net.")?.strip_suffix(".max_rx_queues")?;
        let used = facts.setting(&format!("net.{card}.rx_queues"))?;
        (used.parse::<u32>().ok()? < most.to_string().parse().ok()?).then(|| {
            format!("{card} uses {used} of its {most} queues: raise that with `ethtool -L`. ")
        })
    });
    let advice = match vector.label.name().starts_with("NET") {
        true => unused.unwrap_or_default() + "Spread the card's interrupts with irqbalance or smp_affinity, or its packets with RPS (rps_cpus).",
        false => "Spread the device's interrupts with irqbalance or smp_affinity; for a disk, set queue/rq_affinity to 2.".to_owned(),
    };
    (reaches(hot_ns, 30, span_ns) && hot_ns / 4 >= usual_ns).then(|| Found {
        cost_ns: hot_ns - usual_ns,
        evidence: format!(
            "Softirqs take {} of CPU {number}, against {} of the others. Most is {}, and {} of that ran in ksoftirqd.",
            percent(hot_ns, span_ns),
            percent(usual_ns, span_ns),
            vector.label.name(),
            percent(row.parts.get("ksoftirqd").map_or(0, |part| part.time_ns), row.time_ns())
        ),
        advice,
    })
}
