//! What the probes read from a PostgreSQL process, and how they pass it on.

use bytemuck::{Pod, Zeroable};

/// How many different server programs one capture knows.
pub const MAX_SERVERS: usize = 4;

/// A server's program. Its variables are given by their distance from the start of its code.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Server {
    /// These two tell it from other programs.
    pub inode: u64,
    pub code_bytes: u64,
    /// `MyBackendType`, `MyBgworkerEntry`, `my_wait_event_info` and `MyBEEntry`.
    pub backend_type: u64,
    pub worker_entry: u64,
    pub wait_pointer: u64,
    pub status_pointer: u64,
    /// Where the last of those leads to `st_query_id`.
    pub query_id_offset: u64,
}

/// What a process is. All zeroes is one that no probe has looked at.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Member {
    /// One more than the index of its [`Server`], or [`Member::STRANGER`].
    pub server: u16,
    /// Whether `role` has been read, and whether it is final.
    pub is_read: u8,
    pub is_settled: u8,
    /// A `BackendType`, or one of [`role`].
    pub role: u32,
}

impl Member {
    pub const STRANGER: u16 = u16::MAX;
}

/// Roles that are no `BackendType`.
pub mod role {
    /// The postmaster's type is the invalid one, and so is a child's for its first moments.
    pub const POSTMASTER: u32 = 0;
    pub const STARTING: u32 = 1000;
    pub const PARALLEL_WORKER: u32 = 1001;
    pub const REPLICATION_LAUNCHER: u32 = 1002;
}

/// What a process says that it is doing. Zero is nothing.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Status {
    /// Its `wait_event_info`, with [`Member::server`] in the upper half.
    pub wait: u64,
    pub query_id: u64,
}

/// Where a process keeps its [`Status`]. Zero is nowhere.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Places {
    pub wait: u64,
    pub query_id: u64,
}

/// The top byte of a wait event. These numbers are the same in every supported version.
pub mod class {
    pub const LWLOCK: u8 = 1;
    pub const LOCK: u8 = 3;
    pub const BUFFER_PIN: u8 = 4;
    pub const ACTIVITY: u8 = 5;
    pub const CLIENT: u8 = 6;
    pub const IO: u8 = 10;
}

/// The parts of a query's time.
pub mod part {
    pub const USER: u32 = 1;
    pub const READ: u32 = 2;
    pub const OTHER_IO: u32 = 3;
    pub const LOCK: u32 = 4;
    pub const OTHER: u32 = 5;
}

/// Which part of a query a syscall is, given its number. `None` while the process is idle: the id of
/// a query stays until the next one begins.
#[inline(always)]
pub const fn part_of(wait: u64, syscall: u32) -> Option<u32> {
    // `read`, `pread64`, `preadv` and `preadv2`; and `epoll_wait` and `io_uring_enter`, for reading by others.
    let is_read = matches!(syscall, 0 | 17 | 295 | 327 | 232 | 426);
    match (wait >> 24) as u8 {
        class::ACTIVITY | class::CLIENT => None,
        class::IO if is_read => Some(part::READ),
        class::IO => Some(part::OTHER_IO),
        class::LWLOCK | class::LOCK | class::BUFFER_PIN => Some(part::LOCK),
        _ => Some(part::OTHER),
    }
}

/// Where `bgw_type` is in a `BackgroundWorker`. Only known text counts, so a wrong place finds nothing.
pub const WORKER_TYPE_OFFSET: u64 = 96;

/// The role of a background worker with this `bgw_type`, if it is one of those that have their own.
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
