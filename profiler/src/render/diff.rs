//! A comparison, in words.

use std::io::{self, Write};

use super::{
    losses,
    text::{self, inert},
};
use crate::report::{
    cost::Kind,
    diff::{Diff, Difference, Regression},
    findings::Diagnosis,
};

pub const HEADINGS: [&str; 5] = ["ADDED", "BEFORE", "AFTER", "WHAT", "WHY"];

pub fn time(ns: f64) -> String {
    match ns.abs() {
        0.005..10.0 => format!("{:.2} ns", ns.abs()),
        ns => text::duration(ns.round() as u64),
    }
}

fn signed(ns: f64) -> String {
    format!("{}{}", if ns < 0.0 { '-' } else { '+' }, time(ns))
}

fn amount(count: f64) -> String {
    match count {
        0.0 => "0".to_owned(),
        ..0.1 => format!("{count:.1e}"),
        ..99.5 => format!("{count:.*}", if count < 9.95 { 2 } else { 1 }),
        _ => text::count(count.round() as u64),
    }
}

pub fn per(diff: &Diff) -> &'static str {
    if diff.comparison.per == "work" { "per unit of work" } else { "per second" }
}

/// Its cells, by [`HEADINGS`].
pub fn cells(difference: &Difference) -> [String; 5] {
    let Difference { old, new, added_ns, .. } = difference;
    let is_telling = |ns: &f64| ns.abs() >= added_ns.abs() / 5.0;
    let count = difference.from_count_ns.filter(is_telling).map(|ns| {
        let [old, new] = [old, new].map(|side| amount(side.count.unwrap_or(0.0)));
        format!("{}: {old} -> {new}", if ns < 0.0 { "fewer" } else { "more" })
    });
    let cost = difference.from_cost_ns.filter(is_telling).zip(old.mean_ns.zip(new.mean_ns)).map(
        |(ns, (old, new))| {
            format!(
                "{}: {} -> {} each",
                if ns < 0.0 { "cheaper" } else { "dearer" },
                time(old),
                time(new)
            )
        },
    );
    let moved = difference
        .moved_from
        .as_ref()
        .map(|moved| format!("{} moved from {}", time(moved.time_ns), moved.name));
    let nested = (difference.kind == Kind::Stall).then(|| "within faults and syscalls".to_owned());
    let why: Vec<_> = [cost, count, moved, nested].into_iter().flatten().collect();
    let what =
        format!("{}: {}", difference.role.as_ref().unwrap_or(&difference.process), difference.name);
    [signed(*added_ns), time(old.time_ns), time(new.time_ns), inert(&what), inert(&why.join("; "))]
}

/// The real differences that added time, and those that took it away. The largest come first.
pub fn slower_and_faster<'a>(diff: &'a Diff) -> [(&'static str, Vec<&'a Difference>); 2] {
    let real = diff.comparison.differences.iter().filter(|difference| !difference.noise);
    let (slower, mut faster): (Vec<_>, Vec<_>) =
        real.partition(|difference| difference.added_ns > 0.0);
    faster.reverse();
    [("More time", slower), ("Less time", faster)]
}

pub fn overview(diff: &Diff) -> Vec<String> {
    let (old, new) = (&diff.comparison.old, &diff.comparison.new);
    let side = |(name, profile): (&str, &&crate::model::Profile)| {
        let start = humantime::format_rfc3339_seconds(profile.started_at);
        format!(
            "{name}: {} on {}, from {start}",
            text::coverage(profile),
            profile.context.host.name
        )
    };
    let change = |name, old: f64, new: f64| {
        let percent = if old > 0.0 {
            format!(" ({:+.0}%)", (new / old - 1.0) * 100.0)
        } else {
            String::new()
        };
        format!("{name} {}: {} -> {}{percent}", per(diff), time(old), time(new))
    };
    let system = old.system_ns.zip(new.system_ns).map(|(old, new)| change("System time", old, new));
    let totals = system.into_iter().chain([change("All but idle time", old.busy_ns, new.busy_ns)]);
    ["Old", "New"].into_iter().zip(&diff.profiles).map(side).chain(totals).collect()
}

