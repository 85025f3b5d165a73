//! Drives the probes. This is the only code that knows aya.

mod btf;
mod calibration;
mod collector;
pub mod faults;
pub mod futex;
mod grouping;
pub mod interrupts;
mod kernel;
mod label;
mod link;
mod meter;
mod obstacle;
mod options;
pub mod postgres;
mod probes;
mod regulator;
pub mod scheduler;
mod setup;
mod shared;
pub mod stacks;
pub mod stalls;
pub mod syscalls;
mod table;
mod targets;
mod user_memory;
mod windows;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use nix::{
    sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit},
    time::ClockId,
};
use profiler_common::{
    cpu::Cpu,
    table::{Kind, errand},
    thread::{Open, Sighting, role, sighted},
};

pub use self::{
    collector::Collector,
    grouping::Grouping,
    obstacle::Obstacle,
    options::Options,
    targets::{Process, cgroup_id},
};
use self::{
    kernel::{Clock, read_clock_ns},
    label::{Label, Labels},
    meter::Meters,
    probes::Probes,
    setup::Attached,
    shared::Words,
    table::{Half, Table},
    targets::Roles,
};

use crate::model::{Loss, Prices, Profile, Sampling, collector as names};

pub const COLLECTORS: &[&Collector] = &[
    &interrupts::SOFTIRQS,
    &interrupts::HARDIRQS,
    &scheduler::COLLECTOR,
    &scheduler::LEDGER,
    &syscalls::COLLECTOR,
    &futex::COLLECTOR,
    &faults::COLLECTOR,
    &faults::KINDS,
    &stalls::COLLECTOR,
    &stalls::SPAN,
    &stacks::COLLECTOR,
    &stacks::USER,
    &stacks::MAPPINGS,
    &postgres::COLLECTOR,
];

