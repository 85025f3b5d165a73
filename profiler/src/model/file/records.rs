//! The records of format version 1. They are apart from the types in memory, so that those can change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Abi, Activity, Mode, Origin, Section};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// The first, and the only one.
    Capture(Box<Capture>),
    /// The rows that follow are its own.
    Group(Group),
    Cpu(Cpu),
    Row(Box<Row>),
    /// The stacks that follow are its own.
    Sampled(Id),
    /// A name, and an index into [`ORIGINS`]. These are numbered from 0.
    Frame(String, u8),
    /// How many nodes back its parent is, and its frame. These are numbered from 1, after the root.
    Nodes(Vec<(u32, u32)>),
    /// A node, an index into [`LINES`], nanoseconds and samples.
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
    /// The mode, the frequency, and whether by cycles.
    pub sampling: Option<(Mode, u32, bool)>,
    pub daemons: BTreeMap<String, BTreeMap<String, u64>>,
    pub lost: BTreeMap<String, u64>,
    pub counters: BTreeMap<String, u64>,
    pub notes: Vec<String>,
    pub unnamed: BTreeMap<String, String>,
}

/// A task is its id, if it has one, and its start.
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
    /// By the names in [`LINES`].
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
    /// A name from [`SECTIONS`].
    pub list: String,
    pub name: String,
    /// How far each bucket is past the one before, or past 0, and its count.
    pub buckets: Vec<(u16, u64)>,
    pub total_ns: u64,
    pub max_ns: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub errors: BTreeMap<u16, u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u64,
    /// A count and nanoseconds, as are the parts.
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: (u64, u64),
    #[serde(skip_serializing_if = "is_default")]
    pub blocked_ns: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub uninterruptible_ns: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub runqueue_ns: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub parts: BTreeMap<String, (u64, u64)>,
    /// A name and a lead, by thread id.
    #[serde(skip_serializing_if = "is_default")]
    pub wakers: BTreeMap<u32, (String, u64)>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A reader passes over a record of any other kind.
pub const KINDS: [&str; 8] =
    ["capture", "group", "cpu", "row", "sampled", "frame", "nodes", "stacks"];

pub const SECTIONS: &[(&str, Section)] = &[
    ("syscalls", Section::Syscalls(Abi::Native)),
    ("compat", Section::Syscalls(Abi::Compat)),
    ("faults", Section::Faults),
    ("stalls", Section::Stalls),
    ("futexes", Section::Futexes),
    ("softirqs", Section::Softirqs),
    ("hardirqs", Section::Hardirqs),
    ("waits", Section::Waits),
    ("queries", Section::Queries),
];

pub const ORIGINS: &[Origin] = &[Origin::User, Origin::Kernel, Origin::Interrupt, Origin::Label];

pub const LINES: [(&str, Activity); 9] = [
    ("user", Activity::User),
    ("syscall", Activity::Syscall),
    ("fault", Activity::Fault),
    ("irq", Activity::Irq),
    ("kernel_other", Activity::KernelOther),
    ("runqueue", Activity::RunQueue),
    ("blocked", Activity::Blocked),
    ("unaccounted", Activity::Unaccounted),
    ("entry", Activity::Entry),
];
