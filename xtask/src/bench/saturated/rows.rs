//! The rows of the `saturated` part: what each runs, how it is switched on and off, and its target.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Row {
    Syscalls,
    Time,
    Diagnose,
    Record,
    Flame,
    Svg,
    SvgWall,
    BudgetSyscalls,
    BudgetDiagnose,
    BudgetRecord,
    Waits,
    Top,
    Watch,
    FloorSyscalls,
    FloorTime,
    FloorDiagnose,
    FloorTimer,
    Syscount,
    Perf,
    Offcputime,
}

/// What a row runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    /// The profiler with these arguments, counting every event.
    Exact(&'static str),
    /// The profiler with these arguments, tracing in windows. It runs for this many seconds, like a real
    /// capture, or in the case of `watch` for about one cycle of a window and a gap.
    Windowed(&'static str, f64),
    Waits,
    Top,
    /// Empty programs on the two syscall hooks.
    SyscallFloor,
    /// Empty programs on the hooks of the profiler with these arguments.
    Floor(&'static str),
    /// An empty program on a timer that is fast enough for the cost of one interrupt to be measured.
    TimerFloor,
    Syscount,
    Perf,
    Offcputime,
}

impl Row {
    pub fn subject(self) -> Subject {
        use Subject::*;
        match self {
            Self::Syscalls => Exact("syscalls --json"),
            Self::Time => Exact("time --json"),
            Self::Diagnose => Exact("diagnose --json"),
            Self::Record => Exact("record --json"),
            Self::Flame => Exact("flame -o out.folded --json"),
            Self::Svg => Windowed("flame -o out.svg", 5.0),
            Self::SvgWall => Windowed("flame --mode wall -o out.svg", 5.0),
            Self::BudgetSyscalls => Windowed("syscalls --budget 2% --json", 10.0),
            Self::BudgetDiagnose => Windowed("diagnose --budget 2% --json", 10.0),
            Self::BudgetRecord => Windowed("record --budget 2% --json", 10.0),
            Self::Waits => Waits,
            Self::Top => Top,
            Self::Watch => Windowed("watch --listen 0 --dir history", 30.0),
            Self::FloorSyscalls => SyscallFloor,
            Self::FloorTime => Floor("time"),
            Self::FloorDiagnose => Floor("diagnose"),
            Self::FloorTimer => TimerFloor,
            Self::Syscount => Syscount,
            Self::Perf => Perf,
            Self::Offcputime => Offcputime,
        }
    }

    pub fn title(self) -> String {
        match self.subject() {
            Subject::Windowed(..) if self == Self::Watch => "`watch`".into(),
            Subject::Exact(arguments) | Subject::Windowed(arguments, _) => {
                format!("`{}`", arguments.trim_end_matches(" --json"))
            }
            Subject::Waits => "`waits`".into(),
            Subject::Top => "`top`".into(),
            Subject::SyscallFloor => "The floor of syscalls".into(),
            Subject::Floor(command) => format!("The floor of `{command}`"),
            Subject::TimerFloor => "The floor of a fast timer".into(),
            Subject::Syscount => "`syscount -L`".into(),
            Subject::Perf => "`perf record --call-graph dwarf`".into(),
            Subject::Offcputime => "`offcputime`".into(),
        }
    }

    /// How many times the row runs in each round. A row runs more often if it is quick and a target needs it.
    pub fn runs_per_round(self) -> usize {
        match self {
            Self::Time | Self::Diagnose | Self::Record | Self::Perf => 3,
            Self::FloorSyscalls | Self::FloorTime | Self::FloorDiagnose | Self::FloorTimer => 3,
            Self::Svg | Self::SvgWall | Self::Syscalls | Self::Flame | Self::Syscount => 2,
            Self::BudgetSyscalls | Self::BudgetDiagnose | Self::BudgetRecord => 1,
            Self::Waits | Self::Top | Self::Watch | Self::Offcputime => 1,
        }
    }

    /// The share of its throughput that the server must keep, if the row has such a target.
    pub fn least_kept(self) -> Option<f64> {
        match self {
            Self::Time | Self::Diagnose | Self::Record => Some(0.90),
            Self::Svg | Self::SvgWall => Some(0.97),
            Self::BudgetSyscalls | Self::BudgetDiagnose | Self::BudgetRecord => Some(0.98),
            Self::Waits | Self::Top | Self::Watch => Some(0.99),
            _ => None,
        }
    }

    /// The row whose cost limits this row's, and the factor by which this row may exceed it.
    pub fn rival(self) -> Option<(Self, f64)> {
        match self {
            Self::Time => Some((Self::FloorTime, 2.0)),
            Self::Diagnose | Self::Record => Some((Self::FloorDiagnose, 2.0)),
            Self::Svg | Self::SvgWall => Some((Self::Perf, 1.0)),
            _ => None,
        }
    }

    /// Whether the row is measured when the user has selected these rows. Selecting a row also selects
    /// those that its targets need, and selecting none selects all.
    pub fn is_needed_by(self, selected: &[Self]) -> bool {
        let needs = |row: &Self| {
            *row == self
                || row.rival().is_some_and(|(rival, _)| rival == self)
                || self == Self::FloorTimer && matches!(row.subject(), Subject::Windowed(..))
        };
        selected.is_empty() || selected.iter().any(needs)
    }
}
