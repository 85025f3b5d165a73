//! Says what a profile lacks: lost events, collectors that could not run, and gaps between tracing windows.

use crate::{
    document::Block,
    model::{
        Activity, Context, Loss, MAX_GROUP_ROWS, MAX_ROWS, MAX_STACK_ENTRIES, Profile, Value,
        collector, families::STALLS, setting,
    },
    query::{Query, caveats},
    words::{self, counted},
};

/// A loss of known size is mentioned only if it is at least one part in this many of what was measured.
const NEGLIGIBLE_DIVISOR: u64 = 1000;

/// A sentence for each reason for which events were lost or merged, unless too few were to matter. JSON,
/// recordings and metrics count every loss.
pub fn sentences(profile: &Profile) -> impl Iterator<Item = String> {
    let losses = profile.losses().into_iter();
    losses
        .filter(|&(loss, count)| !is_negligible(profile, loss, count))
        .map(|(loss, count)| sentence(loss, count))
}

fn is_negligible(profile: &Profile, loss: Loss, count: u64) -> bool {
    let is_small = |part: u64, whole: u64| part.saturating_mul(NEGLIGIBLE_DIVISOR) < whole;
    let is_few = || is_small(count, Query::all(profile).count());
    match loss {
        Loss::ThreadState | Loss::Unpaired | Loss::SkippedProbes | Loss::NoRoom => is_few(),
        // The time is compared with the time not blocked, so that idle threads cannot hide a loss. Without a
        // ledger, each miss costs one timed sleep.
        Loss::Transitions => match Query::threads(profile).ledger() {
            ledger if ledger.wall_ns() == 0 => is_few(),
            ledger => is_small(ledger[Activity::Unaccounted], ledger.active_ns()),
        },
        // A limit was reached, and the sentence explains a row or a frame that the reader can see.
        Loss::MapFull | Loss::RowLimit | Loss::StackLimit => false,
        // One count can stand for any amount, such as a whole thread or all the stacks of an interval.
        Loss::NewThreads
        | Loss::ThreadTime
        | Loss::LateCpus
        | Loss::Stacks
        | Loss::Unknown
        | Loss::UnreadableRecordings => false,
    }
}

