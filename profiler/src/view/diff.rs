//! The output of `profiler diff`: what takes more or less time, and which settings changed.

use super::losses;
use crate::{
    analysis::Analysis,
    diff::{Diff, Difference, Regression, Sampled, Shift, Unit},
    document::{Block, Cell, Column, Table},
    model::{Profile, samples::Audience},
    query::cost::Kind,
    words::{self, counted, scaled_duration},
};

pub const EXPLANATION: &str = "Where the added time goes";
/// The most lines of the tree, unless `--top 0` asks for all.
const MAX_TREE_LINES: usize = 10;

/// The whole comparison, with at most `top` differences in each direction. `analyses` are those of the
/// old and the new profile.
pub fn all(diff: &Diff, analyses: [Analysis; 2], top: usize) -> Vec<Block> {
    let mut blocks: Vec<_> = overview(diff).into_iter().map(Block::Line).collect();
    blocks.extend(held_up(analyses[1]));
    let tree = explanation(
        diff,
        analyses[1],
        Audience::Terminal,
        if top == usize::MAX { top } else { MAX_TREE_LINES },
    );
    blocks.extend(tree.into_iter().flat_map(|tree| {
        [Block::Space, Block::Heading(format!("{EXPLANATION}, {}:", per(diff))), tree]
    }));
    for (heading, table) in sections(diff, top).into_iter().filter(|(_, table)| !table.is_empty()) {
        blocks.extend([Block::Space, Block::Heading(heading + ":")].into_iter().chain(table));
    }
    blocks.push(Block::Space);
    match changed_settings(diff).unless_empty() {
        Some(table) => blocks.extend([Block::Heading("Settings that changed:".to_owned()), table]),
        None => blocks.push(Block::Line("No setting changed.".to_owned())),
    }
    blocks.extend(findings(analyses));
    blocks.push(Block::Space);
    blocks.extend(remarks(diff).into_iter().map(Block::Line));
    blocks
}

/// The remark that the new profile's busy time leaves much waiting out, if it does.
pub fn held_up(new: Analysis) -> Option<Block> {
    super::explanation::held_up(&new.diagnosis()?, "the new recording's")
}

/// The tree of the time that was added, if any cost has changed by more than noise.
pub fn explanation(
    diff: &Diff,
    new: Analysis,
    audience: Audience,
    max_lines: usize,
) -> Option<Block> {
    let branches = new.explain_change(diff, audience);
    super::explanation::tree(&branches, max_lines, vec![Column::number("ADDED", 9)], |ns| {
        vec![Cell::Change(ns as f64)]
    })
}

/// The unit of the comparison's times, as in "per second".
pub fn per(diff: &Diff) -> &'static str {
    match diff.comparison.per {
        Unit::Second => "per second",
        Unit::Work => "per unit of work",
    }
}

/// Says what the two profiles cover, and how their totals changed.
pub fn overview(diff: &Diff) -> Vec<String> {
    let (old, new) = (&diff.comparison.old, &diff.comparison.new);
    let side = |(name, profile): (&str, &Profile)| {
        let start = words::timestamp(profile.started_at);
        format!(
            "{name}: {} on {}, from {start}",
            words::coverage(profile),
            profile.context.host.name
        )
    };
    let change = |name, old: f64, new: f64| {
        let percent =
            if old > 0.0 { format!(" ({})", words::change(old, new)) } else { String::new() };
        format!(
            "{name} {}: {} -> {}{percent}",
            per(diff),
            scaled_duration(old),
            scaled_duration(new)
        )
    };
    let system = old.system_ns.zip(new.system_ns).map(|(old, new)| change("System time", old, new));
    let sampled = diff.comparison.sampled.as_ref();
    // Samples cover the whole of a profile that has gaps, and its windows only a little of it.
    let is_windowed = |profile: &&Profile| profile.has_gaps() && !profile.has_only_samples();
    let has_whole_samples = sampled.is_some() && diff.profiles.iter().any(is_windowed);
    let busy = match diff.is_traced() && !has_whole_samples {
        // The collectors beneath the syscalls measure no busy time.
        true if old.busy_ns + new.busy_ns == 0.0
            && !(diff.breakdowns.is_empty() && diff.comparison.not_compared.is_empty()) =>
        {
            None
        }
        true => Some(change("Busy time", old.busy_ns, new.busy_ns)),
        false => sampled.map(|it| change("Sampled busy time", it.old_busy_ns, it.new_busy_ns)),
    };
    let caveat = diff.profiles.iter().any(|it| it.has_budget() && is_windowed(it)).then(|| {
        "Under --budget, only the sampled times cover the whole capture; the others come from brief windows."
            .to_owned()
    });
    let totals = busy.into_iter().chain(system).chain(caveat);
    ["Old", "New"].into_iter().zip(diff.profiles).map(side).chain(totals).collect()
}

