//! The value that a capture yields. Nothing here touches the kernel.

#[cfg(test)]
pub mod arbitrary;
pub mod file;
mod groups;
mod histogram;
mod ledger;
mod row;
mod stacks;
mod sum;
mod tree;

use std::{collections::BTreeMap, path::PathBuf, time::SystemTime};

use serde::{Deserialize, Serialize};

pub use self::{
    groups::{Group, GroupId, Groups, MAX_GROUP_ROWS, MAX_ROWS, Names, Rows, TaskId},
    histogram::Histogram,
    ledger::Ledger,
    row::{Abi, OTHER, Operation, Partial, Row, Section},
    stacks::{Activity, MAX_STACK_ENTRIES, Mode, Sampling, Stacks, Weight},
    tree::{Frame, Node, Origin, Tree},
};

/// What happened in one stretch of time.
#[derive(Clone, Debug)]
pub struct Profile {
    pub started_at: SystemTime,
    /// The time in which the collectors ran. Rates are over this.
    pub duration_ns: u64,
    pub context: Context,
    pub groups: Groups,
    pub stacks: Stacks,
    pub cpus: BTreeMap<u32, Cpu>,
    /// The work of the kernel's memory threads: counters by name, for each.
    pub daemons: BTreeMap<String, BTreeMap<String, u64>>,
    /// What the kernel's own counters gained, by the names in [`counter`].
    pub counters: BTreeMap<String, u64>,
    pub lost: BTreeMap<Loss, u64>,
    /// In a sum: the time in which each collector was not running.
    pub uncovered_ns: BTreeMap<String, u64>,
    /// An estimate: the profiler's own CPU time, and that of the probes in the traced threads.
    pub overhead_ns: u64,
}

/// What holds for a whole capture.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub host: Host,
    pub target: Target,
    pub settings: BTreeMap<String, String>,
    /// Those that were asked for, each with the reason if it could not run.
    pub collectors: BTreeMap<String, Option<String>>,
    pub prices: Prices,
    pub sampling: Option<Sampling>,
    /// What a reader should know of the capture.
    pub notes: Vec<String>,
}

impl Context {
    pub fn has(&self, collector: &str) -> bool {
        self.collectors.get(collector).is_some_and(Option::is_none)
    }
}

/// The names of the settings that views look for.
pub mod setting {
    pub const PTI: &str = "cpu.pti";
    /// A prefix.
    pub const VULNERABILITY: &str = "vulnerability.";
    pub const GOVERNOR: &str = "cpu.governor";
    pub const HARDWARE_KHZ: &str = "cpu.hardware_max_khz";
    /// The prefix of those that are numbers, and never quite the same twice.
    pub const MEASURED: &str = "measured.";
    pub const CPU_MHZ: &str = "measured.cpu_mhz";
    pub const SYSCALL_NS: &str = "measured.syscall_ns";
    pub const FAULT_NS: &str = "measured.fault_ns";
    pub const SWITCH_NS: &str = "measured.switch_ns";
    pub const LOOP_NS: &str = "measured.loop_ns";
    pub const STEAL: &str = "measured.steal_percent";
}

/// The names of the counters.
pub mod counter {
    /// Of the quota of the target's cgroup, or of the ancestor that is throttled most.
    pub const PERIODS: &str = "cgroup.periods";
    pub const THROTTLED_PERIODS: &str = "cgroup.throttled_periods";
    pub const THROTTLED_NS: &str = "cgroup.throttled_ns";
    /// In a profile that is made of windows: how many, and the time between them.
    pub const WINDOWS: &str = "watch.windows";
    pub const GAPS_NS: &str = "watch.gaps_ns";
    /// The prefix of those that cover the gaps too. They are the whole machine's.
    pub const MACHINE: &str = "machine.";
}

/// The names of the collectors.
pub mod collector {
    pub const SYSCALLS: &str = "syscalls";
    pub const SCHEDULER: &str = "scheduler";
    pub const TIME: &str = "time";
    pub const FUTEX: &str = "futex";
    pub const FAULTS: &str = "faults";
    pub const FAULT_KINDS: &str = "fault_kinds";
    pub const STALLS: &str = "stalls";
    pub const COMPACTION_SPAN: &str = "compaction_span";
    pub const SOFTIRQS: &str = "softirqs";
    pub const HARDIRQS: &str = "hardirqs";
    pub const POSTGRES: &str = "postgres";
    pub const STACKS: &str = "stacks";
    pub const USER_STACKS: &str = "user_stacks";
    pub const MAPPINGS: &str = "mappings";
}

