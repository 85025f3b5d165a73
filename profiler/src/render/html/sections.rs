//! One function for each chart and table of a page.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use super::elements::*;
use crate::{
    model::{Activity, Cpu, Group, Histogram, Names, Profile, Row, Section, collector},
    render::{
        self, chart,
        text::{self, duration, percent},
    },
    report::{cost, findings::Diagnosis, postgres},
};

pub const MAX_PROCESSES: usize = 20;
const MAX_HISTOGRAMS: usize = 12;
const LINES: [(Activity, &str, &str); 9] = [
    (Activity::User, "user", "#96d08c"),
    (Activity::Syscall, "syscalls", "#f8ac5a"),
    (Activity::Entry, "kernel entry (estimate)", "#eb5f55"),
    (Activity::Fault, "page faults", "#b5763c"),
    (Activity::Irq, "interrupts", "#c8a0e4"),
    (Activity::KernelOther, "other kernel time", "#8f8f8f"),
    (Activity::RunQueue, "run queue", "#f5e455"),
    (Activity::Blocked, "blocked", "#7dafee"),
    (Activity::Unaccounted, "unaccounted", "#222222"),
];

pub fn ledgers(out: &mut impl Write, groups: &[(String, &Group)]) -> io::Result<()> {
    writeln!(out, "<h2>Where the time goes</h2>")?;
    legend(out, LINES.iter().map(|line| (line.1, line.2)))?;
    let row = |(name, Group { time, .. }): &(String, &Group)| {
        let parts = LINES.iter().map(|&(activity, name, colour)| (name, colour, time[activity]));
        let [wall, user, system] =
            [time.wall_ns(), time[Activity::User], time.system_ns()].map(duration);
        [safe(name), wall, user, system, bar(parts, time.wall_ns())]
    };
    let columns = [
        ("PROCESSES", "name"),
        ("THREAD TIME", "number"),
        ("USER", "number"),
        ("SYSTEM", "number"),
        ("", "wide"),
    ];
    table(out, columns, groups.iter().take(MAX_PROCESSES).map(row))?;
    match groups.len().saturating_sub(MAX_PROCESSES) {
        0 => Ok(()),
        rest => writeln!(out, r#"<p class="note">{rest} less busy ones are left out.</p>"#),
    }
}

pub fn findings(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    let Some(diagnosis) = Diagnosis::is_possible(profile).then(|| Diagnosis::new(profile)) else {
        return Ok(());
    };
    writeln!(
        out,
        "<h2>Findings</h2>{}",
        if diagnosis.findings.is_empty() { "<p>Nothing stands out.</p>" } else { "" }
    )?;
    for (finding, rank) in diagnosis.findings.iter().zip(1..) {
        writeln!(
            out,
            "<h3>{rank}. {} ({}): {}</h3>",
            safe(finding.title),
            finding.id,
            render::findings::cost(finding, &diagnosis)
        )?;
        paragraphs(out, &[finding.evidence.clone(), format!("Next: {}", finding.advice)])?;
        writeln!(out, r#"<p class="note">{}</p>"#, safe(&finding.settings_text()))?;
    }
    let unchecked: Vec<_> = diagnosis.not_checked.keys().copied().collect();
    let unchecked =
        (!unchecked.is_empty()).then(|| format!("Not checked: {}.", unchecked.join(", ")));
    diagnosis
        .notes
        .iter()
        .chain(&unchecked)
        .try_for_each(|note| writeln!(out, r#"<p class="note">{}</p>"#, safe(note)))
}

pub fn waits(out: &mut impl Write, groups: &[(Names, Group)]) -> io::Result<()> {
    let mut waits: Vec<_> = groups
        .iter()
        .flat_map(|(names, group)| {
            postgres::waits(&group.rows).into_iter().map(move |wait| (names, wait))
        })
        .collect();
    waits.retain(|(_, wait)| !wait.idle);
    waits.sort_by_key(|(_, wait)| Reverse(wait.total_ns));
    let Some(most_ns) = waits.first().map(|(_, wait)| wait.total_ns) else { return Ok(()) };
    writeln!(out, "<h2>Wait events</h2>")?;
    let row = |(names, wait): &(&Names, postgres::Wait)| {
        [
            safe(wait.name),
            safe(&names.label()),
            duration(wait.total_ns),
            bar([(wait.name, "#7dafee", wait.total_ns)].into_iter(), most_ns),
        ]
    };
    table(
        out,
        [("EVENT", "name"), ("PROCESSES", "name"), ("TOTAL", "number"), ("", "wide")],
        waits.iter().take(MAX_HISTOGRAMS).map(row),
    )
}

/// The busiest first.
pub fn ranked(profile: &Profile) -> Vec<(Names, Group)> {
    let mut groups: Vec<_> = cost::by_name(profile).into_iter().collect();
    groups.sort_by_key(|(_, group)| Reverse(group.time.wall_ns() - group.time[Activity::Blocked]));
    groups
}

fn histogram(out: &mut impl Write, title: &str, latency: &Histogram) -> io::Result<()> {
    let powers = chart::powers(latency);
    let most = powers.iter().map(|power| power.2).max().unwrap_or(1);
    write!(out, r#"<div><h3>{}</h3><div class="columns">"#, safe(title))?;
    for (low, high, count) in &powers {
        // A lone outlier stays visible.
        let height = (*count as f64 * 100.0 / most as f64).max(if *count == 0 { 0.0 } else { 2.0 });
        write!(
            out,
            r#"<div style="height:{height:.0}%" title="{low} to {high}: {}"></div>"#,
            text::count(*count)
        )?;
    }
    let (low, high) =
        powers.first().zip(powers.last()).map_or(("", ""), |(first, last)| (&first.0, &last.1));
    let [p50, p99, max] =
        [500, 990, 1000].map(|rank| duration(latency.percentile(rank).unwrap_or(0)));
    let (count, total) = (text::count(latency.count()), duration(latency.total_ns));
    write!(out, r#"</div><div class="axis"><span>{low}</span><span>{high}</span></div>"#)?;
    writeln!(
        out,
        r#"<p class="note">{count} in {total}<br>p50 {p50}, p99 {p99}, max {max}</p></div>"#
    )
}

pub fn histograms(
    out: &mut impl Write,
    profile: &Profile,
    groups: &[(Names, Group)],
) -> io::Result<()> {
    let mut rows: Vec<_> = groups
        .iter()
        .flat_map(|(names, group)| group.rows.iter().map(move |row| (names, row)))
        .collect();
    rows.retain(|(_, (operation, row))| {
        row.latency.count() != 0
            && !matches!(operation.section(), Section::Waits | Section::Queries)
    });
    let is_split = profile.context.has(collector::SCHEDULER);
    rows.sort_by_cached_key(|(_, (operation, row))| {
        Reverse(cost::of_row(operation, row, is_split).ns)
    });
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(
        out,
        r#"<h2>Latencies</h2><p class="note">The costliest first; a column per power of two.</p><div class="cards">"#
    )?;
    for (names, (operation, row)) in rows.into_iter().take(MAX_HISTOGRAMS) {
        let suffix = if operation.section() == Section::Faults { " faults" } else { "" };
        histogram(out, &format!("{}: {}{suffix}", names.label(), operation.label), &row.latency)?;
    }
    writeln!(out, "</div>")
}

pub fn interrupts(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    const VECTORS: [(&str, &str); 6] = [
        ("NET_RX", "#8e5cc4"),
        ("NET_TX", "#c8a0e4"),
        ("BLOCK", "#f8ac5a"),
        ("TIMER", "#7dafee"),
        ("RCU", "#96d08c"),
        ("other", "#8f8f8f"),
    ];
    fn softirqs(cpu: &Cpu) -> impl Iterator<Item = (&str, &str, u64)> {
        cpu.rows.iter().filter(|(operation, _)| operation.section() == Section::Softirqs).map(
            |(operation, row)| {
                let vector = VECTORS
                    .iter()
                    .find(|vector| vector.0 == operation.label.name())
                    .unwrap_or(&VECTORS[5]);
                (operation.label.name(), vector.1, row.time_ns())
            },
        )
    }
    let softirq_ns = |cpu| softirqs(cpu).map(|part| part.2).sum::<u64>();
    let full_ns = profile.cpus.values().map(softirq_ns).fold(profile.duration_ns / 10, u64::max);
    writeln!(out, "<h2>Softirq time per CPU</h2>")?;
    legend(out, VECTORS.into_iter())?;
    let rows = profile.cpus.iter().map(|(number, cpu)| {
        let hardirq_ns = cpu.rows.values().map(Row::time_ns).sum::<u64>() - softirq_ns(cpu);
        let [idle, steal, hard, soft] = [cpu.idle_ns, cpu.steal_ns, hardirq_ns, softirq_ns(cpu)]
            .map(|ns| percent(ns.min(profile.duration_ns), profile.duration_ns));
        [number.to_string(), idle, steal, hard, soft, bar(softirqs(cpu), full_ns)]
    });
    let full = format!("FULL WIDTH IS {}", percent(full_ns, profile.duration_ns));
    table(
        out,
        [
            ("CPU", "number"),
            ("IDLE", "number"),
            ("STEAL", "number"),
            ("HARDIRQ", "number"),
            ("SOFTIRQ", "number"),
            (&full, ""),
        ],
        rows,
    )
}

/// It must be the page's only picture: its script looks for the first.
pub fn flamegraph(out: &mut impl Write, picture: &str) -> io::Result<()> {
    writeln!(out, "<h2>Flamegraph</h2>{}", &picture[picture.find("<svg").unwrap_or(0)..])
}