/// The CPU time of all this process's threads so far.
pub fn own_cpu_ns() -> u64 {
    read_clock_ns(ClockId::CLOCK_PROCESS_CPUTIME_ID)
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
    cpus: Words,
    meters: Meters,
    is_in_windows: bool,
    logger: aya_log::EbpfLogger<&'static dyn log::Log>,
    roots: Vec<Process>,
    grouping: Grouping,
    clock: Clock,
    labels: Labels,
    has_waits: bool,
    pub prices: Prices,
    pub sampling: Option<Sampling>,
    /// The wanted collectors that could not be attached, by name.
    pub missing: BTreeMap<&'static str, Obstacle>,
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
        let mut config = setup::configure(options)?;
        let (entry_ns, median_ns) = calibration::null_call_ns(calibration::TIME);
        config.entry_ns = entry_ns as u32;
        let Attached { mut probes, table, samples_in_nmi, missing } =
            setup::attach(config, options).context("cannot load probes")?;
        let has = |name| options.has(name) && !missing.contains_key(name);
        let stacks::Options { mode, frequency_hz } = options.stacks;

        let (mut roles, myself) = (Roles::new(&mut probes)?, Process::open(std::process::id())?);
        roles.assign(&myself, role::MEMBER)?;
        let mut meters = Meters::new(&mut probes)?;
        let probes_ns = meters
            .calibrate(|| calibration::null_call_ns(calibration::TIME).0.saturating_sub(entry_ns));
        for root in &roots {
            roles.assign(root, role::MEMBER)?;
        }
        roles.assign(&myself, role::PROFILER)?;
        // A pass misses the children of a parent that it meets later.
        while probes.census()?.iter().any(|sighting| sighting.flags & sighted::ADOPTED != 0) {}

        let cpus = probes.take_raw_map("CPUS")?;
        Ok(Self {
            cpus: Words::map(&cpus, cpus.info()?.max_entries() as usize * size_of::<Cpu>())?,
            meters,
            is_in_windows: options.in_windows,
            logger: probes.take_logger()?,
            probes,
            table,
            roots,
            grouping: options.grouping,
            clock: Clock::new(),
            labels: Labels::new(has(names::FAULT_KINDS), Arc::clone(&options.servers)),
            has_waits: has(names::POSTGRES)
                && [names::SCHEDULER, names::FUTEX].into_iter().any(has),
            sampling: has(names::STACKS).then_some(Sampling {
                mode,
                frequency_hz,
                by_cycles: samples_in_nmi,
            }),
            prices: Prices { entry_ns, entry_spread_ns: median_ns - entry_ns, probes_ns },
            missing,
            start_ns: 0,
            reported: Readings::default(),
            operations: 0,
        })
    }

    /// If stacks are sampled: their ring, and the PID and a thread of each process that is traced.
    pub fn take_ring(&mut self) -> Result<Option<(stacks::Ring, BTreeMap<u32, u32>)>> {
        let Some(sampling) = self.sampling else { return Ok(None) };
        let (control, pace) =
            (self.table.control.clone(), stacks::Pace::full(sampling.frequency_hz));
        let sightings = self.probes.census()?;
        let busy_cpus = sightings.len().min(crate::machine::host().cpus);
        let ring =
            stacks::Ring::new(&mut self.probes, control, self.is_in_windows, pace, busy_cpus)?;
        let live = sightings.iter().filter(|sighting| sighting.flags != 0);
        let processes: BTreeMap<_, _> =
            live.map(|sighting| (sighting.identity.pid, sighting.identity.tid)).collect();
        Ok(Some((ring, processes)))
    }

    pub fn open(&mut self) {
        self.reported.skipped_runs = self.probes.skipped_runs();
        self.start_ns = self.clock.now_ns();
        self.reported.time_ns = self.start_ns;
        self.table.open(self.start_ns);
    }

    /// Passes on the probes' messages, and covers any CPU that has come online. Call it often.
    pub fn tend(&mut self, profile: &mut Profile) {
        self.logger.flush();
        // A CPU that has gone again already is tried next time.
        profile.lose(Loss::LateCpus, self.probes.cover_cpus().unwrap_or(1));
    }

    fn census(&mut self, errand: u64) -> Result<Vec<Sighting>> {
        self.table.set_errand(errand);
        let sightings = self.probes.census();
        self.table.set_errand(errand::LOOK);
        sightings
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
            .drain(half, self.grouping, &mut self.labels, profile)
            .context("cannot read the probes' table")?;
        self.operations += operations;
        profile.overhead_ns += operations * self.prices.probes_ns;
        Ok(())
    }

    /// Completes the profile of an interval that ends now. The capture goes on.
    pub fn end_interval(&mut self, profile: &mut Profile) -> Result<()> {
        let (end_ns, half) = (self.clock.now_ns(), self.table.turn());
        // At once, because draining takes long enough for many an open call to end.
        let sightings = self.census(errand::COLLECT);
        self.drain_half(half, profile)?;
        let sightings = sightings?;
        self.complete(profile, end_ns, &sightings, false);
        Ok(())
    }

    /// Completes the last profile, or that of a window.
    pub fn close(&mut self, profile: &mut Profile) -> Result<()> {
        let end_ns = self.clock.now_ns();
        self.table.close(end_ns)?;
        // An open call is reported by the census or, if it ends first, through the table.
        let sightings = self.census(errand::COLLECT);
        // The ledgers have been read, so nothing more is handed over or lost.
        self.table.set_attached(false);
        if self.is_in_windows {
            self.pause();
        }
        self.drain(profile)?;
        let sightings = sightings?;
        self.complete(profile, end_ns, &sightings, true);
        self.logger.flush();
        Ok(())
    }

    fn complete(
        &mut self,
        profile: &mut Profile,
        end_ns: u64,
        sightings: &[Sighting],
        is_last: bool,
    ) {
        for sighting in sightings {
            let (servers, mut identity) = (Arc::clone(&self.labels.servers), sighting.identity);
            servers.complete(identity.pid, &mut identity.member);
            let (id, names) = self.grouping.of(&identity, &servers);
            profile.groups.add_time(&id, &names, &identity.time);
            profile.groups.rename(&id, &names);
            let call = sighting.open[Kind::Syscall as usize];
            let status = self
                .has_waits
                .then(|| servers.status(identity.pid, identity.member))
                .flatten()
                .unwrap_or_default();
            let wait =
                (status.wait != 0).then_some((Open { subject: status.wait, ..call }, &Kind::Wait));
            if is_last {
                let call_ns = if call.since_ns == 0 {
                    0
                } else {
                    end_ns.saturating_sub(call.since_ns.max(self.start_ns))
                };
                for (label, ns) in
                    postgres::open_query(status, call.subject, call_ns, sighting.query_user_ns)
                {
                    profile
                        .groups
                        .update(&id, &names, label.operation, |row| row.add_one(label.part, ns));
                }
            }
            for (open, &kind) in sighting
                .open
                .into_iter()
                .zip(Kind::ALL)
                .chain(wait)
                .filter(|(open, _)| (1..=end_ns).contains(&open.since_ns))
            {
                let label = self.labels.of(kind, open.subject);
                let since_ns = open.since_ns.max(self.start_ns);
                match sighting.stall_seen_ns {
                    // A compaction from before the capture has nothing inside it.
                    1.. if kind == Kind::Stall && open.since_ns < self.start_ns => {}
                    seen_ns @ 1.. if kind == Kind::Stall => {
                        let ns = seen_ns.min(end_ns).saturating_sub(since_ns);
                        profile.groups.update(&id, &names, label.operation, |row| {
                            row.add_one(label.part, ns)
                        });
                    }
                    _ => profile.groups.update(&id, &names, label.operation, |row| {
                        let part = if is_last { &mut row.unfinished } else { &mut row.in_progress };
                        part.add(1, end_ns - since_ns);
                    }),
                }
            }
        }
        profile.groups.estimate_entry(self.prices);
        let now = Readings {
            time_ns: end_ns,
            own_cpu_ns: own_cpu_ns(),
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
