//! Finds a CPU that handles nearly all softirqs while the other CPUs handle few.

use crate::{
    explain::{Facts, Found, Level, Need, Rule, facts::reaches},
    model::{Activity, Row, collector, families},
    query::Query,
    words::{percent, whole_percent},
};

pub const RULE: Rule = Rule {
    id: "softirq-imbalance",
    title: "Softirqs pile up on one CPU",
    level: Level::Cause,
    is_fault: true,
    needs: &[Need::collector(collector::SOFTIRQS)],
    settings: &["irqbalance", "net.e", "net.lo.rps"],
    explained_by: &[],
    check,
};

/// Advice for the first network card that uses fewer receive queues than it has, with a trailing space.
fn unused_queues(facts: &Facts) -> Option<String> {
    facts.profile.context.settings.iter().find_map(|(name, most)| {
        let card = name.strip_prefix("net.")?.strip_suffix(".max_rx_queues")?;
        let used = facts.setting(&format!("net.{card}.rx_queues"))?;
        (used.real()? < most.real()?)
            .then(|| format!("{card} uses {used} of its {most} queues: raise that with `ethtool -L`, which can drop the link for a moment. "))
    })
}

fn check(facts: &Facts) -> Option<Found> {
    let (softirqs, span_ns) =
        (Query::cpus(facts.profile).list(&families::SOFTIRQS), facts.profile.duration_ns);
    let cpus = softirqs.by_cpu();
    let (number, _, hot) = cpus.iter().max_by_key(|(.., cpu)| cpu.sum(Row::time_ns))?;
    let hot_ns = hot.sum(Row::time_ns);
    let usual_ns = (softirqs.sum(Row::time_ns) - hot_ns).checked_div(cpus.len() as u64 - 1)?;
    let (vector, row) = hot.by_key().into_iter().next()?;
    let advice = match vector.label.name().starts_with("NET") {
        true => {
            unused_queues(facts).unwrap_or_default()
                + "Spread the card's interrupts with irqbalance or smp_affinity, or its packets with RPS (rps_cpus)."
        }
        false => "Spread the device's interrupts with irqbalance or smp_affinity; for a disk, set queue/rq_affinity to 2.".to_owned(),
    };
    (reaches(hot_ns, 30, span_ns) && hot_ns / 4 >= usual_ns).then(|| Found {
        cost_ns: hot_ns - usual_ns,
        verdict: format!(
            "{} softirqs take {} of CPU {number}, and little of the others.",
            vector.label.name(),
            whole_percent(hot_ns, span_ns)
        ),
        evidence: format!(
            "Softirqs take {} of CPU {number}, against {} of the others. Most is {}, and {} of that ran in ksoftirqd.",
            percent(hot_ns, span_ns),
            percent(usual_ns, span_ns),
            vector.label.name(),
            percent(row.part(families::KSOFTIRQD).time_ns, row.time_ns())
        ),
        advice,
        ..Found::claiming(
            facts,
            &facts.time().only(|piece| piece.is_queued() || piece.line == Activity::Irq),
        )
    })
}
