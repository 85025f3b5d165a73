//! The ledger, which divides all of a thread's time into categories called *lines*.
//!
//! A ledger is *settled* at each of its thread's events: the time since the previous event is charged
//! to the line that the thread was on, less the time that interrupts took from its CPU meanwhile.

use bytemuck::{Pod, Zeroable};

/// A category of a thread's time. Kernel entry has no line, because no probe can observe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    User,
    Syscall,
    Fault,
    Irq,
    KernelOther,
    RunQueue,
    Blocked,
    Unaccounted,
}

/// A thread's nanoseconds in each category of time ([`Line`]), followed by two counts: [`CROSSINGS`]
/// and [`TURNS`].
pub type Totals = [u64; 10];
/// The index in [`Totals`] of the number of syscalls and faults that entered the kernel from user mode.
pub const CROSSINGS: usize = 8;
/// The index in [`Totals`] of the number of times that the thread was switched onto a CPU.
pub const TURNS: usize = 9;

/// A thread's scheduling state as the probes last saw it: the values of [`Ledger::run_state`].
pub mod run_state {
    /// The thread has had no context switch since the probes first saw it.
    pub const UNKNOWN: u32 = 0;
    pub const ON_CPU: u32 = 1;
    pub const RUNNABLE: u32 = 2;
    pub const BLOCKED: u32 = 3;
    /// The thread is not selected for tracing at present, or is dead.
    pub const UNTRACED: u32 = 4;
}

/// A span of time, divided between two categories of thread time, such as blocked and runnable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    pub first_ns: u64,
    pub second_ns: u64,
}

/// The scheduler's own running totals for one thread, as in `/proc/PID/schedstat`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Schedstat {
    /// The time on a CPU. While the thread runs, this lags by up to one timer tick.
    pub ran_ns: u64,
    /// The time in a run queue. A wait is added just after the `sched_switch` tracepoint that ends it.
    pub queued_ns: u64,
    /// The number of times that the thread was switched onto a CPU, which rises at that same moment.
    pub turns: u64,
}

/// The two moments that end a thread's time off the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitEnd {
    pub woken_ns: u64,
    pub switched_in_ns: u64,
}

impl WaitEnd {
    /// Divides the time from `since_ns` to `until_ns` into blocked and runnable, and leaves out the time
    /// after the thread was switched in.
    #[inline(always)]
    pub fn split(self, since_ns: u64, until_ns: u64) -> Split {
        let blocked_ns = self.woken_ns.min(until_ns).saturating_sub(since_ns);
        let off_cpu_ns = self.switched_in_ns.min(until_ns).saturating_sub(since_ns);
        Split { first_ns: blocked_ns, second_ns: off_cpu_ns - blocked_ns }
    }
}

/// One thread's time by category, and what is needed to charge the time since its last event.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Ledger {
    /// The moment up to which the thread's time has been added to `totals`.
    pub since_ns: u64,
    /// The running total of interrupt time on the thread's CPU, as of the last time that the thread was
    /// charged its share.
    pub irq_mark_ns: u64,
    /// When the thread was woken, or zero if it has not been woken since it last blocked.
    pub woken_ns: u64,
    pub run_state: u32,
    /// Whether the thread's last sleep was uninterruptible, as a wait for a disk is and a wait for
    /// work is not.
    pub is_uninterruptible: u32,
    pub totals: Totals,
    /// The scheduler's totals when the thread last left a CPU, or else when a scan of all tasks found it.
    pub schedstat: Schedstat,
    /// Whether the thread was asleep when a scan of all tasks found it.
    pub was_found_asleep: u64,
}

impl Ledger {
    /// The time not yet added to the thread's totals, as far as it lies between the capture's start and
    /// `now_ns`.
    #[inline(always)]
    pub fn open_ns(&self, start_ns: u64, now_ns: u64) -> u64 {
        now_ns.saturating_sub(self.since_ns.max(start_ns))
    }

    /// Divides time on a CPU into the thread's own and that of interrupts.
    ///
    /// An interrupt that ends between the reading of the clock and the reading of the CPU's interrupt
    /// total is charged at the thread's next event.
    #[inline(always)]
    pub fn on_cpu(&self, open_ns: u64, irq_total_ns: u64) -> Split {
        let irq_ns = irq_total_ns.saturating_sub(self.irq_mark_ns).min(open_ns);
        Split { first_ns: open_ns - irq_ns, second_ns: irq_ns }
    }

    /// Whether the thread is asleep, as far as the probes have seen.
    #[inline(always)]
    pub fn awaits_wakeup(&self) -> bool {
        self.woken_ns == 0
            && (self.run_state == run_state::BLOCKED
                || (self.run_state == run_state::UNKNOWN && self.was_found_asleep != 0))
    }

    /// Works out how a running thread's last wait ended, if the probes missed its wake-up, its context
    /// switch or both. Returns `None` unless the scheduler has switched the thread in exactly once since
    /// the probes last saw it.
    #[inline(always)]
    pub fn reconstruct(&self, schedstat: Schedstat, now_ns: u64) -> Option<WaitEnd> {
        if schedstat.turns != self.schedstat.turns.wrapping_add(1) {
            return None;
        }
        let queued_ns = schedstat.queued_ns.saturating_sub(self.schedstat.queued_ns);
        let latest_ns =
            now_ns.saturating_sub(schedstat.ran_ns.saturating_sub(self.schedstat.ran_ns));
        let woken_ns = match (self.run_state, self.woken_ns) {
            (run_state::RUNNABLE, _) => self.since_ns,
            (run_state::BLOCKED | run_state::UNKNOWN, 0) => latest_ns.saturating_sub(queued_ns),
            (run_state::BLOCKED | run_state::UNKNOWN, woken_ns) => woken_ns,
            _ => return None,
        };
        let switched_in_ns = woken_ns.saturating_add(queued_ns).min(latest_ns);
        // A thread that was found awake has not slept since.
        let has_slept = self.run_state != run_state::UNKNOWN
            || self.woken_ns != 0
            || self.was_found_asleep != 0;
        let woken_ns = if has_slept { woken_ns.min(switched_in_ns) } else { 0 };
        Some(WaitEnd { woken_ns, switched_in_ns })
    }

    /// Divides time off the CPU into blocked and runnable. Returns `None` if the probes missed a
    /// wake-up or a context switch, so that the division is unknown.
    #[inline(always)]
    pub fn off_cpu(&self, open_ns: u64, now_ns: u64) -> Option<Split> {
        let runnable_ns = match (self.run_state, self.woken_ns) {
            (run_state::RUNNABLE, _) | (run_state::UNKNOWN, 0) => open_ns,
            (run_state::BLOCKED | run_state::UNKNOWN, woken_ns @ 1..) => {
                now_ns.saturating_sub(woken_ns).min(open_ns)
            }
            _ => return None,
        };
        Some(Split { first_ns: open_ns - runnable_ns, second_ns: runnable_ns })
    }
}
