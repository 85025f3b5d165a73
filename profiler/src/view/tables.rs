//! The tables that commands print and that `report --show` chooses among.

use super::{
    common::{Options, header},
    disk, faults, findings, flame, interrupts, kernel, ledger, losses, machine, net,
    rows::{self, Layout},
    samples,
};
use crate::{
    analysis::Analysis,
    document::Block,
    model::{
        Catalog, Coverage, Family, Mode, Profile, collector, families,
        family::{Column, Owner},
    },
    query::flame::Flame,
};

/// The syscall table under `--split`.
const SPLIT_SYSCALLS: Layout = Layout {
    family: &families::SYSCALLS,
    columns: &[
        Column::Count("CALLS"),
        Column::Total,
        Column::OnCpu,
        Column::Blocked,
        Column::RunQueue,
        Column::P99,
    ],
};

/// The families beyond the standard ones whose lists one of the named tables shows.
const WITH_OWN_TABLES: &[&Family] = &[
    &families::DISK_READS,
    &families::DEVICE_WAITS,
    &families::SPINLOCKS,
    &families::OUTGOING,
    &families::FUNCTIONS,
    &families::SHOOTDOWNS,
];

/// The most rows of the table of syscalls in a brief report.
const BRIEF_ROWS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    Findings,
    Waits,
    Time,
    Syscalls,
    Futex,
    Faults,
    Softirqs,
    Disk,
    Locks,
    Net,
    Funcs,
    /// A generic table for operations that no other table shows, such as those of a new collector.
    List(&'static Family),
    Flame,
    Machine,
    Settings,
}

impl Table {
    /// Every table that `profiler report` can print, in its order.
    pub fn all(catalog: &Catalog) -> Vec<Self> {
        // The softirq table already shows all operations that are measured per CPU.
        let lacks_table = |family: &&Family| {
            family.owner == Owner::Thread
                && families::STANDARD
                    .iter()
                    .chain(WITH_OWN_TABLES)
                    .all(|standard| standard.list != family.list)
        };
        let lists = catalog.lists().into_iter().filter(lacks_table).map(Self::List);
        let first = [
            Self::Findings,
            Self::Waits,
            Self::Time,
            Self::Syscalls,
            Self::Futex,
            Self::Faults,
            Self::Softirqs,
            Self::Disk,
            Self::Locks,
            Self::Net,
            Self::Funcs,
        ];
        first.into_iter().chain(lists).chain([Self::Flame, Self::Machine, Self::Settings]).collect()
    }

