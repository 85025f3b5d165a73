//! The families of operations, such as syscalls, that the diagnosis and specific commands refer to by name.
//!
//! A new collector declares its family of operations in its own file. It only needs an entry here if a
//! general diagnosis rule or a view must single it out.

mod subsystems;

pub use self::subsystems::*;
use super::{
    activity::Activity,
    collector,
    family::{Accounting, Column::*, Detail, Family, Idleness, Metric, OffCpu, Owner, Titles},
    label::LabelType,
};

pub const SYSCALLS: Family = Family {
    name: "syscalls",
    list: "syscalls",
    collector: collector::SYSCALLS,
    owner: Owner::Thread,
    label_name: "syscall",
    label_type: LabelType::Name,
    fixed_labels: &[("abi", "native")],
    accounting: Accounting::Line(Activity::Syscall),
    idleness: |name, _| syscall_idleness(name),
    off_cpu: OffCpu::MeasuredWithScheduler,
    details: &[Detail::Errors, Detail::Uninterruptible],
    titles: Titles::new("call", "calls"),
    columns: &[Count("CALLS"), Rate, Errors, Total, P50, P99, Max],
    metric: Some(Metric {
        name: "syscall_duration_seconds",
        help: "Syscalls that began and ended in a window.",
    }),
    histogram_tag: Some(""),
};

/// Syscalls that were made through the kernel's 32-bit entry point.
pub const COMPAT_SYSCALLS: Family = Family {
    name: "compat",
    fixed_labels: &[("abi", "compat")],
    titles: Titles { suffix: " (32-bit)", ..SYSCALLS.titles },
    histogram_tag: Some(":compat"),
    ..SYSCALLS
};

pub const FAULTS: Family = Family {
    name: "faults",
    list: "faults",
    collector: collector::FAULTS,
    owner: Owner::Thread,
    label_name: "fault",
    label_type: LabelType::OneOf(&["minor", "major"]),
    fixed_labels: &[],
    accounting: Accounting::Line(Activity::Fault),
    idleness: |_, _| Idleness::Never,
    off_cpu: OffCpu::MeasuredWithScheduler,
    details: &[Detail::Parts],
    titles: Titles { qualifier: " faults", ..Titles::new("fault", "faults") },
    columns: &[Count("COUNT"), Rate, Total, P50, P99, Max],
    metric: Some(Metric {
        name: "fault_duration_seconds",
        help: "Page faults that began and ended in a window.",
    }),
    histogram_tag: Some(":fault"),
};

/// The stalls in which a thread compacts or reclaims memory before it can allocate any.
pub const STALLS: Family = Family {
    name: "stalls",
    list: "stalls",
    collector: collector::STALLS,
    label_name: "stall",
    label_type: LabelType::OneOf(&["compaction", "reclaim"]),
    accounting: Accounting::Nested,
    off_cpu: OffCpu::NeverMeasured,
    titles: Titles::new("stall", "stalls"),
    metric: Some(Metric {
        name: "stall_duration_seconds",
        help: "Stalls on memory that began and ended in a window.",
    }),
    histogram_tag: Some(":stall"),
    ..FAULTS
};

/// The syscalls that wait on a futex, by the futex's address.
pub const FUTEXES: Family = Family {
    name: "futexes",
    list: "futexes",
    collector: collector::FUTEX,
    owner: Owner::Thread,
    label_name: "futex",
    label_type: LabelType::Address,
    fixed_labels: &[],
    accounting: Accounting::Repeated,
    idleness: |_, _| Idleness::UnlessBrief,
    off_cpu: OffCpu::AlwaysMeasured,
    details: &[Detail::Wakers],
    titles: Titles::new("wait", "waits"),
    columns: &[Count("WAITS"), Timeouts, Total, Blocked, RunQueue, P99],
    metric: Some(Metric {
        name: "futex_wait_duration_seconds",
        help: "Futex waits that began and ended in a window.",
    }),
    histogram_tag: Some(":futex"),
};

/// The name under which a softirq's breakdown lists the runs in the CPU's ksoftirqd thread.
pub const KSOFTIRQD: &str = "ksoftirqd";

pub const SOFTIRQS: Family = Family {
    name: "softirqs",
    list: "softirqs",
    collector: collector::SOFTIRQS,
    owner: Owner::Cpu,
    label_name: "softirq",
    label_type: LabelType::Name,
    fixed_labels: &[],
    accounting: Accounting::Line(Activity::Irq),
    idleness: |_, _| Idleness::Never,
    off_cpu: OffCpu::NeverMeasured,
    details: &[],
    titles: Titles::new("softirq", "softirqs"),
    columns: &[
        Count("COUNT"),
        Total,
        Part { name: KSOFTIRQD, heading: "KSOFTIRQD" },
        P50,
        P99,
        Max,
    ],
    metric: None,
    histogram_tag: Some(":softirq"),
};

pub const HARDIRQS: Family = Family {
    name: "hardirqs",
    list: "hardirqs",
    collector: collector::HARDIRQS,
    label_name: "hardirq",
    titles: Titles::new("hardirq", "hardirqs"),
    columns: FAULTS.columns,
    histogram_tag: Some(":hardirq"),
    ..SOFTIRQS
};

/// Every family of operations in this file, in the order in which outputs list them.
pub const STANDARD: &[&Family] =
    &[&SYSCALLS, &COMPAT_SYSCALLS, &FAULTS, &STALLS, &FUTEXES, &SOFTIRQS, &HARDIRQS];

/// The one place that decides, for each syscall, whether sleeping in it is only waiting for work.
fn syscall_idleness(name: &str) -> Idleness {
    /// Threads wait for locks in these syscalls, but they also wait for work in them.
    const LOCKS: [&str; 6] =
        ["futex", "futex_time64", "futex_wait", "futex_waitv", "semop", "semtimedop"];
    /// A syscall whose name contains one of these words cannot wait for work.
    const NEVER_IDLE: [&str; 8] =
        ["sync", "pread", "pwrite", "fallocate", "truncate", "unlink", "flock", "fcntl"];
    /// A syscall whose name contains one of these words spends most of its time waiting for work.
    const USUALLY_IDLE: [&str; 11] = [
        "poll",
        "select",
        "sleep",
        "pause",
        "wait",
        "accept",
        "sigsuspend",
        "getevents",
        "restart_syscall",
        "recv",
        "io_uring_enter",
    ];
    let contains_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    if LOCKS.contains(&name) {
        Idleness::UnlessBrief
    } else if contains_any(&NEVER_IDLE) {
        Idleness::Never
    } else if contains_any(&USUALLY_IDLE) {
        Idleness::Usually
    } else {
        Idleness::Sometimes
    }
}
