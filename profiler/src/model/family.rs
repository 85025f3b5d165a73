//! Families: the declarations that describe each kind of timed operation.
//!
//! Every row of measurements has a [`Key`], which is a family (such as syscalls) and a label (such as
//! `read`). Summing, recordings, JSON, tables, `diff` and metrics all work from the family's
//! declaration, so a new family needs no change to them.

use std::{cmp::Ordering, fmt};

use super::{
    activity::Activity,
    label::{Label, LabelType},
};

/// Declares one kind of timed operation, such as syscalls or page faults.
///
/// To show new operations in an existing table and JSON list, start from the family that is shown
/// there: `Family { name: "mine", collector: "mine", ..families::STALLS }`.
pub struct Family {
    /// The name of this family of operations in recordings. It is unique, and never changes once it is
    /// released.
    pub name: &'static str,
    /// The JSON list and the table that show these operations. Several families of operations can share one.
    pub list: &'static str,
    /// The name of the collector that measures these operations.
    pub collector: &'static str,
    pub owner: Owner,
    /// What one of these operations is identified by, such as "syscall". It names the table's first
    /// column, the Prometheus label, and the `kind` in a diff.
    pub label_name: &'static str,
    pub label_type: LabelType,
    /// Constant fields, as names and values, that each of these operations carries in JSON.
    pub fixed_labels: &'static [(&'static str, &'static str)],
    pub accounting: Accounting,
    /// Says whether sleep in an operation is only waiting for work, given the operation's name, such as
    /// "read", and the role of its process.
    pub idleness: fn(&str, Option<&str>) -> Idleness,
    pub off_cpu: OffCpu,
    /// The optional figures, such as failures, that are measured for these operations.
    pub details: &'static [Detail],
    pub titles: Titles,
    /// The columns of the table of these operations, after the first, which names the operation.
    pub columns: &'static [Column],
    /// The Prometheus histogram that `profiler watch` exports for these operations, if there is one.
    pub metric: Option<Metric>,
    /// The suffix of these operations' tags in an HdrHistogram log, or `None` if they have no histogram.
    pub histogram_tag: Option<&'static str>,
}

/// Whether a family of operations is measured per thread or per CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Thread,
    Cpu,
}

/// Whether the time in one kind of operation, such as syscalls or page faults, may be added to a thread's
/// total. Kinds can overlap (a futex wait is also a syscall), and a total must count each moment once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Accounting {
    /// The operations' time on a CPU makes up this category of thread time, and counts as a process's cost.
    Line(Activity),
    /// The operations happen inside other operations, as a memory stall does inside a page fault. They
    /// are compared in a diff, but adding them to a total would count their time twice.
    Nested,
    /// The operations are already counted under another key, as futex waits are also counted as
    /// syscalls. They have a table, but are left out of costs and diffs.
    Repeated,
    /// The operations are a server's syscalls, keyed by the reason that the server gives for each, such as a
    /// PostgreSQL wait event. The reasons decide which of the server's sleep is a cost.
    Reasons,
    /// Like `Repeated`, but shown by the application-specific code (such as PostgreSQL's) that declares them.
    Enriched,
}

/// The name under which a server's sleep is judged and shown when the server gave no reason for it.
pub const NO_REASON: &str = "no wait event";

/// A futex or a semaphore is taken for a lock only if its waits are shorter than this on average.
pub const USUAL_LOCK_WAIT_NS: u64 = 100_000_000;

/// Whether a thread that sleeps inside an operation is only waiting for work. Uninterruptible sleep, such as
/// a wait for a disk, never is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idleness {
    /// All of the sleep delays the thread's work, and an operation that does not end is hung.
    Never,
    /// A brief sleep waits for a lock. A long one waits for work.
    UnlessBrief,
    /// The operation does work of its own, but can also wait for work, as `read` does on a socket.
    Sometimes,
    /// The operation exists to wait, as `poll` does.
    Usually,
    /// For a server's reason that stands for a syscall's own work, such as a write to a file. The sleep is a
    /// cost, and is counted under the syscall.
    LikeItsSyscall,
}

