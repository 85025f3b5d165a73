//! Drives the probes. This is the only code that knows aya.

mod btf;
mod grouping;
mod kernel;
mod obstacle;
mod probes;
mod shared;
pub mod syscalls;
mod table;
mod targets;

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use nix::{
    sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit},
    time::ClockId,
};
use profiler_common::{
    config::Config,
    table::Kind,
    thread::{Sighting, role, sighted},
};

pub use self::{grouping::Grouping, obstacle::Obstacle};
use self::{
    kernel::{Clock, Hook, read_clock_ns},
    probes::Probes,
    table::{Half, Table},
    targets::{Process, Roles},
};
use crate::profile::{Loss, Operation, Partial, Profile, Row, Target};

/// A set of probes that answers one question.
pub struct Collector {
    pub name: &'static str,
    hooks: &'static [Hook],
}

pub const COLLECTORS: &[&Collector] = &[&syscalls::COLLECTOR];

/// Names what a cell times. Without a subject, it names the row for overflow.
fn operation(kind: Kind, subject: Option<u64>) -> Operation {
    match kind {
        Kind::Syscall => syscalls::operation(subject),
    }
}

#[derive(Default)]
pub struct Options {
    pub collectors: Vec<&'static Collector>,
    pub target: Target,
    pub grouping: Grouping,
    /// The syscalls to time; all, if empty.
    pub syscalls: Vec<String>,
    /// Cells in each half of the table; by default it grows with the number of CPUs.
    pub map_entries: Option<u32>,
}

/// Which kinds of target have a live thread.
pub struct Survivors {
    pub of_pids: bool,
    pub of_patterns: bool,
}

impl Survivors {
    fn among(sightings: &[Sighting]) -> Self {
        let any = |flag| sightings.iter().any(|sighting| sighting.flags & flag != 0);
        Self { of_pids: any(sighted::MEMBER), of_patterns: any(sighted::MATCHES) }
    }
}

/// Attached probes. They count between [`Self::open`] and [`Self::close`].
pub struct Capture {
    probes: Probes,
    table: Table,
    logger: aya_log::EbpfLogger<&'static dyn log::Log>,
    roots: Vec<Process>,
    grouping: Grouping,
    clock: Clock,
    /// What the probes add to one timed call.
    price_ns: u64,
    start_ns: u64,
    /// The readings that the last profile went up to.
    reported: Readings,
    /// How many operations have been drained so far.
    pub operations: u64,
}

#[derive(Default)]
struct Readings {
    time_ns: u64,
    own_cpu_ns: u64,
    skipped_runs: u64,
}

