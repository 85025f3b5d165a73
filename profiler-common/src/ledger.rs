//! Where each nanosecond of a thread goes.
//!
//! A ledger is settled at every event: the time since the last one goes to the line that the
//! thread was on, less what interrupts took from its CPU meanwhile.

use bytemuck::{Pod, Zeroable};

/// What a thread's time is charged to. Kernel entry is no line here: no probe can see it.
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

/// Nanoseconds by [`Line`], and then the counts of [`CROSSINGS`] and [`TURNS`].
pub type Totals = [u64; 10];
/// The index in [`Totals`] of the syscalls and faults that came from user mode.
pub const CROSSINGS: usize = 8;
/// And that of the times that a thread got a CPU.
pub const TURNS: usize = 9;

/// Values of [`Ledger::place`].
pub mod place {
    /// It has not been switched since it was found.
    pub const UNKNOWN: u32 = 0;
    pub const ON_CPU: u32 = 1;
    pub const RUNNABLE: u32 = 2;
    pub const BLOCKED: u32 = 3;
    /// It is not a target now, or is dead.
    pub const OUTSIDE: u32 = 4;
}

/// A stretch of time, divided between two lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    pub first_ns: u64,
    pub second_ns: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Ledger {
    /// The time up to which `totals` is settled.
    pub since_ns: u64,
    /// Its CPU's running total of interrupt time, as far as it has been charged.
    pub irq_mark_ns: u64,
    /// When it was woken, if it has been since it last blocked.
    pub woken_ns: u64,
    pub place: u32,
    /// Whether it last blocked uninterruptibly, as it does for a disk and not for work.
    pub is_held: u32,
    pub totals: Totals,
}

impl Ledger {
    /// The part of the unsettled time that lies between the capture's start and `now_ns`.
    #[inline(always)]
    pub fn open_ns(&self, start_ns: u64, now_ns: u64) -> u64 {
        now_ns.saturating_sub(self.since_ns.max(start_ns))
    }

    /// Divides time on a CPU into the thread's own and that of interrupts.
    ///
    /// An interrupt between the readings of the clock and of the total is left for the next time.
    #[inline(always)]
    pub fn on_cpu(&self, open_ns: u64, irq_total_ns: u64) -> Split {
        let irq_ns = irq_total_ns.saturating_sub(self.irq_mark_ns).min(open_ns);
        Split { first_ns: open_ns - irq_ns, second_ns: irq_ns }
    }

    /// Divides time off the CPU into blocked and runnable. `None` if it had blocked, and no wake-up
    /// has been seen.
    #[inline(always)]
    pub fn off_cpu(&self, open_ns: u64, now_ns: u64) -> Option<Split> {
        let runnable_ns = match (self.place, self.woken_ns) {
            (place::RUNNABLE, _) | (place::UNKNOWN, 0) => open_ns,
            (place::BLOCKED | place::UNKNOWN, woken_ns @ 1..) => {
                now_ns.saturating_sub(woken_ns).min(open_ns)
            }
            _ => return None,
        };
        Some(Split { first_ns: open_ns - runnable_ns, second_ns: runnable_ns })
    }
}
