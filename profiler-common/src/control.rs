//! The control block: the memory that the probes and the profiler both use while a capture runs.
//!
//! The profiler writes the capture's start and end there, and the probes count what they lose.

use bytemuck::{Pod, Zeroable};

/// The start of the only element of the `CONTROL` map, which the profiler maps into its own memory. The state of
/// each CPU follows, from [`crate::cpu::FIRST_OFFSET`].
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Control {
    /// The capture's start on the kernel's monotonic clock, or `u64::MAX` before it starts.
    pub start_ns: u64,
    /// The capture's end on the kernel's monotonic clock, or `u64::MAX` before it ends.
    pub end_ns: u64,
    /// The same as `start_ns` until the capture ends, and `u64::MAX` from then on. One comparison with it shows
    /// that all the time since an earlier moment lies inside the capture.
    pub open_since_ns: u64,
    /// The generation (epoch) of the probes' double-buffered table, counted from 1. Its lowest bit
    /// selects the half that the probes fill.
    pub epoch: u64,
    /// The period of the timer that samples stacks on each CPU.
    pub tick_ns: u64,
    /// The least time that one stack sample stands for, on a CPU and off it.
    pub stack_periods_ns: [u64; 2],
    /// The probes' own time in each syscall that lies outside their clock readings, and so looks like user time.
    pub unseen_probe_ns: u64,
    /// The purpose of the current scan of all tasks: a value from [`crate::scan::mode`].
    pub scan_mode: u64,
    /// Whether all the probes are attached, so that none of a new thread's events will be missed.
    pub is_attached: u64,
    /// Every event reads the fields before this padding, so the counters that probes write are
    /// kept on other cache lines.
    pub padding: [u64; 6],
    /// How many cells (histogram entries) the probes have tried to allocate in each half of their
    /// double-buffered table. A count can exceed the capacity.
    pub cells_used: [u64; 2],
    /// How many thread identities the probes have tried to allocate in each half of their
    /// double-buffered table. A count can exceed the capacity.
    pub identities_used: [u64; 2],
    /// How many cells the probes have tried to allocate in each half of the wide table.
    pub wide_cells_used: [u64; 2],
    /// A kernel address whose name the task scan is to yield instead of any thread, or zero.
    pub unnamed: u64,
    /// The purpose of the current pass over the targets' sockets: a value from [`crate::tcp::pass`].
    pub socket_pass: u64,
    /// The first page of the table of sockets that the next run of that pass looks at.
    pub socket_page: u64,
    /// The time since the previous pass over the targets' sockets.
    pub socket_step_ns: u64,
    /// The number of the latest search of all open files for the targets' sockets, counted from 1.
    pub socket_search: u64,
    /// One more than the index of the socket's slot that a pass or a search is using.
    pub socket_in_use: u64,
    /// The bytes offered to the stack ring buffer since it was last read, plus
    /// [`crate::stack::URGENT`] for each record that must be read at once.
    pub ring_pressure: u64,
    /// The events lost for each reason ([`Loss`]).
    pub lost: [Lost; Loss::ALL.len()],
}

/// The events lost for one reason since the profiler last cleared their count.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Lost {
    pub count: u64,
    /// The thread that was running when the first event was lost.
    pub first_tid: u64,
}

/// Why the probes lost an event, or could not account for it in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The probes' in-kernel table was full, so an operation was added to [`crate::table::Overflow`] instead.
    TableFull,
    /// The kernel would not look up a thread's state, which costs one event.
    ThreadState,
    /// The kernel could not allocate a thread's state, which can cost all of that thread's events.
    NewThread,
    /// The probes saw an operation's start without its end, or the reverse.
    Unpaired,
    /// A thread ran again with no wake-up or context switch seen.
    Transition,
    /// An exiting thread's time totals were lost, because the probes' in-kernel table had no room for them.
    ThreadTime,
    /// A record was dropped because the stack ring buffer was full.
    Stacks,
    /// An operation was not counted, because the wide table or the table of pending operations had no room.
    NoRoom,
}

impl Loss {
    pub const ALL: [Self; 8] = [
        Self::TableFull,
        Self::ThreadState,
        Self::NewThread,
        Self::Unpaired,
        Self::Transition,
        Self::ThreadTime,
        Self::Stacks,
        Self::NoRoom,
    ];
}
