//! The table in which the probes sum what they time.
//!
//! It has two halves. The probes fill the half of the current *epoch*, while the reader empties the
//! other. In each epoch a thread first checks in with its [`Identity`], and then takes a [`Cell`]
//! for each kind of thing and octave of latency that it meets. Only that thread writes the cell.

use bytemuck::{Pod, Zeroable};

use crate::{buckets, ledger::Totals, postgres::Member};

/// What is being timed.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// The subject is a [`crate::syscall::Call`].
    Syscall,
    /// The subject is a [`crate::futex::Futex`].
    Futex,
    /// For the subjects of the rest, see [`crate::subject`].
    Fault,
    Stall,
    /// The subject is a [`crate::postgres::Status::wait`].
    Wait,
    /// The subject is a query id, and the errno a [`crate::postgres::part`]. It has no histogram.
    Query,
    Softirq,
    Hardirq,
}

impl Kind {
    pub const ALL: &[Self] = &[
        Self::Syscall,
        Self::Futex,
        Self::Fault,
        Self::Stall,
        Self::Wait,
        Self::Query,
        Self::Softirq,
        Self::Hardirq,
    ];

    /// Whether its cells belong to a CPU, and not to a thread.
    pub const fn is_per_cpu(self) -> bool {
        matches!(self, Self::Softirq | Self::Hardirq)
    }
}

/// How an operation ended.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It ran from start to end inside the capture; it failed if it has an errno.
    Finished,
    /// It crossed an edge of the capture; the time is the part inside.
    Unfinished,
    /// Untimed: an operation that was already counted turns out to have failed.
    FailedLate,
    /// Untimed: an operation that was already counted was interrupted, and runs again.
    Restarted,
}

impl Outcome {
    const ALL: [Self; 4] = [Self::Finished, Self::Unfinished, Self::FailedLate, Self::Restarted];
}

/// A cell's [`Kind`], [`Outcome`], errno and octave, in one word.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Tag(pub u32);

impl Tag {
    #[inline(always)]
    pub const fn new(kind: Kind, outcome: Outcome, errno: u32) -> Self {
        Self((kind as u32) << 24 | (outcome as u32) << 20 | (errno & 0xfff) << 8)
    }

    #[inline(always)]
    pub const fn with_octave(self, octave: usize) -> Self {
        Self(self.0 | octave as u32)
    }

    #[inline(always)]
    pub const fn with_kind(self, kind: Kind) -> Self {
        Self(self.0 & 0xff_ffff | (kind as u32) << 24)
    }

    #[inline(always)]
    pub const fn without_errno(self) -> Self {
        Self(self.0 & !(0xfff << 8))
    }

    /// Marks operations whose sleep was mostly uninterruptible.
    #[inline(always)]
    pub const fn held_if(self, is_held: bool) -> Self {
        Self(self.0 | (is_held as u32) << 22)
    }

    pub const fn is_held(self) -> bool {
        self.0 >> 22 & 1 != 0
    }

    /// An index into [`Kind::ALL`].
    #[inline(always)]
    pub const fn kind_index(self) -> usize {
        (self.0 >> 24) as usize
    }

    #[inline(always)]
    pub const fn is(self, outcome: Outcome) -> bool {
        self.0 >> 20 & 3 == outcome as u32
    }

    pub const fn outcome(self) -> Outcome {
        Outcome::ALL[(self.0 >> 20 & 3) as usize]
    }

    #[inline(always)]
    pub const fn errno(self) -> u32 {
        self.0 >> 8 & 0xfff
    }

    pub const fn octave(self) -> usize {
        (self.0 & 0x3f) as usize
    }
}

/// One octave of one thread's histogram. It fills two cache lines, so that no two threads share one.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Cell {
    pub subject: u64,
    pub tag: Tag,
    /// The next cell in its thread's chain.
    pub next: u32,
    pub total_ns: u64,
    pub max_ns: u64,
    pub waits: Waits,
    /// The index of its thread's [`Identity`] in the same half, or the number of its CPU.
    pub owner: u32,
    /// A running majority vote on which thread ended these waits.
    pub waker: u32,
    pub waker_votes: u32,
    pub padding: u32,
    pub counts: [u32; buckets::PER_OCTAVE],
}

