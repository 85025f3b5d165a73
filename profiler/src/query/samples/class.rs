//! Sorts what threads do into a few classes, so that a chart can give each a colour that never changes.

use crate::model::samples::{ObjectKind, State, Status};

/// A broad kind of activity. Charts stack the classes in this order, from the bottom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Cpu,
    RunQueue,
    Throttled,
    Io,
    /// A lock that is meant to be held briefly: a mutex, a kernel lock or a server's lock on its own memory.
    LightLock,
    /// A lock on a file or on something in a database.
    Lock,
    /// A wait for a client or another process.
    Peer,
    Stopped,
    Other,
}

impl Class {
    pub const ALL: [Self; 9] = [
        Self::Cpu,
        Self::RunQueue,
        Self::Throttled,
        Self::Io,
        Self::LightLock,
        Self::Lock,
        Self::Peer,
        Self::Stopped,
        Self::Other,
    ];

    /// The class of what a thread did. `of_event` gives the class of an application's wait event, if it has one.
    pub fn of(status: &Status, of_event: impl Fn(&str) -> Option<Self>) -> Self {
        let otherwise = match status.state {
            State::Running => return Self::Cpu,
            State::Runnable => return Self::RunQueue,
            State::Throttled => return Self::Throttled,
            State::Stopped | State::Frozen => return Self::Stopped,
            State::Uninterruptible => Self::Io,
            State::Asleep | State::Unknown => Self::Other,
        };
        let of_object = || match status.object.as_ref()?.kind {
            ObjectKind::File => Some(Self::Io),
            ObjectKind::FileLock | ObjectKind::DatabaseLock => Some(Self::Lock),
            ObjectKind::Futex | ObjectKind::KernelLock => Some(Self::LightLock),
            ObjectKind::Pipe | ObjectKind::Socket | ObjectKind::Child => Some(Self::Peer),
            ObjectKind::Cpu | ObjectKind::CpuQuota | ObjectKind::Other => None,
        };
        status.event.as_deref().and_then(of_event).or_else(of_object).unwrap_or(otherwise)
    }

    /// The class's name in metrics. It never changes once it is released.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::RunQueue => "run_queue",
            Self::Throttled => "throttled",
            Self::Io => "io",
            Self::LightLock => "light_lock",
            Self::Lock => "lock",
            Self::Peer => "peer",
            Self::Stopped => "stopped",
            Self::Other => "other",
        }
    }

    /// The class's name for people.
    pub fn title(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::RunQueue => "run queue",
            Self::Throttled => "throttled",
            Self::Io => "I/O",
            Self::LightLock => "light lock",
            Self::Lock => "lock",
            Self::Peer => "client/IPC",
            Self::Stopped => "stopped",
            Self::Other => "other",
        }
    }
}