impl Capture {
    pub fn attach(options: &Options) -> Result<Self> {
        // Each PID takes a descriptor. If this fails, so does the opening of one too many.
        let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard));
        let roots = options
            .target
            .pids
            .iter()
            .map(|&pid| Process::open(pid))
            .collect::<Result<Vec<_>>>()?;
        let config = configure(options)?;
        let hooks = targets::HOOKS
            .iter()
            .chain(options.collectors.iter().flat_map(|collector| collector.hooks));
        obstacle::check_privileges().context("cannot load probes")?;
        let mut probes = Probes::load(config, hooks.collect()).context("cannot load probes")?;
        let table = Table::new(&mut probes, &config).context("cannot map the probes' table")?;

        let (mut roles, myself) = (Roles::new(&mut probes)?, Process::open(std::process::id())?);
        let bare_ns = syscalls::null_call_ns();
        probes.attach().context("cannot load probes")?;
        roles.assign(&myself, role::MEMBER)?;
        let price_ns = syscalls::null_call_ns().saturating_sub(bare_ns);
        for root in &roots {
            roles.assign(root, role::MEMBER)?;
        }
        roles.assign(&myself, role::PROFILER)?;
        // A pass misses the children of a parent that it meets later.
        while probes.census()?.iter().any(|sighting| sighting.flags & sighted::ADOPTED != 0) {}

        Ok(Self {
            logger: probes.take_logger()?,
            probes,
            table,
            roots,
            grouping: options.grouping,
            clock: Clock::new(),
            price_ns,
            start_ns: 0,
            reported: Readings::default(),
            operations: 0,
        })
    }

    pub fn open(&mut self) {
        self.reported.skipped_runs = self.probes.skipped_runs();
        self.start_ns = self.clock.now_ns();
        self.reported.time_ns = self.start_ns;
        self.table.open(self.start_ns);
    }

    /// Passes on the probes' messages.
    pub fn flush_log(&mut self) {
        self.logger.flush();
    }

    /// Whether to call [`Self::drain`] soon.
    pub fn is_crowded(&self) -> bool {
        self.table.is_crowded()
    }

    /// Moves what has ended so far out of the kernel.
    pub fn drain(&mut self, profile: &mut Profile) -> Result<()> {
        self.drain_half(self.table.turn(), profile)
    }

    fn drain_half(&mut self, half: Half, profile: &mut Profile) -> Result<()> {
        let operations = self
            .table
            .drain(half, self.grouping, profile)
            .context("cannot read the probes' table")?;
        self.operations += operations;
        profile.overhead_ns += operations * self.price_ns;
        Ok(())
    }

    /// Completes the profile of an interval that ends now. The capture goes on.
    pub fn end_interval(&mut self, profile: &mut Profile) -> Result<()> {
        let (end_ns, half) = (self.clock.now_ns(), self.table.turn());
        // At once, because draining takes long enough for many an open call to end.
        let sightings = self.probes.census();
        self.drain_half(half, profile)?;
        let sightings = sightings?;
        self.complete(profile, end_ns, &sightings, |row| &mut row.in_progress);
        Ok(())
    }

    /// Completes the last profile.
    pub fn close(mut self, profile: &mut Profile) -> Result<()> {
        let end_ns = self.clock.now_ns();
        self.table.close(end_ns)?;
        // An open call is reported by the census or, if it ends first, through the table.
        let sightings = self.probes.census()?;
        self.drain(profile)?;
        self.complete(profile, end_ns, &sightings, |row| &mut row.unfinished);
        self.flush_log();
        Ok(())
    }

    fn complete(
        &mut self,
        profile: &mut Profile,
        end_ns: u64,
        sightings: &[Sighting],
        part: fn(&mut Row) -> &mut Partial,
    ) {
        for sighting in
            sightings.iter().filter(|sighting| (1..=end_ns).contains(&sighting.call_since_ns))
        {
            let (id, names) = self.grouping.of(&sighting.identity);
            let time_ns = end_ns - sighting.call_since_ns.max(self.start_ns);
            let operation = syscalls::operation(Some(sighting.call.into()));
            profile.groups.update(&id, &names, operation, |row| part(row).add(1, time_ns));
        }
        let now = Readings {
            time_ns: end_ns,
            own_cpu_ns: read_clock_ns(ClockId::CLOCK_PROCESS_CPUTIME_ID),
            skipped_runs: self.probes.skipped_runs(),
        };
        profile.duration_ns = now.time_ns - self.reported.time_ns;
        profile.overhead_ns += now.own_cpu_ns - self.reported.own_cpu_ns;
        profile
            .lose(Loss::SkippedProbes, now.skipped_runs.saturating_sub(self.reported.skipped_runs));
        self.reported = now;
    }

    /// Whether a process that was named by its PID still runs. This is cheap.
    pub fn has_live_root(&self) -> bool {
        !self.roots.iter().all(Process::has_exited)
    }

    /// This visits every thread on the machine.
    pub fn survivors(&mut self) -> Result<Survivors> {
        Ok(Survivors::among(&self.probes.census()?))
    }
}

fn configure(options: &Options) -> Result<Config> {
    let mut config = Config::zeroed();
    targets::configure(&options.target, &mut config)?;
    syscalls::configure(&options.syscalls, &mut config);
    config.thread_names = (options.grouping == Grouping::Thread).into();
    let cpus = aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u32);
    config.cell_capacity = options.map_entries.unwrap_or((cpus * 2048).clamp(1 << 16, 1 << 19));
    config.identity_capacity = config.cell_capacity.div_ceil(4);
    Ok(config)
}
