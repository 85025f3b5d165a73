//! How the probes describe a wait for a kernel lock.
//!
//! The subject is the lock's address if it is a static variable, its [`kind`], and the id of the waiter's
//! kernel stack. The part of the tag is the lock's [`Type`].

/// The flags of the `contention_begin` tracepoint.
pub mod flag {
    pub const SPIN: u32 = 1;
    pub const READ: u32 = 2;
    pub const WRITE: u32 = 4;
    pub const REAL_TIME: u32 = 8;
    pub const PER_CPU: u32 = 16;
    pub const MUTEX: u32 = 32;
}

/// The locking primitive, and the side of it that was waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Spinlock,
    RwlockRead,
    RwlockWrite,
    Mutex,
    RwsemRead,
    RwsemWrite,
    PerCpuRead,
    PerCpuWrite,
    RealTime,
    Semaphore,
}

impl Type {
    pub const COUNT: usize = Self::Semaphore as usize + 1;

    #[inline(always)]
    pub const fn of(flags: u32) -> Self {
        let (reads, writes) = (flags & flag::READ != 0, flags & flag::WRITE != 0);
        match flags {
            _ if flags & flag::MUTEX != 0 => Self::Mutex,
            _ if flags & flag::REAL_TIME != 0 => Self::RealTime,
            _ if flags & flag::PER_CPU != 0 && reads => Self::PerCpuRead,
            _ if flags & flag::PER_CPU != 0 => Self::PerCpuWrite,
            _ if flags & flag::SPIN != 0 && reads => Self::RwlockRead,
            _ if flags & flag::SPIN != 0 && writes => Self::RwlockWrite,
            _ if flags & flag::SPIN != 0 => Self::Spinlock,
            _ if reads => Self::RwsemRead,
            _ if writes => Self::RwsemWrite,
            _ => Self::Semaphore,
        }
    }
}

/// The locks that the probes recognise by the struct that they are a member of.
pub mod kind {
    pub const UNKNOWN: u64 = 0;
    pub const MMAP_LOCK: u64 = 1;
    pub const INODE: u64 = 2;
    pub const DIRECTORY: u64 = 3;
    pub const FILE_MAPPINGS: u64 = 4;
    pub const PAGE_CACHE: u64 = 5;
}

/// The indices of a wait's amounts. The rest of its time was spent spinning.
pub mod amount {
    pub const BLOCKED_NS: usize = 0;
    pub const RUNQUEUE_NS: usize = 1;
}
