//! The value that a capture yields. Nothing here touches the kernel.

mod groups;
mod histogram;
mod row;

use std::{collections::BTreeMap, path::PathBuf, time::SystemTime};

use serde::Serialize;

pub use self::{
    groups::{Group, GroupId, Groups, MAX_ROWS, Names, TaskId},
    histogram::Histogram,
    row::{Abi, OTHER, Operation, Partial, Row, Section},
};

/// What happened in one stretch of time.
#[derive(Clone, Debug)]
pub struct Profile {
    pub started_at: SystemTime,
    pub duration_ns: u64,
    pub context: Context,
    pub groups: Groups,
    pub lost: BTreeMap<Loss, u64>,
    /// An estimate: the profiler's own CPU time, and that of the probes in the traced threads.
    pub overhead_ns: u64,
}

/// What holds for a whole capture.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub host: Host,
    pub target: Target,
    pub settings: BTreeMap<String, String>,
    /// The names of the collectors that ran.
    pub collectors: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Host {
    pub name: String,
    pub kernel: String,
    pub cpus: usize,
}

/// What is traced: the union of all the parts, or the whole machine if there are none.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub pids: Vec<u32>,
    pub names: Vec<Vec<u8>>,
    pub cgroups: Vec<PathBuf>,
    /// The program alone: its arguments may hold secrets.
    pub command: Option<PathBuf>,
    /// Whether the descendants of `pids` and `command` are included.
    pub children: bool,
}

impl Target {
    pub fn is_whole_machine(&self) -> bool {
        self.pids.is_empty()
            && self.names.is_empty()
            && self.cgroups.is_empty()
            && self.command.is_none()
    }
}

/// A way in which a profile falls short of exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// Operations that found the kernel's table full.
    MapFull,
    /// Operations of processes that came after [`MAX_ROWS`] was reached.
    RowLimit,
    /// Failures to allocate or to reach a thread's state.
    ThreadState,
    /// Entries without their exit, and the reverse.
    Unpaired,
    /// Runs of a probe that the kernel skipped.
    SkippedProbes,
}

impl Profile {
    pub fn new(started_at: SystemTime, context: Context) -> Self {
        Self {
            started_at,
            duration_ns: 0,
            context,
            groups: Groups::default(),
            lost: BTreeMap::new(),
            overhead_ns: 0,
        }
    }

    pub fn lose(&mut self, loss: Loss, count: u64) {
        if count != 0 {
            *self.lost.entry(loss).or_default() += count;
        }
    }

    /// Every kind of loss that occurred.
    pub fn losses(&self) -> BTreeMap<Loss, u64> {
        let past_limit =
            Some((Loss::RowLimit, self.groups.past_limit)).filter(|(_, count)| *count != 0);
        self.lost.clone().into_iter().chain(past_limit).collect()
    }

    /// Extends this profile by the one that follows it.
    pub fn add(&mut self, later: &Self) {
        self.duration_ns += later.duration_ns;
        self.overhead_ns += later.overhead_ns;
        self.groups.add(&later.groups);
        for (&loss, &count) in &later.lost {
            self.lose(loss, count);
        }
    }
}

/// A name as text. Bytes that are not UTF-8 are spelled `\xff`, so that distinct names stay distinct.
pub fn name_from_bytes(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
        .collect()
}