/// What is left out or may mislead, and the gate's verdict.
pub fn remarks(diff: &Diff) -> Vec<String> {
    let comparison = &diff.comparison;
    let noise = comparison.differences.iter().filter(|difference| difference.noise).count() as u64;
    let mut remarks = vec![match noise == comparison.differences.len() as u64 {
        true => "No difference in time is more than noise.".to_owned(),
        false => format!(
            "{} noise. Idle waiting is left out.",
            text::counted(noise, "other difference is", "other differences are")
        ),
    }];
    if !comparison.not_compared.is_empty() {
        remarks.push(format!(
            "Not compared, because the recordings do not both have them throughout: {}.",
            comparison.not_compared.join(", ")
        ));
    }
    for (name, profile) in ["old", "new"].into_iter().zip(diff.profiles) {
        remarks.extend(
            losses::sentences(profile)
                .map(|sentence| format!("Lost in the {name} one: {sentence}")),
        );
    }
    let limit = format!("{}%", (diff.limit.unwrap_or(0.0) * 1e4).round() / 100.0);
    let failure = |Regression { subject, old_ns, new_ns, .. }: &Regression| match old_ns {
        0.0 => format!("Regression: {subject} is a new wait, of {} each.", time(*new_ns)),
        _ => format!(
            "Regression beyond {limit}: {subject} rose {:.0}%, from {} to {}.",
            (new_ns / old_ns - 1.0) * 100.0,
            time(*old_ns),
            time(*new_ns)
        ),
    };
    match comparison.regressions.as_deref() {
        None => {}
        Some([]) if diff.doubt().is_some() => {}
        Some([]) if diff.limit < Some(comparison.noise_floor) => {
            remarks.push(format!(
                "No regression beyond {limit} and beyond noise, which is {:.0}% here.",
                comparison.noise_floor * 100.0
            ));
        }
        Some([]) => remarks.push(format!("No regression beyond {limit}.")),
        Some(regressions) => remarks.extend(regressions.iter().map(failure)),
    }
    remarks
}

pub fn write(out: &mut impl Write, diff: &Diff, top: usize) -> io::Result<()> {
    overview(diff).iter().try_for_each(|line| writeln!(out, "{}", inert(line)))?;
    for (title, differences) in
        slower_and_faster(diff).into_iter().filter(|(_, list)| !list.is_empty())
    {
        writeln!(out, "\n{title}, {}:", per(diff))?;
        let lines: Vec<_> =
            differences.iter().take(top).map(|difference| cells(difference)).collect();
        let width = lines.iter().map(|line| line[3].chars().count()).max().unwrap_or(0);
        for [added, before, after, what, why] in [HEADINGS.map(str::to_owned)].iter().chain(&lines)
        {
            writeln!(
                out,
                "{}",
                format!("{added:>9} {before:>8} {after:>8}  {what:<width$}  {why}").trim_end()
            )?;
        }
        if differences.len() > top {
            writeln!(out, "({} more; --top 0 shows all)", differences.len() - top)?;
        }
    }
    writeln!(
        out,
        "\n{}",
        if diff.changes.is_empty() { "No setting changed." } else { "Settings that changed:" }
    )?;
    for change in &diff.changes {
        let [old, new] = change.shortened();
        writeln!(out, "    {}", inert(&format!("{}: {old} -> {new}", change.setting)))?;
    }
    let [old, new] = diff.profiles.map(|profile| {
        if Diagnosis::is_possible(profile) { Diagnosis::new(profile).findings } else { Vec::new() }
    });
    if !new.is_empty() {
        writeln!(out, "\nFindings in the new recording (`profiler report` has their evidence):")?;
    }
    for finding in &new {
        let is_new = old.iter().all(|known| known.id != finding.id);
        writeln!(
            out,
            "    {} {} ({})",
            if is_new { "new: " } else { "both:" },
            finding.title,
            finding.id
        )?;
    }
    writeln!(out)?;
    remarks(diff).iter().try_for_each(|line| writeln!(out, "{}", inert(line)))
}
