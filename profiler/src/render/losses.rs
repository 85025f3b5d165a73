//! What a profile lacks, in words.

use super::text;
use crate::model::{
    Context, Loss, MAX_GROUP_ROWS, MAX_ROWS, MAX_STACK_ENTRIES, Profile, collector,
};

pub fn sentences(profile: &Profile) -> impl Iterator<Item = String> {
    profile.losses().into_iter().map(|(loss, count)| {
        let count = text::count(count);
        match loss {
            Loss::MapFull => {
                format!("{count} events are under [other]: the map was full; raise --map-entries")
            }
            Loss::RowLimit => format!(
                "{count} events are under [other]: over {} rows, or {} in a process; use --by name or -i",
                text::count(MAX_ROWS as u64), text::count(MAX_GROUP_ROWS as u64)
            ),
            Loss::ThreadState => {
                format!("events may be missing: a thread's state was out of reach {count} times")
            }
            Loss::Unpaired => {
                format!("{count} events are missing: only their entry or their exit was seen")
            }
            Loss::Transitions => {
                format!("{count} wake-ups or switches went unseen; their time is unaccounted")
            }
            Loss::ThreadTime => {
                format!("the ledgers of up to {count} threads are missing; raise --map-entries")
            }
            Loss::LateCpus => format!(
                "faults may be missing from the first moments of {count} CPUs that came online"
            ),
            Loss::Stacks => format!("{count} stacks found no room, or no time to be named; lower --frequency"),
            Loss::StackLimit => format!("{count} samples are cut short: over {} distinct stacks and frames", text::count(MAX_STACK_ENTRIES as u64)),
            Loss::Unknown => format!("{count} things in the recording need a newer profiler"),
            Loss::SkippedProbes => format!("events may be missing: the kernel skipped a probe {count} times"),
        }
    })
}

/// Everything that a reader must know of what is not there.
pub fn footer(profile: &Profile) -> impl Iterator<Item = String> {
    let lost = sentences(profile).map(|sentence| format!("Lost: {sentence}"));
    let gaps = profile.uncovered_ns.iter().filter(|(_, ns)| **ns != 0);
    let gaps = gaps
        .map(|(name, &ns)| format!("the {name} collector, for {} of the time", text::duration(ns)));
    let windows = profile.has_gaps().then(|| {
        let windows = text::counted(profile.gaps.unwrap_or_default().windows, "window", "windows");
        format!("Note: counts are those of {windows}, and are not scaled up; a call that outlasts its window is unfinished")
    });
    lost.chain(windows)
        .chain(profile.context.notes.iter().map(|note| format!("Note: {note}")))
        .chain(missing(&profile.context).chain(gaps).map(|sentence| format!("Missing: {sentence}")))
}

/// The collectors that were wanted and could not run.
pub fn missing(context: &Context) -> impl Iterator<Item = String> {
    let meaning = |name: &str| match name {
        collector::FAULT_KINDS => "the kind of each fault".to_owned(),
        collector::COMPACTION_SPAN => "the exact end of each compaction".to_owned(),
        collector::USER_STACKS => "user stacks".to_owned(),
        collector::POSTGRES => "PostgreSQL's roles and wait events".to_owned(),
        collector::MAPPINGS => "names for the stacks of short-lived programs".to_owned(),
        name => format!("the {name} collector"),
    };
    context
        .collectors
        .iter()
        .filter_map(move |(name, reason)| Some(format!("{}: {}", meaning(name), reason.as_ref()?)))
}
