//! The families of the operations beneath a syscall: block requests, the sleeps of syncs and writes, waits for
//! kernel locks, TCP segments, calls of kernel functions, and TLB shootdowns.
//!
//! All of their time is also counted elsewhere, or is no thread's time at all, so none of it is a cost of its own.

use profiler_common::locks;

use crate::model::{
    collector,
    family::{
        Accounting, Column::*, Detail, Family, Idleness, Metric, OffCpu, Owner, Titles, Unit,
    },
    label::LabelType,
};

/// The names of the sums that these families keep beside their histograms. They appear in recordings and in JSON.
pub mod amount {
    pub const BYTES: &str = "bytes";
    pub const QUEUED_NS: &str = "queued_ns";
    pub const DEVICE_NS: &str = "device_ns";
    pub const REQUEUES: &str = "requeues";
    pub const RUNQUEUE_AFTER_NS: &str = "runqueue_after_ns";
    pub const OPENED: &str = "opened";
    pub const FAILED: &str = "failed";
    pub const SENT_BYTES: &str = "sent_bytes";
    pub const RECEIVED_BYTES: &str = "received_bytes";
    pub const RETRANSMISSIONS: &str = "retransmissions";
    pub const WINDOW_LIMITED_NS: &str = "window_limited_ns";
    pub const HELD_WRITES: &str = "held_writes";
    pub const HELD_NS: &str = "held_ns";
    pub const LISTEN_OVERFLOWS: &str = "listen_overflows";
    pub const MISSED_RETURNS: &str = "missed_returns";
}

/// How the name of a group of requests begins that the kernel submitted for a cgroup. The cgroup's path follows.
pub const CGROUP_PREFIX: &str = "cgroup ";

/// The name of the group of requests that were made before the probes were attached, by anyone.
pub const OLDER_REQUESTS: &str = "[in flight at the start]";

const BASE: Family = Family {
    name: "",
    list: "",
    collector: "",
    owner: Owner::Thread,
    label_name: "",
    label_type: LabelType::Name,
    fixed_labels: &[],
    accounting: Accounting::Repeated,
    idleness: |_, _| Idleness::Never,
    off_cpu: OffCpu::NeverMeasured,
    details: &[],
    titles: Titles::new("", ""),
    columns: &[],
    metric: None,
    histogram_tag: None,
};

/// Declares a family that shares the list of another, and differs from it in one constant label.
macro_rules! variant {
    ($base:expr, $list:literal, $label:literal = $value:literal, $suffix:literal $(, $field:ident: $more:expr)*) => {
        Family {
            name: concat!($list, ".", $value),
            list: $list,
            fixed_labels: &[($label, $value)],
            titles: Titles { suffix: $suffix, ..$base.titles },
            histogram_tag: Some(concat!(":", $list, ".", $value)),
            $($field: $more,)*
            ..$base
        }
    };
}

const REQUEST: Family = Family {
    collector: collector::DISK,
    label_name: "device",
    label_type: LabelType::Device,
    details: &[
        Detail::Amount(amount::BYTES),
        Detail::Amount(amount::QUEUED_NS),
        Detail::Amount(amount::DEVICE_NS),
        Detail::Amount(amount::REQUEUES),
    ],
    titles: Titles::new("disk request", "disk requests"),
    columns: &[
        Count("COUNT"),
        Mean { name: amount::BYTES, heading: "SIZE", unit: Unit::Bytes },
        Mean { name: amount::QUEUED_NS, heading: "QUEUED", unit: Unit::Time },
        Mean { name: amount::DEVICE_NS, heading: "ON DEVICE", unit: Unit::Time },
        P99,
        Max,
    ],
    ..BASE
};

pub const DISK_READS: Family = variant!(REQUEST, "disk_requests", "operation" = "read", " read", metric: Some(Metric {
    name: "disk_read_duration_seconds",
    help: "Block requests to read that began and ended in a window.",
}));
const DISK_WRITES: Family = variant!(REQUEST, "disk_requests", "operation" = "write", " write", metric: Some(Metric {
    name: "disk_write_duration_seconds",
    help: "Block requests to write that began and ended in a window.",
}));
const DISK_FLUSHES: Family = variant!(REQUEST, "disk_requests", "operation" = "flush", " flush", metric: Some(Metric {
    name: "disk_flush_duration_seconds",
    help: "Flushes of a device's cache that began and ended in a window.",
}));

/// Block requests by device, in the order of [`profiler_common::disk::operation`].
pub const DISK_REQUESTS: [&Family; 4] = [
    &DISK_READS,
    &DISK_WRITES,
    &DISK_FLUSHES,
    &variant!(REQUEST, "disk_requests", "operation" = "discard", " discard"),
];

const SYNC_WAIT: Family = Family {
    collector: collector::SYNC_WAITS,
    label_name: "syscall",
    details: &[Detail::Parts, Detail::Amount(amount::RUNQUEUE_AFTER_NS)],
    titles: Titles::new("sleep in a sync or write", "sleeps in syncs and writes"),
    columns: &[Count("SLEEPS"), Total, P50, P99, Max],
    ..BASE
};

pub const DEVICE_WAITS: Family = variant!(SYNC_WAIT, "sync_waits", "cause" = "device", ": device");
pub const JOURNAL_WAITS: Family =
    variant!(SYNC_WAIT, "sync_waits", "cause" = "journal", ": journal");
pub const THROTTLING_WAITS: Family =
    variant!(SYNC_WAIT, "sync_waits", "cause" = "dirty_throttling", ": dirty throttling");
