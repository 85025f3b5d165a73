//! Families: the declarations that describe each kind of timed operation.
//!
//! Every measured row has a [`Key`], which is a family and a label. Summing, recordings, JSON, tables,
//! `diff` and metrics all work from the family's declaration, so a new family needs no change to them.

use std::{cmp::Ordering, fmt};

use super::{
    activity::Activity,
    label::{Label, LabelType},
};

/// Declares one kind of timed operation, such as syscalls or page faults.
///
/// To add rows to an existing list, start from that list's family:
/// `Family { name: "mine", collector: "mine", ..families::STALLS }`.
pub struct Family {
    /// The family's name in recordings. It is unique, and never changes once it is released.
    pub name: &'static str,
    /// The JSON list and the table that show the family's rows. Several families can share a list.
    pub list: &'static str,
    /// The name of the collector that measures the family.
    pub collector: &'static str,
    pub owner: Owner,
    /// What the label is called, such as "syscall". It names the table's first column, the label
    /// of the metric, and the `kind` in a diff.
    pub label_name: &'static str,
    pub label_type: LabelType,
    /// Names and values that every row of the family carries in JSON.
    pub fixed_labels: &'static [(&'static str, &'static str)],
    pub accounting: Accounting,
    /// Says how much of an operation's sleep is idle, given the name in the operation's label.
    pub idleness: fn(&str) -> Idleness,
    pub off_cpu: OffCpu,
    /// The optional figures that the family's rows hold.
    pub details: &'static [Detail],
    pub titles: Titles,
    /// The columns of the family's table, after the label.
    pub columns: &'static [Column],
    /// The Prometheus histogram that `watch` exports for the family, if there is one.
    pub metric: Option<Metric>,
    /// The ending of a row's tag in an HdrHistogram log, or `None` if rows have no histogram.
    pub histogram_tag: Option<&'static str>,
}

/// Whether a family's rows belong to threads or to CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Thread,
    Cpu,
}

/// How a family's time relates to the ledger and to other families.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Accounting {
    /// The rows' time on a CPU makes up this line of the ledger. They count toward a process's costs.
    Line(Activity),
    /// The operations happen inside those of other families, as a stall does inside a page fault.
    /// They are compared in a diff, but adding them to a total would count their time twice.
    Nested,
    /// The rows repeat another family's operations under a different label, as futex waits repeat
    /// syscalls. They have a table, but are left out of costs and diffs.
    Repeated,
    /// Like `Repeated`, but the enricher that declares the family also presents it.
    Enriched,
}

/// How much of an operation's time is only waiting for work, and therefore is not a cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Idleness {
    pub sleep: Sleep,
    /// Whether an operation that never ends is hung, rather than waiting for work.
    pub can_hang: bool,
    /// Whether to treat the whole operation as idle when its sleep was not measured separately.
    pub is_usually_idle: bool,
}

impl Idleness {
    /// The idleness of an operation whose time is all a cost, such as a page fault.
    pub const NEVER: Self = Self { sleep: Sleep::Cost, can_hang: true, is_usually_idle: false };
}

/// What it means when a thread sleeps inside an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// All of the sleep is a cost.
    Cost,
    /// A short sleep waits for a lock, and is a cost. A long one waits for work.
    CostIfShort,
    /// Only uninterruptible sleep, such as a wait for a disk, is a cost.
    CostIfUninterruptible,
}

/// When a family's rows divide their time into on a CPU, blocked and runnable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffCpu {
    NeverMeasured,
    MeasuredWithScheduler,
    AlwaysMeasured,
}

/// A figure that only some families measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Failures, which `watch` exports as a counter.
    Errors,
    /// The part of the blocked time that was uninterruptible.
    Uninterruptible,
    /// Timeouts, and the thread that ended most waits.
    Wakers,
    /// A breakdown by kind or outcome, which tables list under each row.
    Parts,
}

/// The words that outputs use for a family.
#[derive(Clone, Copy)]
pub struct Titles {
    /// The singular and plural nouns for an operation, such as "call" and "calls".
    pub noun: [&'static str; 2],
    /// Text that always follows a row's label, such as " (32-bit)".
    pub suffix: &'static str,
    /// Text that follows a row's label outside the family's own table, such as " faults".
    pub qualifier: &'static str,
}

impl Titles {
    pub const fn new(singular: &'static str, plural: &'static str) -> Self {
        Self { noun: [singular, plural], suffix: "", qualifier: "" }
    }
}

/// A column in a table of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// The number of finished operations, under this heading.
    Count(&'static str),
    Rate,
    Errors,
    Timeouts,
    Total,
    OnCpu,
    Blocked,
    RunQueue,
    /// The time in one named part of the row.
    Part {
        name: &'static str,
        heading: &'static str,
    },
    P50,
    P99,
    Max,
}

/// A Prometheus metric's name, without the `profiler_` prefix, and its help text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
}

impl Family {
    /// The key of this family's row with the given label.
    pub fn key(&'static self, label: impl Into<Label>) -> Key {
        Key { family: self, label: label.into() }
    }

    pub fn has(&self, detail: Detail) -> bool {
        self.details.contains(&detail)
    }

    /// Whether the general tables and JSON lists show this family.
    pub fn is_listed(&self) -> bool {
        self.accounting != Accounting::Enriched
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

/// Families sort by their place in the ledger, so that rows with equal times keep a familiar order.
impl Ord for Family {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.accounting, self.name).cmp(&(other.accounting, other.name))
    }
}

/// Identifies a row among those of one process or CPU.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub family: &'static Family,
    pub label: Label,
}

impl Key {
    /// The row's name in its family's own table, such as "minor".
    pub fn title(&self) -> String {
        format!("{}{}", self.label, self.family.titles.suffix)
    }

    /// The row's name beside rows of other families, such as "minor faults".
    pub fn full_title(&self) -> String {
        self.title() + self.family.titles.qualifier
    }
}