/// Measured on the cheapest syscall, before the capture.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Prices {
    /// Into the kernel and back, with no probe attached: the fastest of several batches.
    pub entry_ns: u64,
    /// How much slower the median batch was.
    pub entry_spread_ns: u64,
    /// What the probes add.
    pub probes_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Cpu {
    pub idle_ns: u64,
    pub steal_ns: u64,
    pub rows: Rows,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    /// Gaps in a ledger, whose time is unaccounted.
    Transitions,
    /// Exiting threads whose ledger found the kernel's table full.
    ThreadTime,
    /// CPUs that came online, and whose faults were missed for a moment.
    LateCpus,
    /// Records of stacks that found the ring full.
    Stacks,
    /// Samples that came after [`MAX_STACK_ENTRIES`] was reached.
    StackLimit,
    /// In a recording from a later release: losses and records of kinds that this one does not know.
    Unknown,
}

impl Loss {
    /// Those that a capture can have.
    pub const ALL: [Self; 10] = [
        Self::MapFull,
        Self::RowLimit,
        Self::ThreadState,
        Self::Unpaired,
        Self::SkippedProbes,
        Self::Transitions,
        Self::ThreadTime,
        Self::LateCpus,
        Self::Stacks,
        Self::StackLimit,
    ];

    pub fn name(self) -> String {
        serde_json::to_value(self)
            .ok()
            .and_then(|name| Some(name.as_str()?.to_owned()))
            .unwrap_or_default()
    }
}

impl Profile {
    pub fn new(started_at: SystemTime, context: Context) -> Self {
        Self {
            started_at,
            duration_ns: 0,
            context,
            groups: Groups::default(),
            stacks: Stacks::default(),
            cpus: BTreeMap::new(),
            daemons: BTreeMap::new(),
            counters: BTreeMap::new(),
            lost: BTreeMap::new(),
            uncovered_ns: BTreeMap::new(),
            overhead_ns: 0,
        }
    }

    pub fn lose(&mut self, loss: Loss, count: u64) {
        if count != 0 {
            let sum = self.lost.entry(loss).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    /// The ledger cannot see the kernel's work on the way back to user mode, so what the samples
    /// show of it is moved out of user time.
    pub fn move_returning_time(&mut self, returning_ns: &BTreeMap<GroupId, u64>) {
        returning_ns.iter().for_each(|(id, &ns)| self.groups.move_user_time(id, ns));
    }

    /// Every kind of loss that occurred.
    pub fn losses(&self) -> BTreeMap<Loss, u64> {
        let past_limit =
            [(Loss::RowLimit, self.groups.past_limit), (Loss::StackLimit, self.stacks.past_limit)]
                .into_iter()
                .filter(|(_, count)| *count != 0);
        self.lost.clone().into_iter().chain(past_limit).collect()
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.counters.get(name).copied().unwrap_or(0)
    }

    /// Whether the collectors ran only in windows. Stacks on a CPU then cover more than the ledger.
    pub fn has_gaps(&self) -> bool {
        self.counters.contains_key(counter::GAPS_NS)
    }

    /// Whether it is a span of history in which no window fell.
    pub fn is_one_gap(&self) -> bool {
        self.has_gaps() && self.duration_ns == 0
    }

    /// From its start to its end.
    pub fn span_ns(&self) -> u64 {
        self.duration_ns + self.counter(counter::GAPS_NS)
    }

    pub fn covered_ns(&self, collector: &str) -> u64 {
        let uncovered_ns = self.uncovered_ns.get(collector).copied().unwrap_or(0);
        let is_lasting = [collector::STACKS, collector::USER_STACKS].contains(&collector);
        let ns = if is_lasting { self.span_ns() } else { self.duration_ns };
        if self.context.has(collector) { ns.saturating_sub(uncovered_ns) } else { 0 }
    }

    /// The machine's, and those that the capture itself measured.
    pub fn settings(&self) -> BTreeMap<String, String> {
        let mut settings = self.context.settings.clone();
        settings.insert(setting::SYSCALL_NS.to_owned(), self.context.prices.entry_ns.to_string());
        if !self.cpus.is_empty() {
            let stolen_ns: u64 = self.cpus.values().map(|cpu| cpu.steal_ns).sum();
            let share = stolen_ns as f64 / self.duration_ns.max(1) as f64 / self.cpus.len() as f64;
            settings.insert(setting::STEAL.to_owned(), format!("{:.1}", 100.0 * share));
        }
        settings
    }
}

/// A name as text. Bytes that are not UTF-8 are spelled `\xff`, so that distinct names stay distinct.
pub fn name_from_bytes(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
        .collect()
}