const _: () = assert!(size_of::<Cell>() == 128);

/// The parts of an operation's time that its thread spent off the CPU.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Waits {
    pub blocked_ns: u64,
    pub runqueue_ns: u64,
}

impl Waits {
    pub const NONE: Self = Self { blocked_ns: 0, runqueue_ns: 0 };

    /// What has been added to `earlier`.
    #[inline(always)]
    pub const fn since(self, earlier: Self) -> Self {
        Self {
            blocked_ns: self.blocked_ns.saturating_sub(earlier.blocked_ns),
            runqueue_ns: self.runqueue_ns.saturating_sub(earlier.runqueue_ns),
        }
    }
}

/// Hash chains per owner.
pub const CHAINS: usize = 64;

/// How a thread or a CPU finds its cells.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Owner {
    /// The epoch in which the rest is valid.
    pub epoch: u64,
    /// What goes into [`Cell::owner`].
    pub index: u64,
    /// The first of its cells for each hash value.
    pub chains: [u32; CHAINS],
}

/// An index beyond any table.
pub const NONE: u32 = u32::MAX;

/// Who a thread is. Ids are those of the profiler's PID namespace, and zero outside it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Identity {
    pub pid: u32,
    pub tid: u32,
    /// Since boot. It tells the users of one id apart.
    pub process_started_ns: u64,
    pub thread_started_ns: u64,
    pub process_name: [u64; 2],
    pub thread_name: [u64; 2],
    pub member: Member,
    /// What its ledger has gained since that was last reported.
    pub time: Totals,
}

/// One CPU's sums for the operations of one [`Kind`] that found the table full.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Overflow {
    pub total_ns: u64,
    pub max_ns: u64,
    pub errors: u64,
    pub restarts: u64,
    pub waits: Waits,
    pub unfinished: u64,
    pub unfinished_ns: u64,
    pub counts: [u64; buckets::COUNT],
}

/// What a census is for.
pub mod errand {
    /// To find threads.
    pub const LOOK: u64 = 0;
    /// To hand over their ledgers and open operations too.
    pub const COLLECT: u64 = 1;
    /// To wipe what an earlier window left in them. No collector is attached meanwhile.
    pub const FORGET: u64 = 2;
}

/// The words that the probes and the reader share while a capture runs.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Control {
    /// The edges of the capture on the kernel's monotonic clock; `u64::MAX` until they are reached.
    pub start_ns: u64,
    pub end_ns: u64,
    /// Counts from 1. Its lowest bit picks the half.
    pub epoch: u64,
    /// A value from [`errand`].
    pub errand: u64,
    /// Whether every collector is attached, so that none of a new thread's events will be missed.
    pub is_attached: u64,
    /// The period of each CPU's samples.
    pub tick_ns: u64,
    /// How much time a stack stands for at least, on a CPU and off it.
    pub stack_periods_ns: [u64; 2],
    /// Every event reads the line above, so the words that probes write are kept off it.
    pub padding: [u64; 8],
    /// Per half. These can pass the capacity.
    pub cells_used: [u64; 2],
    pub identities_used: [u64; 2],
    /// The bytes offered to the ring of stacks since it was last read, and [`crate::stack::URGENT`] for
    /// each record that is no sample.
    pub ring_pressure: u64,
    /// By [`Loss`], since the probes were loaded.
    pub lost: [u64; Loss::ALL.len()],
}

/// Why the probes could not account for something in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// An operation was summed in [`Overflow`].
    TableFull,
    /// The kernel could not allocate a thread's state, or would not look it up.
    ThreadState,
    /// An entry without its exit, or the reverse.
    Unpaired,
    /// A thread ran again with no wake-up or switch seen, so some of its time is unaccounted.
    Transition,
    /// An exiting thread found no room for its ledger.
    ThreadTime,
    /// A record found the ring of stacks full.
    Stacks,
}

impl Loss {
    pub const ALL: [Self; 6] = [
        Self::TableFull,
        Self::ThreadState,
        Self::Unpaired,
        Self::Transition,
        Self::ThreadTime,
        Self::Stacks,
    ];
}
