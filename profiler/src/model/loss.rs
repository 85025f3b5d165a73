//! The ways in which a capture can miss or merge events. Every output reports those that occurred.

use serde::{Deserialize, Serialize};

/// One way in which a profile falls short of being exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// Operations were summed under `[other]` because the probes' BPF map was full.
    MapFull,
    /// Operations were summed under `[other]` because the profile had reached its size limit.
    RowLimit,
    /// A probe could not allocate or look up a thread's state.
    ThreadState,
    /// A probe could not allocate a thread's state, so the whole thread may be missing. Each such failure
    /// also counts as [`Self::ThreadState`].
    NewThreads,
    /// An operation's start was seen without its end, or its end without its start.
    Unpaired,
    /// The kernel skipped a run of a probe.
    SkippedProbes,
    /// A wake-up or a context switch was missed. The time around it is taken from the scheduler's own
    /// totals, or is unaccounted if they do not explain it.
    Transitions,
    /// An exiting thread's time totals were dropped because the probes' BPF map was full.
    ThreadTime,
    /// A CPU came online, and its page faults were missed until probes were attached to it.
    LateCpus,
    /// Stack samples were dropped because their ring buffer was full.
    Stacks,
    /// Stack samples were truncated because the profile had reached its limit of distinct stacks.
    StackLimit,
    /// Operations were not counted, because a table of the probes had no room even for their sum.
    NoRoom,
    /// A recording from a later release holds kinds of record or of lost event that this release does not know.
    Unknown,
    /// Recordings of the history could not be read, so their time is missing from a sum.
    UnreadableRecordings,
}

impl Loss {
    /// Every reason for which events can be lost or merged during a capture.
    pub const ALL: [Self; 12] = [
        Self::MapFull,
        Self::RowLimit,
        Self::ThreadState,
        Self::NewThreads,
        Self::Unpaired,
        Self::SkippedProbes,
        Self::Transitions,
        Self::ThreadTime,
        Self::LateCpus,
        Self::Stacks,
        Self::StackLimit,
        Self::NoRoom,
    ];

    /// The name of this reason for lost events in recordings, JSON and metrics.
    pub fn name(self) -> String {
        serde_json::to_value(self)
            .ok()
            .and_then(|name| Some(name.as_str()?.to_owned()))
            .unwrap_or_default()
    }
}