/// Says when the time of a family of operations is split into on a CPU, blocked and runnable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffCpu {
    NeverMeasured,
    MeasuredWithScheduler,
    AlwaysMeasured,
}

/// A figure that is measured only for some families of operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The number of failed operations, which `profiler watch` exports as a Prometheus counter.
    Errors,
    /// The part of the blocked time that was uninterruptible.
    Uninterruptible,
    /// The number of waits that timed out, and the thread that ended most waits.
    Wakers,
    /// A breakdown of an operation by kind or outcome, which tables list under the operation's row.
    Parts,
    /// A further sum with this name, such as of bytes.
    Amount(&'static str),
    /// The thread that held a lock for most of the time that was spent waiting for it.
    Owners,
    /// The number of dropped packets for each of the kernel's reasons, which the row keeps as its parts.
    Drops,
    /// The operations are only counted, so they have no latencies.
    Untimed,
}

/// The words that outputs use for a family of operations, such as syscalls.
#[derive(Clone, Copy)]
pub struct Titles {
    /// The singular and plural nouns for an operation, such as "call" and "calls".
    pub noun: [&'static str; 2],
    /// Text that always follows an operation's name, such as " (32-bit)".
    pub suffix: &'static str,
    /// Text that follows an operation's name where other kinds are listed too, as " faults" follows "minor".
    pub qualifier: &'static str,
}

impl Titles {
    pub const fn new(singular: &'static str, plural: &'static str) -> Self {
        Self { noun: [singular, plural], suffix: "", qualifier: "" }
    }
}

/// A column in a table of operations, such as the syscall table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// The number of finished operations, under this heading.
    Count(&'static str),
    Rate,
    Errors,
    Timeouts,
    Total,
    OnCpu,
    /// The same time as [`Self::OnCpu`], for a wait for a lock.
    Spinning,
    /// The time blocked and in the run queue together.
    Sleeping,
    Blocked,
    RunQueue,
    /// The time in one named part of an operation's breakdown by kind or outcome.
    Part {
        name: &'static str,
        heading: &'static str,
    },
    /// The mean of one of the row's amounts over its finished operations.
    Mean {
        name: &'static str,
        heading: &'static str,
        unit: Unit,
    },
    P50,
    P99,
    Max,
}

/// What an amount measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    Time,
}

/// A Prometheus metric's name, without the `profiler_` prefix, and its help text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
}

impl Family {
    /// The key that identifies one operation of this family, such as the syscall `read`.
    pub fn key(&'static self, label: impl Into<Label>) -> Key {
        Key { family: self, label: label.into() }
    }

    pub fn has(&self, detail: Detail) -> bool {
        self.details.contains(&detail)
    }

    /// The value that tells this family from the others in its list, such as "read" among block requests.
    pub fn variant(&self) -> &'static str {
        self.fixed_labels.first().map_or("", |&(_, value)| value)
    }

    /// Whether the generic tables and JSON lists show this family of operations.
    pub fn is_listed(&self) -> bool {
        !matches!(self.accounting, Accounting::Reasons | Accounting::Enriched)
    }
}

impl fmt::Debug for Family {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Family {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Family {}

impl PartialOrd for Family {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Families of operations sort by their category of thread time, so that table rows with equal times
/// keep a familiar order.
impl Ord for Family {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.accounting, self.name).cmp(&(other.accounting, other.name))
    }
}

/// Identifies one operation, such as the syscall `read`, among the measurements of a process or a CPU.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub family: &'static Family,
    pub label: Label,
}

impl Key {
    /// The operation's name in a table of its own kind, such as "minor" in the table of page faults.
    pub fn title(&self) -> String {
        format!("{}{}", self.label, self.family.titles.suffix)
    }

    /// The operation's name beside operations of other kinds, such as "minor faults".
    pub fn full_title(&self) -> String {
        self.title() + self.family.titles.qualifier
    }
}