/// Headings and tables for the costs that take more time, for those that take less, and for each other way
/// of dividing the time. Noise is left out, the largest changes come first, and a section with no changes has
/// no blocks.
pub fn sections(diff: &Diff, top: usize) -> Vec<(String, Vec<Block>)> {
    let costs = &diff.comparison.differences;
    let mut sections = vec![
        ("More time".to_owned(), table(costs.iter().filter(|cost| cost.added_ns > 0.0), top)),
        ("Less time".to_owned(), table(costs.iter().filter(|cost| cost.added_ns < 0.0), top)),
    ];
    for breakdown in &diff.breakdowns {
        let items = diff.comparison.breakdowns.get(breakdown.family.list).into_iter().flatten();
        sections.push((format!("By {}", breakdown.title), table(items, top)));
    }
    for (title, shifts) in diff.comparison.sampled.iter().flat_map(Sampled::lists) {
        sections.push((format!("Sampled time by {title}"), sampled_table(shifts, top)));
    }
    sections
        .into_iter()
        .map(|(heading, blocks)| (format!("{heading}, {}", per(diff)), blocks))
        .collect()
}

fn table<'a>(differences: impl Iterator<Item = &'a Difference>, top: usize) -> Vec<Block> {
    let mut differences: Vec<_> = differences.filter(|difference| !difference.noise).collect();
    differences.sort_by(|a, b| b.added_ns.abs().total_cmp(&a.added_ns.abs()));
    let mut table = Table::new([
        Column::number("ADDED", 9),
        Column::number("BEFORE", 7),
        Column::number("AFTER", 7),
        Column::text("WHAT", 0),
        Column::text("WHY", 0),
    ]);
    for difference in differences.iter().take(top) {
        let (sides, what) = (
            [difference.old, difference.new],
            format!("{}: {}", difference.owner(), difference.name),
        );
        if difference.kind == Kind::Events {
            let [before, after] =
                sides.map(|side| words::scaled_count(side.count.unwrap_or(0.0)).into());
            table.push([Cell::Missing, before, after, what.into()]);
        } else {
            let [before, after] = sides.map(|side| Cell::ScaledTime(side.time_ns));
            table.push([
                Cell::Change(difference.added_ns),
                before,
                after,
                what.into(),
                reasons(difference).into(),
            ]);
        }
    }
    with_rest(table, differences.len().saturating_sub(top))
}

fn sampled_table(shifts: &[Shift], top: usize) -> Vec<Block> {
    let mut shifts: Vec<_> = shifts.iter().filter(|shift| !shift.noise).collect();
    shifts.sort_by(|a, b| b.added_ns.abs().total_cmp(&a.added_ns.abs()));
    let mut table = Table::new([
        Column::number("ADDED", 9),
        Column::number("BEFORE", 7),
        Column::number("AFTER", 7),
        Column::text("WHAT", 0),
    ]);
    let name = if top == usize::MAX { Cell::Text } else { Cell::Excerpt };
    for shift in shifts.iter().take(top) {
        let [before, after] = [shift.old_ns, shift.new_ns].map(Cell::ScaledTime);
        table.push([Cell::Change(shift.added_ns), before, after, name(shift.name.clone())]);
    }
    with_rest(table, shifts.len().saturating_sub(top))
}

/// A table unless it is empty, and a line that counts the rows that `--top` leaves out.
fn with_rest(table: Table, hidden: usize) -> Vec<Block> {
    let hidden = (hidden != 0).then(|| Block::Aside(format!("({hidden} more; --top 0 shows all)")));
    table.unless_empty().into_iter().chain(hidden).collect()
}

/// Says whether an item's time changed through the number of operations, their latency, or a move from
/// another syscall.
fn reasons(difference: &Difference) -> String {
    let Difference { old, new, added_ns, .. } = difference;
    let matters = |ns: &f64| ns.abs() >= added_ns.abs() / 5.0;
    let latency = difference.from_cost_ns.filter(matters).zip(old.mean_ns.zip(new.mean_ns)).map(
        |(ns, (old, new))| {
            let direction = if ns < 0.0 { "faster" } else { "slower" };
            format!("{direction}: {} -> {} each", scaled_duration(old), scaled_duration(new))
        },
    );
    let count = difference.from_count_ns.filter(matters).map(|ns| {
        let [before, after] = [old, new].map(|side| words::scaled_count(side.count.unwrap_or(0.0)));
        match (old.mean_ns, new.mean_ns) {
            (None, Some(mean_ns)) => format!("new: {after} at {} each", scaled_duration(mean_ns)),
            _ => format!("{}: {before} -> {after}", if ns < 0.0 { "fewer" } else { "more" }),
        }
    });
    let moved = difference
        .moved_from
        .as_ref()
        .map(|moved| format!("{} moved from {}", scaled_duration(moved.time_ns), moved.name));
    let nested = difference.kind.is_nested().then(|| "within faults and syscalls".to_owned());
    [latency, count, moved, nested].into_iter().flatten().collect::<Vec<_>>().join("; ")
}

