//! The records that a block of a recording holds, one per line of JSON.
//!
//! These types define the file format. They are separate from the model's types, so that the model can
//! change without changing the format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{activity::Mode, tree::Origin};

/// The names under which a capture's `counters` hold its number of windows and the time between them.
pub const WINDOWS: &str = "watch.windows";
pub const GAPS_NS: &str = "watch.gaps_ns";
/// The collector that a role comes from when its record names none, as no version 1 record does.
pub const DEFAULT_ROLE_SOURCE: &str = "postgres";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// The block's context and totals. Every block starts with exactly one such record.
    Capture(Box<Capture>),
    /// A process, a thread or a name. The rows that follow belong to this group.
    Group(Group),
    /// A CPU. The rows that follow belong to this CPU.
    Cpu(Cpu),
    Row(Box<Row>),
    /// The group that the following `Stacks` records belong to.
    Sampled(Id),
    /// A frame's name and the index of its origin in [`ORIGINS`]. Frames are numbered from 0.
    Frame(String, u8),
    /// Nodes of the call tree, numbered from 1 after the root. Each is the distance back to its
    /// parent's number, and the number of its frame.
    Nodes(Vec<(u32, u32)>),
    /// Stack weights. Each is a node, an index into `Activity::ALL`, nanoseconds and a count of samples.
    Stacks(Vec<(u32, u8, u64, u64)>),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Capture {
    pub started_at_ns: u64,
    pub duration_ns: u64,
    pub overhead_ns: u64,
    pub host: String,
    pub kernel: String,
    pub cpus: u32,
    pub pids: Vec<u32>,
    pub names: Vec<String>,
    pub cgroups: Vec<String>,
    pub command: Option<String>,
    pub children: bool,
    pub settings: BTreeMap<String, String>,
    pub collectors: BTreeMap<String, Option<String>>,
    pub uncovered_ns: BTreeMap<String, u64>,
    pub entry_ns: u64,
    pub entry_spread_ns: u64,
    pub probes_ns: u64,
    /// The mode and frequency of stack sampling, and whether the cycle counter triggered it.
    pub sampling: Option<(Mode, u32, bool)>,
    pub daemons: BTreeMap<String, BTreeMap<String, u64>>,
    pub lost: BTreeMap<String, u64>,
    pub counters: BTreeMap<String, u64>,
    pub notes: Vec<String>,
    /// Advice on how to get symbols, for each file that has unnamed frames.
    pub unnamed: BTreeMap<String, String>,
    /// In the first block of a version 2 file, the number of slices that follow it.
    #[serde(skip_serializing_if = "is_default")]
    pub slices: u64,
    /// In a slice, whether `settings` is left empty because the previous slice has the same ones.
    #[serde(skip_serializing_if = "is_default")]
    pub same_settings: bool,
}

/// Identifies a group. A process or a thread is given by its id, if known, and its start time.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Id {
    Process(Option<u32>, u64),
    Thread(Option<u32>, u64, Option<u32>, u64),
    Name(String),
    Other,
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub id: Id,
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub thread_name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<String>,
    /// The collector that recognised the role, unless that is [`DEFAULT_ROLE_SOURCE`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub role_source: Option<String>,
    /// The ledger, by the names that `Activity::name` gives.
    pub time_ns: BTreeMap<String, u64>,
    pub turns: u64,
    pub crossings: u64,
    pub probes_ns: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Cpu {
    pub cpu: u32,
    pub idle_ns: u64,
    pub steal_ns: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    /// The name of the row's family.
    pub list: String,
    /// The row's label, as text.
    pub name: String,
    /// The histogram. Each pair is a bucket's index minus the previous pair's index, and its count.
    pub buckets: Vec<(u16, u64)>,
    pub total_ns: u64,
    pub max_ns: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub errors: BTreeMap<u16, u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u64,
    /// A count and a time in nanoseconds, like `in_progress` and each of `parts`.
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: (u64, u64),
    #[serde(skip_serializing_if = "is_default")]
    pub in_progress: (u64, u64),
    #[serde(skip_serializing_if = "is_default")]
    pub blocked_ns: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub uninterruptible_ns: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub runqueue_ns: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub parts: BTreeMap<String, (u64, u64)>,
    /// Each waking thread's name and lower bound of wake-ups, by thread id.
    #[serde(skip_serializing_if = "is_default")]
    pub wakers: BTreeMap<u32, (String, u64)>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The kinds of record that this release knows. A reader skips and counts records of other kinds.
pub const KINDS: [&str; 8] =
    ["capture", "group", "cpu", "row", "sampled", "frame", "nodes", "stacks"];

/// The origins of frames, in the order in which records number them.
pub const ORIGINS: &[Origin] = &[Origin::User, Origin::Kernel, Origin::Interrupt, Origin::Label];
