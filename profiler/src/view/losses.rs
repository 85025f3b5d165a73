//! Says what a profile lacks: lost events, collectors that could not run, and gaps between tracing windows.

use crate::{
    document::Block,
    model::{Context, Loss, MAX_GROUP_ROWS, MAX_ROWS, MAX_STACK_ENTRIES, Profile},
    words::{self, counted},
};

/// A sentence for each reason for which events were lost or merged.
pub fn sentences(profile: &Profile) -> impl Iterator<Item = String> {
    profile.losses().into_iter().map(|(loss, count)| sentence(loss, count))
}

fn sentence(loss: Loss, count: u64) -> String {
    let (events, times) =
        (counted(count, "event is", "events are"), counted(count, "time", "times"));
    let limit = |limit: usize| words::count(limit as u64);
    match loss {
        Loss::MapFull => format!(
            "{events} summed under [other]: the probes' table was full; raise --map-entries"
        ),
        Loss::RowLimit => format!(
            "{events} summed under [other]: a result holds {} rows, and {} futexes and queries per process; use -i or a shorter span",
            limit(MAX_ROWS),
            limit(MAX_GROUP_ROWS)
        ),
        Loss::ThreadState => {
            format!("events may be missing: a probe failed to get a thread's state {times}")
        }
        Loss::Unpaired => {
            format!("{events} missing: the probes saw only the start or only the end")
        }
        Loss::Transitions => format!(
            "the probes missed {}; the time around each is shown as unaccounted",
            counted(count, "wake-up or context switch", "wake-ups or context switches")
        ),
        Loss::ThreadTime => format!(
            "the time of up to {} is missing: the probes' table was full; raise --map-entries",
            counted(count, "exited thread", "exited threads")
        ),
        Loss::LateCpus => format!(
            "page faults may be missing from the first moments of {} that came online",
            counted(count, "CPU", "CPUs")
        ),
        Loss::Stacks => format!(
            "{} dropped: the buffer was full, or finding symbols timed out; lower --frequency",
            counted(count, "stack sample was", "stack samples were")
        ),
        Loss::StackLimit => format!(
            "{} truncated: a capture holds {} distinct stacks and frames",
            counted(count, "stack sample is", "stack samples are"),
            limit(MAX_STACK_ENTRIES)
        ),
        Loss::Unknown => format!(
            "a newer profiler is needed to read {} in the recording",
            counted(count, "item", "items")
        ),
        Loss::UnreadableRecordings => format!(
            "{} damaged or cannot be read, and left out",
            counted(count, "recording of the history is", "recordings of the history are")
        ),
        Loss::SkippedProbes => format!("events may be missing: the kernel skipped a probe {times}"),
    }
}

/// The sentences for the losses of the old and the new profile in a comparison.
pub fn of_both(profiles: [&Profile; 2]) -> impl Iterator<Item = String> {
    ["old", "new"].into_iter().zip(profiles).flat_map(|(name, profile)| {
        sentences(profile).map(move |sentence| format!("Lost in the {name} recording: {sentence}"))
    })
}

/// A sentence for each collector that was requested and could not run.
pub fn missing(context: &Context) -> impl Iterator<Item = String> {
    context.collectors.iter().filter_map(|(name, reason)| {
        Some(match (context.catalog.provides.get(name.as_str()), reason.as_ref()?) {
            (Some(what), reason) => format!("{what}: {reason}"),
            (None, reason) => format!("the {name} collector: {reason}"),
        })
    })
}

/// Every caveat that a reader of the profile must know, one per line.
pub fn caveats(profile: &Profile) -> impl Iterator<Item = String> {
    let lost = sentences(profile).map(|sentence| format!("Lost: {sentence}"));
    let windows = profile.gaps.map(|gaps| {
        let windows = counted(gaps.windows, "tracing window", "tracing windows");
        format!("Note: counts cover only {windows}, and are not scaled up; a call that outlasts its window counts as unfinished")
    });
    let notes = profile.context.notes.iter().map(|note| format!("Note: {note}"));
    let partial = profile.uncovered_ns.iter().filter(|(_, ns)| **ns != 0);
    let partial = partial.map(|(name, &ns)| {
        format!("the {name} collector, for {} of the time", words::duration(ns))
    });
    let missing =
        missing(&profile.context).chain(partial).map(|sentence| format!("Missing: {sentence}"));
    lost.chain(windows).chain(notes).chain(missing)
}

/// The profile's caveats, such as lost events, as the last lines of a command's output.
pub fn footer(profile: &Profile) -> Vec<Block> {
    let mut blocks: Vec<_> = caveats(profile).map(Block::Line).collect();
    if !blocks.is_empty() {
        blocks.insert(0, Block::Space);
    }
    blocks
}