pub const OTHER_WAITS: Family = variant!(SYNC_WAIT, "sync_waits", "cause" = "other", ": other");

/// The uninterruptible sleeps inside syncs and writes, by syscall. Each cause has a family.
pub const SYNC_WAITS: [&Family; 4] =
    [&DEVICE_WAITS, &JOURNAL_WAITS, &THROTTLING_WAITS, &OTHER_WAITS];

const LOCK: Family = Family {
    collector: collector::LOCKS,
    label_name: "lock",
    off_cpu: OffCpu::AlwaysMeasured,
    details: &[Detail::Parts, Detail::Owners],
    titles: Titles::new("wait for a kernel lock", "waits for kernel locks"),
    columns: &[Count("WAITS"), Spinning, Sleeping, P99, Max],
    metric: Some(Metric {
        name: "kernel_lock_wait_duration_seconds",
        help: "Waits for kernel locks that began and ended in a window.",
    }),
    ..BASE
};

pub const SPINLOCKS: Family = variant!(LOCK, "kernel_locks", "type" = "spinlock", " (spinlock)");

/// Waits for kernel locks by lock, in the order of [`locks::Type`].
pub const KERNEL_LOCKS: [&Family; locks::Type::COUNT] = [
    &SPINLOCKS,
    &variant!(LOCK, "kernel_locks", "type" = "rwlock_read", " (rwlock, read)"),
    &variant!(LOCK, "kernel_locks", "type" = "rwlock_write", " (rwlock, write)"),
    &variant!(LOCK, "kernel_locks", "type" = "mutex", " (mutex)"),
    &variant!(LOCK, "kernel_locks", "type" = "rwsem_read", " (rwsem, read)"),
    &variant!(LOCK, "kernel_locks", "type" = "rwsem_write", " (rwsem, write)"),
    &variant!(LOCK, "kernel_locks", "type" = "percpu_rwsem_read", " (per-CPU rwsem, read)"),
    &variant!(LOCK, "kernel_locks", "type" = "percpu_rwsem_write", " (per-CPU rwsem, write)"),
    &variant!(LOCK, "kernel_locks", "type" = "rt_mutex", " (rt_mutex)"),
    &variant!(LOCK, "kernel_locks", "type" = "semaphore", " (semaphore)"),
];

const CONNECTION: Family = Family {
    collector: collector::NET,
    label_name: "peer",
    label_type: LabelType::Endpoint,
    details: &[
        Detail::Amount(amount::OPENED),
        Detail::Amount(amount::FAILED),
        Detail::Amount(amount::SENT_BYTES),
        Detail::Amount(amount::RECEIVED_BYTES),
        Detail::Amount(amount::RETRANSMISSIONS),
        Detail::Amount(amount::WINDOW_LIMITED_NS),
        Detail::Amount(amount::HELD_WRITES),
        Detail::Amount(amount::HELD_NS),
        Detail::Amount(amount::LISTEN_OVERFLOWS),
        Detail::Drops,
    ],
    titles: Titles::new("TCP segment", "TCP segments"),
    columns: &[Count("SEGMENTS"), P50, P99],
    metric: Some(Metric {
        name: "tcp_round_trip_seconds",
        help: "TCP segments sent in a window, by their connection's smoothed round-trip time.",
    }),
    ..BASE
};

pub const OUTGOING: Family =
    variant!(CONNECTION, "connections", "direction" = "outgoing", " (outgoing)");
pub const INCOMING: Family =
    variant!(CONNECTION, "connections", "direction" = "incoming", " (incoming)");
pub const LISTENERS: Family =
    variant!(CONNECTION, "connections", "direction" = "listening", " (listening)");

/// The segments of TCP connections by peer and port, in the order of [`profiler_common::tcp::direction`]. A
/// segment's latency is its connection's round-trip time.
pub const CONNECTIONS: [&Family; 3] = [&OUTGOING, &INCOMING, &LISTENERS];

/// Whether the kernel's reason for dropping a packet means that the connection had no more use for it, as for a
/// duplicate or a probe of the window.
pub fn is_needless_packet(reason: &str) -> bool {
    reason.starts_with("TCP_OLD_") || ["TCP_OFOMERGE", "TCP_CLOSE", "TCP_RESET"].contains(&reason)
}

const FUNCTION: Family = Family {
    collector: collector::FUNCS,
    label_name: "function",
    details: &[Detail::Amount(amount::MISSED_RETURNS)],
    titles: Titles::new("call", "calls"),
    columns: &[Count("CALLS"), Rate, Total, P50, P99, Max],
    ..BASE
};

pub const FUNCTIONS: Family = variant!(FUNCTION, "functions", "probe" = "fentry", "");
pub const FUNCTIONS_BY_KPROBE: Family = variant!(FUNCTION, "functions", "probe" = "kprobe", "");

/// The TLB shootdowns that a process sent to other CPUs, which are counted and not timed.
pub const SHOOTDOWNS: Family = Family {
    name: collector::TLB_SHOOTDOWNS,
    list: collector::TLB_SHOOTDOWNS,
    collector: collector::TLB_SHOOTDOWNS,
    label_name: "shootdown",
    label_type: LabelType::OneOf(&["sent"]),
    details: &[Detail::Untimed],
    titles: Titles::new("TLB shootdown", "TLB shootdowns"),
    columns: &[Count("COUNT"), Rate],
    ..BASE
};