    /// The table's name for `--show`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Findings => "findings",
            Self::Waits => "waits",
            Self::Time => "time",
            Self::Syscalls => "syscalls",
            Self::Futex => "futex",
            Self::Faults => "faults",
            Self::Softirqs => "softirqs",
            Self::Disk => "disk",
            Self::Locks => "locks",
            Self::Net => "net",
            Self::Funcs => "funcs",
            Self::List(family) => family.list,
            Self::Flame => "flame",
            Self::Machine => "machine",
            Self::Settings => "settings",
        }
    }

    /// Whether a profile holds the data for this output table.
    pub fn is_in(self, profile: &Profile) -> bool {
        let context = &profile.context;
        match self {
            Self::Findings | Self::Time => context.has(collector::TIME),
            Self::Waits => profile.has_samples(),
            Self::Syscalls => context.has_list(&families::SYSCALLS),
            Self::Futex => context.has_list(&families::FUTEXES),
            Self::Faults => {
                context.has_list(&families::FAULTS) || context.has_list(&families::STALLS)
            }
            Self::Softirqs => !context.lists(Owner::Cpu).is_empty(),
            Self::Disk => context.has(collector::DISK) || context.has(collector::SYNC_WAITS),
            Self::Locks => context.has(collector::LOCKS),
            Self::Net => context.has(collector::NET),
            Self::Funcs => context.has(collector::FUNCS),
            Self::List(family) => context.has_list(family),
            Self::Flame => context.has(collector::STACKS),
            Self::Machine => profile.has_gaps(),
            Self::Settings => true,
        }
    }

    /// The tables that `profiler report` prints for a profile unless it is told which.
    pub fn recorded(profile: &Profile) -> Vec<Self> {
        match profile.has_only_samples() {
            true => vec![Self::Waits],
            false => Self::all(profile.context.catalog)
                .into_iter()
                .filter(|it| it.is_in(profile))
                .collect(),
        }
    }

    /// Whether `profiler report` prints this table of a profile that has a diagnosis, unless it is asked for more.
    fn is_brief(self, profile: &Profile) -> bool {
        let is_from_flame =
            profile.context.sampling.is_some_and(|it| it.mode != Mode::Wall) && !profile.has_gaps();
        matches!(self, Self::Findings | Self::Machine) || (self == Self::Flame && is_from_flame)
    }

    /// Builds this output table, without the footer of caveats such as lost events.
    pub fn build(self, analysis: Analysis, options: Options) -> Vec<Block> {
        let profile = analysis.profile;
        let list = |family| rows::per_process(profile, Layout::of(family), options);
        match self {
            Self::Findings => findings::all(analysis, options),
            Self::Waits => samples::waits(analysis, options),
            Self::Time => ledger::per_process(analysis, options),
            Self::Syscalls if options.split && profile.context.splits(&families::SYSCALLS) => {
                rows::per_process(profile, SPLIT_SYSCALLS, options)
            }
            Self::Syscalls => list(&families::SYSCALLS),
            Self::Futex => list(&families::FUTEXES)
                .into_iter()
                .chain(analysis.enricher_tables(options.top, options.audience))
                .collect(),
            Self::Faults => faults::all(profile, options),
            Self::Softirqs => interrupts::all(profile, options),
            Self::Disk => disk::all(profile, options),
            Self::Locks => kernel::locks(profile, options),
            Self::Net => net::all(profile, options),
            Self::Funcs => kernel::functions(profile, options),
            Self::List(family) => list(family),
            Self::Flame => {
                flame::widest_stacks(profile, &Flame::new(profile, options.mode), options.top)
            }
            Self::Machine => machine::counters(profile),
            Self::Settings => {
                let heading = Block::Line(format!("Settings of {}", profile.context.host.name));
                vec![heading, Block::Space, machine::settings(profile)]
            }
        }
    }
}

/// Several tables, each as its own command prints it, with one footer of caveats at the end.
pub fn several(tables: &[Table], analysis: Analysis, options: Options) -> Vec<Block> {
    let mut blocks = Vec::new();
    for table in tables {
        blocks.extend((!blocks.is_empty()).then_some(Block::Divider));
        blocks.extend(table.build(
            analysis,
            Options { follows_diagnosis: tables.contains(&Table::Findings), ..options },
        ));
    }
    blocks.extend(losses::footer(analysis.profile));
    blocks
}

/// What `profiler report` prints unless it is told more: the diagnosis, the time of all processes together, and
/// the names of the other tables. A profile with no diagnosis has few tables, which are all printed.
pub fn brief(analysis: Analysis, options: Options) -> Vec<Block> {
    let (profile, recorded) = (analysis.profile, Table::recorded(analysis.profile));
    if !recorded.contains(&Table::Findings)
        || (profile.coverage() == Coverage::Sampled && profile.samples.is_empty())
    {
        return several(&recorded, analysis, options);
    }
    let (shown, rest): (Vec<_>, Vec<_>) =
        recorded.into_iter().partition(|table| table.is_brief(profile));
    let mut blocks = Table::Findings.build(analysis, options);
    if profile.has_gaps() {
        blocks.extend([Block::Divider, header("The windows alone", profile)]);
    }
    blocks.extend(ledger::of_all(&analysis.threads()));
    let calls = rows::table(
        &analysis.threads(),
        Layout::of(&families::SYSCALLS),
        Options { top: BRIEF_ROWS, ..options },
    );
    blocks.extend(calls.into_iter().flat_map(|table| [Block::Space, table]));
    for table in shown.into_iter().filter(|&table| table != Table::Findings) {
        blocks.extend([Block::Divider].into_iter().chain(table.build(analysis, options)));
    }
    let names = Vec::from_iter(rest.iter().map(|table| table.name())).join(", ");
    blocks.extend([
        Block::Space,
        Block::Prose(format!("--show prints other tables, and --all every one: {names}.")),
    ]);
    blocks.extend(losses::footer(profile));
    blocks
}