fn sentence(loss: Loss, count: u64) -> String {
    let (events, times) =
        (counted(count, "event is", "events are"), counted(count, "time", "times"));
    let limit = |limit: usize| words::count(limit as u64);
    match loss {
        Loss::MapFull => format!(
            "{events} summed under [other]: the probes' table was full; raise --map-entries"
        ),
        Loss::NoRoom => format!(
            "{events} missing: the probes had no room to follow so many at once; raise --map-entries"
        ),
        Loss::RowLimit => format!(
            "{events} summed under [other]: a result holds {} rows, and {} futexes and queries, or peers, per process; use -i or a shorter span",
            limit(MAX_ROWS),
            limit(MAX_GROUP_ROWS)
        ),
        Loss::ThreadState => {
            format!("events may be missing: a probe failed to get a thread's state {times}")
        }
        Loss::NewThreads => {
            format!(
                "whole threads may be missing: the kernel had no memory for one's state {times}"
            )
        }
        Loss::Unpaired => {
            format!("{events} missing: the probes saw only the start or only the end")
        }
        Loss::Transitions => format!(
            "the probes missed {}; any time that this leaves unexplained is shown as unaccounted",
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
            "{} truncated: a capture holds {} distinct stacks and frames, or fewer if they fill its memory limit",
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
    missing_among(context, |_| true)
}

fn missing_among(
    context: &Context,
    matters: impl Fn(&str) -> bool,
) -> impl Iterator<Item = String> {
    context.collectors.iter().filter(move |(name, _)| matters(name)).filter_map(|(name, reason)| {
        Some(match (context.catalog.provides.get(name.as_str()), reason.as_ref()?) {
            (Some(what), reason) => format!("{what}: {reason}"),
            (None, reason) => format!("the {name} collector: {reason}"),
        })
    })
}

/// Says for how long events were counted, unless that was throughout a capture with no budget.
pub fn coverage(profile: &Profile) -> Option<String> {
    if profile.has_only_samples() {
        return None;
    }
    let budget = profile.context.settings.get(setting::BUDGET).and_then(Value::text);
    let Some(gaps) = profile.gaps else {
        let budget = budget.filter(|&it| it != setting::PICTURE_BUDGET)?;
        return Some(format!(
            "--budget {budget} left no gap in tracing, so every event was counted"
        ));
    };
    let windows = counted(gaps.windows, "tracing window", "tracing windows");
    let share = words::percent(profile.duration_ns, profile.span_ns());
    let counts = "are not scaled up; a call that outlasts its window counts as unfinished";
    Some(match budget {
        None => format!("counts cover only {windows}, and {counts}"),
        Some(setting::PICTURE_BUDGET) => format!(
            "to cost less, events were counted for only {share} of the time; for exact widths, give -o FILE.svg -o FILE.folded"
        ),
        Some(budget) if gaps.windows == 0 => {
            format!("--budget {budget} left no room for a tracing window in this time")
        }
        Some(budget) => format!(
            "--budget {budget} allowed {windows}, {share} of the time. Counts cover only that, and {counts}"
        ),
    })
}

/// Every caveat that a reader of the profile must know, one per line.
pub fn caveats(profile: &Profile) -> impl Iterator<Item = String> {
    let lost = sentences(profile).map(|sentence| format!("Lost: {sentence}"));
    let windows = coverage(profile).map(|sentence| format!("Note: {sentence}"));
    let notes = caveats::notes(profile).into_iter().map(|note| format!("Note: {note}"));
    let partial = profile.uncovered_ns.iter().filter(|(_, ns)| **ns != 0);
    let partial = partial.map(|(name, &ns)| {
        format!("the {name} collector, for {} of the time", words::duration(ns))
    });
    // Where there was no compaction, nobody misses its exact end.
    let has_compaction =
        Query::threads(profile).list(&STALLS).named(&[collector::COMPACTION]).has_rows();
    let missing = missing_among(&profile.context, move |name| {
        has_compaction || name != collector::COMPACTION_SPAN
    })
    .chain(partial)
    .map(|sentence| format!("Missing: {sentence}"));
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

#[cfg(test)]
mod tests {
    use profiler_common::ledger::Totals;

    use super::*;
    use crate::model::{GroupId, Histogram, Names, families};

    /// Whether a loss is mentioned in a profile of 10,000 syscalls, in which threads were blocked for 100 s
    /// and were not blocked for 1 s, of which `unaccounted_ns` is unaccounted.
    fn is_mentioned(loss: Loss, count: u64, unaccounted_ns: u64) -> bool {
        let mut profile = Profile::new(std::time::UNIX_EPOCH, Context::default());
        let (id, names, mut time) =
            (GroupId::Name("a".into()), Names::default(), Totals::default());
        time[Activity::Blocked as usize] = 100_000_000_000;
        time[Activity::User as usize] = 1_000_000_000 - unaccounted_ns;
        time[Activity::Unaccounted as usize] = unaccounted_ns;
        profile.groups.add_time(&id, &names, &time);
        profile.groups.update(&id, &names, families::SYSCALLS.key("read"), |row| {
            row.latency = Histogram::of(&[1000; 10_000]);
        });
        profile.lose(loss, count);
        sentences(&profile).next().is_some()
    }

    #[test]
    fn a_loss_of_known_size_is_mentioned_from_one_part_in_a_thousand() {
        for loss in [Loss::Unpaired, Loss::SkippedProbes, Loss::ThreadState] {
            assert_eq!([9, 10].map(|count| is_mentioned(loss, count, 0)), [false, true]);
        }
        let missed = [999_999, 1_000_000].map(|ns| is_mentioned(Loss::Transitions, 500, ns));
        assert_eq!(missed, [false, true]);
    }

    #[test]
    fn a_loss_of_unknown_size_is_always_mentioned() {
        let losses = [Loss::NewThreads, Loss::ThreadTime, Loss::LateCpus, Loss::Stacks];
        assert!(losses.into_iter().all(|loss| is_mentioned(loss, 1, 0)));
    }
}
