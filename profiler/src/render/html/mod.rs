//! One page that needs no network: of a profile, or of a comparison.

mod elements;
mod sections;

use std::io::{self, Write};

use self::{elements::*, sections::*};
use super::{
    diff, diff_svg, losses, svg,
    text::{self, markup},
};
use crate::{
    model::{Mode, Profile, collector},
    report::{diff::Diff, flame::Flame},
};

pub fn write_report(out: &mut impl Write, profile: &Profile, mode: Mode) -> io::Result<()> {
    let context = &profile.context;
    let start = humantime::format_rfc3339_seconds(profile.started_at);
    let about = format!(
        "{} from {start}, on Linux {} with {} CPUs.",
        text::coverage(profile),
        context.host.kernel,
        context.host.cpus
    );
    let lines: Vec<_> = [about].into_iter().chain(losses::footer(profile)).collect();
    begin(
        out,
        &format!("Profile of {} on {}", text::target(&context.target), context.host.name),
        &lines,
    )?;
    findings(out, profile)?;
    let groups = ranked(profile);
    if context.has(collector::TIME) {
        ledgers(
            out,
            &groups.iter().map(|(names, group)| (names.label(), group)).collect::<Vec<_>>(),
        )?;
    }
    waits(out, &groups)?;
    histograms(out, profile, &groups)?;
    if context.has(collector::SOFTIRQS) {
        interrupts(out, profile)?;
    }
    if context.sampling.is_some() {
        flamegraph(out, &svg::draw(profile, &Flame::new(profile, mode))?)?;
    }
    writeln!(out, "<h2>Settings</h2>")?;
    table(
        out,
        [("SETTING", "name"), ("VALUE", "")],
        profile.settings().iter().map(|(name, value)| [safe(name), safe(&value.to_string())]),
    )
}

pub fn write_diff(out: &mut impl Write, comparison: &Diff, mode: Mode) -> io::Result<()> {
    begin(out, "What changed", &[diff::overview(comparison), diff::remarks(comparison)].concat())?;
    for (title, differences) in
        diff::slower_and_faster(comparison).into_iter().filter(|(_, list)| !list.is_empty())
    {
        writeln!(out, "<h2>{title}, {}</h2>", diff::per(comparison))?;
        let columns = std::array::from_fn(|index| {
            (diff::HEADINGS[index], if index < 3 { "number" } else { "" })
        });
        table(
            out,
            columns,
            differences
                .into_iter()
                .map(|difference| diff::cells(difference).map(|cell| markup(&cell))),
        )?;
    }
    findings(out, comparison.profiles[1])?;
    writeln!(out, "<h2>Settings that changed</h2>")?;
    let change = |change: &crate::report::diff::Change| {
        let [old, new] = change.shortened();
        [&change.setting, &old, &new].map(|text| safe(text))
    };
    match comparison.changes.is_empty() {
        true => writeln!(out, "<p>None.</p>")?,
        false => table(
            out,
            [("SETTING", "name"), ("BEFORE", ""), ("AFTER", "")],
            comparison.changes.iter().map(change),
        )?,
    }
    if comparison.profiles.iter().all(|profile| profile.context.has(collector::TIME)) {
        let [old, new] = comparison.profiles.map(ranked);
        let mut groups = Vec::new();
        for (names, group) in new.iter().take(MAX_PROCESSES / 2) {
            groups.extend(
                old.iter()
                    .find(|old| old.0 == *names)
                    .map(|old| (format!("{}, before", names.label()), &old.1)),
            );
            groups.push((format!("{}, after", names.label()), group));
        }
        ledgers(out, &groups)?;
    }
    if comparison.profiles.iter().all(|profile| profile.context.sampling.is_some()) {
        flamegraph(out, &diff_svg::draw(comparison, mode)?)?;
    }
    Ok(())
}
