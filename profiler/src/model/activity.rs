//! The lines of the ledger: the categories among which all of a thread's time is divided.
//!
//! This file is the only place that names the categories, for recordings, JSON, metrics and people alike.

/// What a thread is doing. Each activity is one category of thread time, or "line of the ledger".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Activity {
    User,
    Syscall,
    Fault,
    Irq,
    KernelOther,
    RunQueue,
    Blocked,
    Unaccounted,
    /// Entering and leaving the kernel. No probe can see this time, so it is estimated.
    Entry,
}

impl Activity {
    /// Every category of thread time, in the order in which the probes and recordings number them.
    pub const ALL: [Self; 9] = [
        Self::User,
        Self::Syscall,
        Self::Fault,
        Self::Irq,
        Self::KernelOther,
        Self::RunQueue,
        Self::Blocked,
        Self::Unaccounted,
        Self::Entry,
    ];

    /// Every category of thread time, in the order in which outputs list them.
    pub const SHOWN: [Self; 9] = [
        Self::User,
        Self::Syscall,
        Self::Entry,
        Self::Fault,
        Self::Irq,
        Self::KernelOther,
        Self::RunQueue,
        Self::Blocked,
        Self::Unaccounted,
    ];

    /// The time category's name in recordings, JSON and metrics, and its title for people.
    const fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::User => ("user", "user"),
            Self::Syscall => ("syscall", "syscalls"),
            Self::Entry => ("entry", "kernel entry"),
            Self::Fault => ("fault", "page faults"),
            Self::Irq => ("irq", "interrupts"),
            Self::KernelOther => ("kernel_other", "other kernel time"),
            Self::RunQueue => ("runqueue", "run queue"),
            Self::Blocked => ("blocked", "blocked"),
            Self::Unaccounted => ("unaccounted", "unaccounted"),
        }
    }

    /// The time category's name in recordings, JSON and metrics.
    pub const fn name(self) -> &'static str {
        self.names().0
    }

    /// The time category's title in tables and flamegraphs.
    pub const fn title(self) -> &'static str {
        self.names().1
    }

    pub fn is_estimate(self) -> bool {
        self == Self::Entry
    }
}

/// Which categories of thread time a flamegraph shows.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    clap::ValueEnum,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Time on a CPU in the kernel, including kernel entry and interrupts
    #[default]
    System,
    /// All time on a CPU
    Cpu,
    /// Time spent blocked or waiting for a CPU
    Offcpu,
    /// All time, on a CPU and off it
    Wall,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Cpu => "cpu",
            Self::Offcpu => "offcpu",
            Self::Wall => "wall",
        }
    }

    /// Whether a flamegraph in this mode includes this category of thread time.
    pub fn has(self, activity: Activity) -> bool {
        use Activity::*;
        self == Self::Wall
            || match activity {
                User => self == Self::Cpu,
                Syscall | Entry | Fault | Irq | KernelOther => self != Self::Offcpu,
                RunQueue | Blocked => self == Self::Offcpu,
                Unaccounted => false,
            }
    }
}
