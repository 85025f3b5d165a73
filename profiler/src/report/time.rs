//! A process's ledger, as the report gives it.

use serde::Serialize;

use crate::model::{Activity, Context, Ledger, collector};

#[derive(Serialize)]
pub struct Time {
    pub wall_ns: u64,
    estimated: [&'static str; 1],
    pub lines: Lines,
    /// Syscalls and faults from user mode.
    pub crossings: u64,
    /// How often a thread got a CPU.
    turns: u64,
    /// The part of `kernel_other` that is an estimate of the probes' own time.
    pub probes_ns: u64,
}

/// A line that no collector fed is `None`, and its time is in the lines around it.
#[derive(Serialize)]
pub struct Lines {
    pub user: u64,
    pub syscall: u64,
    pub entry: u64,
    pub fault: Option<u64>,
    pub irq: Option<u64>,
    pub kernel_other: u64,
    pub runqueue: u64,
    pub blocked: u64,
    pub unaccounted: u64,
}

impl Lines {
    /// Those that a collector fed, as the report names them.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let lines = [
            ("user", Some(self.user)),
            ("syscall", Some(self.syscall)),
            ("entry", Some(self.entry)),
            ("fault", self.fault),
            ("irq", self.irq),
            ("kernel_other", Some(self.kernel_other)),
            ("runqueue", Some(self.runqueue)),
            ("blocked", Some(self.blocked)),
            ("unaccounted", Some(self.unaccounted)),
        ];
        lines.into_iter().filter_map(|(name, ns)| Some((name, ns?)))
    }
}

impl Time {
    pub fn new(ledger: &Ledger, context: &Context) -> Self {
        let has_irq = context.has(collector::SOFTIRQS) || context.has(collector::HARDIRQS);
        Self {
            wall_ns: ledger.wall_ns(),
            estimated: ["entry"],
            lines: Lines {
                user: ledger[Activity::User],
                syscall: ledger[Activity::Syscall],
                entry: ledger[Activity::Entry],
                fault: context.has(collector::FAULTS).then(|| ledger[Activity::Fault]),
                irq: has_irq.then(|| ledger[Activity::Irq]),
                kernel_other: ledger[Activity::KernelOther],
                runqueue: ledger[Activity::RunQueue],
                blocked: ledger[Activity::Blocked],
                unaccounted: ledger[Activity::Unaccounted],
            },
            crossings: ledger.crossings,
            turns: ledger.turns,
            probes_ns: ledger.probes_ns,
        }
    }

    /// What processes are ranked by: an idle one has as much wall time as any.
    pub fn active_ns(&self) -> u64 {
        self.wall_ns - self.lines.blocked
    }
}
