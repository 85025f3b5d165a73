//! The records in which the probes send stacks, and the changes of mappings that give them meaning.
//!
//! A sample has two halves. A [`Weight`] says how much time it stands for, with the kernel's frames;
//! a [`UserStack`] has the bytes to unwind. They travel apart, because only a thread itself can read
//! its user stack, and the length of a wait is known only in the thread that hands the CPU back.

use bytemuck::{Pod, Zeroable};

use crate::{postgres::Status, table::Identity};

pub const PAGE: usize = 4096;
/// The most of a user stack that is copied.
pub const MAX_PAGES: usize = 32;
/// The default of `kernel.perf_event_max_stack`.
pub const MAX_KERNEL_FRAMES: usize = 127;
/// The most components in the path of a mapped file, and the most bytes in each.
pub const PATH_DEPTH: usize = 24;
pub const PATH_COMPONENT: usize = 128;

/// Values of [`Head::kind`].
pub mod record {
    pub const WEIGHT: u32 = 1;
    /// A [`super::UserStack`] for the weights that came before it.
    pub const USER: u32 = 2;
    /// A [`super::UserStack`] for a weight that is to come.
    pub const USER_AHEAD: u32 = 3;
    pub const FORK: u32 = 4;
    /// A [`super::Mapping`] of a new program, whose place is given by [`super::Head::image`].
    pub const EXEC: u32 = 5;
    pub const MAPPING: u32 = 6;
}

/// Values of [`Weight::user`]: where its user half is.
pub mod user_half {
    /// The thread has none, or it is not to blame.
    pub const NONE: u32 = 0;
    /// In the record with the same thread and serial.
    pub const SENT: u32 = 1;
    /// Nowhere; only the registers are known.
    pub const MISSED: u32 = 2;
    /// In the memory of a thread that is off its CPU.
    pub const IN_PLACE: u32 = 3;
}

/// The value of [`Weight::line`] for kernel entry, which is no [`crate::ledger::Line`].
pub const ENTRY: u32 = crate::ledger::CROSSINGS as u32;

/// The value of [`Weight::subject`] for a tick in the kernel between windows. Only its frames can tell
/// its line.
pub const UNPLACED: u64 = u64::MAX;

/// More than any ring holds. A change of mappings must be read while its process still runs.
pub const URGENT: u64 = 1 << 32;

/// Indices of [`crate::table::Control::stack_periods_ns`].
pub const ON_CPU: usize = 0;
pub const OFF_CPU: usize = 1;
/// The longest period that [`draw`] can take.
pub const MAX_PERIOD_NS: u64 = u32::MAX as u64;

/// Picks stretches of time with a chance in proportion to their length, so that there is about one
/// per period. Returns the time that this one stands for, or zero. The clock is the source of chance.
#[inline(always)]
pub const fn draw(span_ns: u64, period_ns: u64, now_ns: u64) -> u64 {
    let mixed = now_ns.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let chance = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32;
    match chance.wrapping_mul(period_ns) >> 32 {
        threshold if threshold >= span_ns => 0,
        _ if span_ns > period_ns => span_ns,
        _ => period_ns,
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Head {
    pub kind: u32,
    /// In the profiler's PID namespace, or zero.
    pub pid: u32,
    pub tid: u32,
    /// In the initial PID namespace.
    pub global_tid: u32,
    /// Joins the halves of a sample.
    pub serial: u64,
    /// The start of its program's code and of its first stack, as in `/proc/PID/stat`. A fork keeps
    /// both, and an exec changes them.
    pub image: [u64; 2],
}

/// What it takes to unwind a user stack.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    /// How many pages, from the one that `sp` is in, the stack is thought to fill.
    pub pages: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Weight {
    pub head: Head,
    pub identity: Identity,
    pub registers: Registers,
    /// A [`crate::ledger::Line`], or [`ENTRY`].
    pub line: u32,
    pub user: u32,
    pub ns: u64,
    /// For a wait: the time in the run queue that followed.
    pub runqueue_ns: u64,
    /// For an interrupt: which one. A hardirq has no frames.
    pub subject: u64,
    pub depth: u64,
    /// The innermost first.
    pub frames: [u64; MAX_KERNEL_FRAMES],
}

/// The pages follow it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct UserStack {
    pub head: Head,
    pub registers: Registers,
    pub status: Status,
    /// A bit for each page that could be read.
    pub present: u64,
}

/// The head is the parent's.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Fork {
    pub head: Head,
    pub child_pid: u64,
}

/// New code in a process.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Mapping {
    pub head: Head,
    /// After an exec, these are instead the first instruction and the vDSO's address.
    pub start: u64,
    pub length: u64,
    pub offset: u64,
    /// Zero for anonymous memory.
    pub inode: u64,
    pub device: u32,
    pub depth: u32,
    /// The file's own name first. Each ends with a zero.
    pub path: [[u8; PATH_COMPONENT]; PATH_DEPTH],
}

/// What the probes keep in each thread.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Sampling {
    /// That of its next [`UserStack`].
    pub serial: u64,
    /// Whether a [`Weight`] is waiting for that.
    pub is_owed: u64,
    /// When it last lost its CPU in user mode.
    pub left_ns: u64,
    /// The longest of its recent waits in user mode.
    pub usual_wait_ns: u64,
    /// If a stack was sent ahead of the present wait: one in how many such waits gets one, in 1/256.
    pub odds: u64,
    /// Up to when a census has reported its present wait.
    pub reported_ns: u64,
}
