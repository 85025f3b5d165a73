//! What one pass of the task iterator knows about a thread, as the sampler's later stages receive it.

use std::sync::Arc;

use crate::model::samples::Status;

/// One thread in one pass. The later stages fill in `status` and `holders`.
#[derive(Clone, Default)]
pub struct Look {
    pub status: Status,
    /// Whether the thread has been on a CPU since the previous pass. If not, it is still in the same wait,
    /// though its holders may have changed.
    pub has_run: bool,
    /// How many times the thread has been switched off a CPU. A reading that was made apart from the pass
    /// describes this wait only if the count has not changed.
    pub switches: u64,
    /// For how long the thread has not run, to within one pass.
    pub still_ns: u64,
    /// The arguments of the syscall that the thread is in.
    pub arguments: [u64; 6],
    /// The open file that the syscall's first argument names, if the syscall takes a descriptor there.
    pub file: Option<OpenFile>,
    /// Who holds the object that the thread waits on. A thread that is idle and has holders, such as a parent
    /// that waits for its child, counts as held up only while one of them is not idle.
    pub holders: Vec<Holder>,
    /// When the holders were read, in nanoseconds since boot, if that was before this pass. A process that
    /// started later has only reused a holder's PID.
    pub holders_read_ns: Option<u64>,
    /// Whether the thread serves a session that waits for its client's next message.
    pub awaits_client: bool,
}

/// The inode behind a file descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OpenFile {
    pub descriptor: u32,
    /// The file system's device number, encoded as `stat` encodes it.
    pub device: u64,
    pub inode: u64,
    /// The inode's type and permissions, as in `st_mode`.
    pub mode: u32,
}

/// The holder of an object, as the stage that found it identifies it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// A process, by its PID in the profiler's namespace.
    Process(u32),
    /// A thread, by its id in the profiler's namespace.
    Thread(u32),
    /// A holder that is no thread, such as a prepared transaction. Its status has an actor, and can have a session.
    Other(Arc<Status>),
}