pub fn changed_settings(diff: &Diff) -> Table {
    let mut table = Table::new([Column::text("", 0)]);
    for change in &diff.changes {
        let [old, new] = change.shortened();
        table.push([format!("{}: {old} -> {new}", change.setting).into()]).is_nested = true;
    }
    table
}

/// Lists the problems diagnosed in the new profile, and marks those that the old profile lacks.
fn findings(analyses: [Analysis; 2]) -> Vec<Block> {
    let [old, new] =
        analyses.map(|analysis| analysis.diagnosis().map(|it| it.findings).unwrap_or_default());
    let mut blocks = Vec::new();
    if !new.is_empty() {
        let heading = "Findings in the new recording (`profiler report` has their evidence):";
        blocks.extend([Block::Space, Block::Heading(heading.to_owned())]);
    }
    for finding in &new {
        let when = if old.iter().any(|known| known.id == finding.id) { "both:" } else { "new: " };
        blocks.push(Block::item(format!("{when} {} ({})", finding.title, finding.id)));
    }
    blocks
}

/// Says which collectors were not compared and which events were lost, and gives the verdict of
/// `--max-regression`.
pub fn remarks(diff: &Diff) -> Vec<String> {
    let comparison = &diff.comparison;
    let shifts = comparison.sampled.iter().flat_map(Sampled::lists).flat_map(|(_, shifts)| shifts);
    // The breakdowns divide the same time again, unless there is none.
    let beneath =
        comparison.breakdowns.values().flatten().filter(|_| comparison.differences.is_empty());
    let verdicts: Vec<_> = comparison
        .differences
        .iter()
        .chain(beneath)
        .map(|it| it.noise)
        .chain(shifts.map(|it| it.noise))
        .collect();
    let noise = verdicts.iter().filter(|&&is_noise| is_noise).count();
    let mut remarks = vec![if !diff.is_traced() && comparison.sampled.is_none() {
        "No time can be compared: one recording has only thread samples, and the other has none."
            .to_owned()
    } else if verdicts.is_empty() && !comparison.not_compared.is_empty() {
        "No time can be compared: the recordings have none from the same collector.".to_owned()
    } else if noise == verdicts.len() {
        "No difference in time is more than noise.".to_owned()
    } else {
        let others = counted(noise as u64, "other difference is", "other differences are");
        format!("{others} noise. Idle waiting is left out.")
    }];
    if !comparison.not_compared.is_empty() {
        let collectors = comparison.not_compared.join(", ");
        remarks.push(format!("Not compared, because these collectors did not run throughout both recordings: {collectors}."));
    }
    if comparison.sampled.as_ref().is_some_and(|sampled| sampled.queries.is_none()) {
        remarks.push(
            "Sampled queries are not compared, because only one recording has query ids."
                .to_owned(),
        );
    }
    remarks.extend(losses::of_both(diff.profiles));
    remarks.extend(verdict(diff));
    remarks
}

fn verdict(diff: &Diff) -> Vec<String> {
    let (limit, noise_floor) = (
        format!("{}%", (diff.limit.unwrap_or(0.0) * 1e4).round() / 100.0),
        diff.comparison.noise_floor,
    );
    let failure = |Regression { measure, subject, old_ns, new_ns }: &Regression| match old_ns {
        0.0 if *measure == "wait_time" => {
            format!("Regression: {subject} is new, at {} {}.", scaled_duration(*new_ns), per(diff))
        }
        0.0 => {
            format!("Regression: {subject} is a new wait, of {} each.", scaled_duration(*new_ns))
        }
        _ => format!(
            "Regression beyond {limit}: {subject} rose {}%, from {} to {}.",
            words::rounded((new_ns / old_ns - 1.0) * 100.0, 0),
            scaled_duration(*old_ns),
            scaled_duration(*new_ns)
        ),
    };
    match diff.comparison.regressions.as_deref() {
        None => Vec::new(),
        // An inconclusive comparison needs no verdict here, because `profiler diff` fails with its own message.
        Some([]) if diff.why_inconclusive().is_some() => Vec::new(),
        Some([]) if diff.limit < Some(noise_floor) => {
            vec![format!(
                "No regression beyond {limit} and beyond noise, which is {:.0}% here.",
                noise_floor * 100.0
            )]
        }
        Some([]) => vec![format!("No regression beyond {limit}.")],
        Some(regressions) => regressions.iter().map(failure).collect(),
    }
}
