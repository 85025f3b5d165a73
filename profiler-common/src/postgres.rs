//! What the probes read from a PostgreSQL process, and how they pass it to the profiler.
//!
//! The core reaches these types only through the neutral names in [`crate::enricher`].

use bytemuck::{Pod, Zeroable};

/// How many different PostgreSQL executables one capture can recognise.
pub const MAX_SERVERS: usize = 4;

/// A PostgreSQL executable. Each of its variables is given as an offset from the start of its code.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Server {
    /// The executable's inode number, which identifies it together with `code_bytes`.
    pub inode: u64,
    pub code_bytes: u64,
    /// The offset of PostgreSQL's `MyBackendType`.
    pub backend_type: u64,
    /// The offset of PostgreSQL's `MyBgworkerEntry`.
    pub worker_entry: u64,
    /// The offset of PostgreSQL's `my_wait_event_info`.
    pub wait_pointer: u64,
    /// The offset of PostgreSQL's `MyBEEntry`.
    pub status_pointer: u64,
    /// The offset of `st_query_id` in the struct that `MyBEEntry` points to.
    pub query_id_offset: u64,
    /// The `BackendType` of a background worker.
    pub worker_type: u64,
}

/// Which PostgreSQL executable a process runs, and in which role (such as checkpointer). All zeroes is
/// a process that no probe has looked at.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct ServerProcess {
    /// One more than the index of the PostgreSQL executable ([`Server`]) that the process runs, or
    /// [`Self::NOT_A_SERVER`].
    pub server: u16,
    /// Whether a probe has tried to read `role` from the process's memory.
    pub is_read: u8,
    /// Whether the PostgreSQL process's `role` can no longer change, so that the probes need not read
    /// it again.
    pub is_final: u8,
    /// A value of PostgreSQL's `BackendType`, or one of the constants in [`role`].
    pub role: u32,
}

impl ServerProcess {
    /// The value of `server` for a process that runs a program other than PostgreSQL.
    pub const NOT_A_SERVER: u16 = u16::MAX;
}

/// The process roles that PostgreSQL's `BackendType` has no value for.
pub mod role {
    /// The postmaster has the invalid backend type, zero. So does a child for its first moments.
    pub const POSTMASTER: u32 = 0;
    pub const STARTING: u32 = 1000;
    pub const PARALLEL_WORKER: u32 = 1001;
    pub const REPLICATION_LAUNCHER: u32 = 1002;
    /// A child of the postmaster whose memory no probe could read. This role has no name.
    pub const UNREAD: u32 = 1003;
}

/// The wait event and the query that a PostgreSQL process reports. Zero means none.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Status {
    /// The process's `wait_event_info`, with [`ServerProcess::server`] in the upper 32 bits. If the lower
    /// bits are zero and the upper ones are not, the wait event is unknown.
    pub wait: u64,
    pub query_id: u64,
}

/// The start of a statement's text, which ends at its first zero byte. The size is the default of
/// `track_activity_query_size`.
pub type StatementText = [u8; 1024];

/// The addresses at which a PostgreSQL process keeps its [`Status`]. Zero means unknown.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct StatusAddresses {
    pub wait: u64,
    pub query_id: u64,
}

/// What the probes remember about a PostgreSQL thread between its syscalls.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ThreadState {
    /// How much of the thread's user time has been charged, either to a PostgreSQL query or to none.
    pub charged_user_ns: u64,
    /// How much of all the thread's time has been charged, either to a PostgreSQL query or to none.
    pub charged_ns: u64,
    /// For a parallel worker, the id of the one query that it works for, once it has reported that.
    pub worker_query_id: u64,
    /// Whether the thread has read from a socket since it last wrote to one.
    pub has_request: u32,
    /// Whether the thread was its process's main thread when `addresses` were found.
    pub is_main_thread: u32,
    pub addresses: StatusAddresses,
}

/// What a scan of all tasks reports about a PostgreSQL thread.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Snapshot {
    /// The thread's user time that has not been charged to a PostgreSQL query yet.
    pub user_ns: u64,
    /// All of the thread's time that has not been charged to a PostgreSQL query yet.
    pub ns: u64,
    /// The thread's [`ThreadState::worker_query_id`].
    pub worker_query_id: u64,
    /// How many times the kernel has switched the thread onto a CPU, or zero if it does not count that.
    pub turns: u64,
}

/// The categories into which a PostgreSQL query's time is divided, as stored by
/// [`crate::tag::Tag::with_part`], and two values that [`WaitParts`] has in place of a category.
pub mod part {
    pub const USER: u8 = 1;
    pub const READ: u8 = 2;
    pub const OTHER_IO: u8 = 3;
    pub const LOCK: u8 = 4;
    pub const OTHER: u8 = 5;
    pub const OTHER_READ: u8 = 6;
    pub const TEMPORARY_READ: u8 = 7;
    pub const TEMPORARY_WRITE: u8 = 8;
    /// The first write to a socket after a read from one, which begins the reply to a client's request.
    pub const REPLY: u8 = 9;
    /// The wait is idle time, which belongs to no query.
    pub const IDLE: u8 = 16;
    /// The wait is [`IDLE`] in a background worker, and [`OTHER`] in any other process.
    pub const IDLE_IN_WORKER: u8 = 17;
}

/// The number of classes of PostgreSQL wait events that [`WaitParts`] has room for.
const CLASSES: usize = 16;
/// The number of wait events in each class that [`WaitParts`] has room for. The last entry of a class stands
/// for all higher numbers too, which only extensions' events have.
const EVENTS: usize = 128;

/// For each PostgreSQL executable, the category ([`part`]) of a query's time that each wait event belongs to.
/// The loader fills this in from the events' names, so the probes know the meaning of no number.
#[repr(transparent)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct WaitParts(pub [[u8; CLASSES * EVENTS]; MAX_SERVERS]);

impl WaitParts {
    /// The place of a `wait_event_info` value in one executable's array.
    #[inline(always)]
    pub const fn index(event: u32) -> usize {
        let number = event as usize & 0xff_ffff;
        (event >> 24) as usize % CLASSES * EVENTS
            + if number < EVENTS { number } else { EVENTS - 1 }
    }

    /// The lowest `wait_event_info` value that has this place in an executable's array.
    pub const fn event(index: usize) -> u32 {
        (((index / EVENTS) << 24) | (index % EVENTS)) as u32
    }
}

/// The offset of `st_procpid` in the struct that `MyBEEntry` points to. Until a new process has set that, the
/// struct still holds the last query id of the process that had it before.
pub const STATUS_PID_OFFSET: u64 = 4;

/// The offset of `st_activity_raw`, the pointer to the current statement, in the same struct.
pub const STATUS_TEXT_OFFSET: u64 = 248;

/// The offset of `bgw_type` in PostgreSQL's `BackgroundWorker`. The text there is only compared with
/// known names, so a wrong offset finds no role rather than a false one.
pub const WORKER_TYPE_OFFSET: u64 = 96;

/// The process role of a PostgreSQL background worker whose `bgw_type` starts with `text`, if that type
/// has its own role.
#[inline(always)]
pub const fn worker_role(text: [u64; 4]) -> Option<u32> {
    const fn word(text: &[u8; 8]) -> u64 {
        u64::from_le_bytes(*text)
    }
    if text[0] == word(b"parallel") && text[1] == word(b" worker\0") {
        Some(role::PARALLEL_WORKER)
    } else if text[0] == word(b"logical ") && text[2] == word(b"ion laun") {
        Some(role::REPLICATION_LAUNCHER)
    } else {
        None
    }
}
