//! Loads the probes and attaches them. Nothing is pinned: all of it ends with this process.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufReader, Read},
    os::fd::{AsFd, AsRawFd},
};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf, EbpfLoader, Endianness,
    maps::{Map, MapData},
    programs::{
        BtfTracePoint, Iter, KProbe, PerfEvent, ProgramError, RawTracePoint,
        perf_event::{
            HardwareEvent, PerfEventConfig, PerfEventLink, PerfEventScope, SamplePolicy,
            SoftwareEvent,
        },
    },
};
use bytemuck::Pod;
use profiler_common::{config::Config, thread::Sighting};

use super::{
    Obstacle,
    collector::{Hook, Point},
    kernel,
    stacks::{self, Ring},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!(env!("PROBES"));
const CENSUS: &str = "census";

/// A shared type, as aya wants it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises the same: no padding, and any bytes are a value.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// The program that an [`Obstacle`] concerns, as an error's context.
#[derive(Debug)]
pub struct Culprit(pub &'static str);

impl std::fmt::Display for Culprit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "probe {}", self.0)
    }
}

pub struct Probes {
    ebpf: Ebpf,
    hooks: Vec<&'static Hook>,
    /// What samples stacks, and how often.
    tick: (PerfEventConfig, u64),
    /// The perf events of each CPU. They end when it goes offline.
    events: BTreeMap<u32, Vec<PerfEventLink>>,
}

impl Probes {
    pub(super) fn load(config: Config, hooks: Vec<&'static Hook>, btf: &[u8]) -> Result<Self> {
        let is_verbose = log::log_enabled!(log::Level::Debug);
        let log_level = if is_verbose { aya_log::Level::Debug as u8 } else { 0 };
        let possible_cpus =
            aya::util::nr_cpus().map_err(|(_, error)| error).context("cannot count the CPUs")?;
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .allow_unsupported_maps()
            .override_global("CONFIG", &Plain(config), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("AYA_LOGS", if is_verbose { 1 << 18 } else { 1 })
            .map_max_entries("CELLS", 2 * config.cell_capacity)
            .map_max_entries("IDENTITIES", 2 * config.identity_capacity)
            .map_max_entries("STACKS", if config.stack_lines != 0 { Ring::BYTES } else { 1 })
            .map_max_entries("CPUS", possible_cpus as u32)
            .load(OBJECT)
            .map_err(|error| Obstacle::refusal("create the maps", &error))?;

        let btf = Btf::parse(btf, Endianness::default())
            .map_err(|error| Obstacle::refusal("read BTF", &error))?;
        let loaded = program::<Iter>(&mut ebpf, CENSUS)?.load("task", &btf);
        loaded.map_err(|error| Obstacle::refusal("load the task iterator", &error))?;
        for hook in &hooks {
            let loaded = match hook.point {
                Point::Typed(name, _) => {
                    program::<BtfTracePoint>(&mut ebpf, hook.program)?.load(name, &btf)
                }
                Point::Raw(_) => program::<RawTracePoint>(&mut ebpf, hook.program)?.load(),
                Point::Software(_) | Point::Tick => {
                    program::<PerfEvent>(&mut ebpf, hook.program)?.load()
                }
                Point::Function(_) => program::<KProbe>(&mut ebpf, hook.program)?.load(),
            };
            if !matches!(loaded, Err(ProgramError::AlreadyLoaded)) {
                loaded.map_err(|error| refusal("load", hook, &error))?;
            }
        }
        let tick = match config.samples_in_nmi {
            0 => (PerfEventConfig::Software(SoftwareEvent::CpuClock), config.tick_ns.into()),
            _ => (
                PerfEventConfig::Hardware(HardwareEvent::CpuCycles),
                stacks::cycles_per_tick(config.tick_ns),
            ),
        };
        Ok(Self { ebpf, hooks, tick, events: BTreeMap::new() })
    }

    /// Attaches the hooks in the order in which they were given.
    pub fn attach(&mut self) -> Result<()> {
        log::debug!(
            "instructions verified: {:?}",
            self.counts("verified_insns:").collect::<BTreeMap<_, _>>()
        );
        for hook in &self.hooks {
            let attached = match hook.point {
                Point::Typed(..) => {
                    program::<BtfTracePoint>(&mut self.ebpf, hook.program)?.attach().map(drop)
                }
                Point::Raw(name) => {
                    program::<RawTracePoint>(&mut self.ebpf, hook.program)?.attach(name).map(drop)
                }
                Point::Software(_) | Point::Tick => Ok(()),
                Point::Function(names) => {
                    match attach_kprobe(program(&mut self.ebpf, hook.program)?, names) {
                        Ok(false) if !hook.is_optional => {
                            let reason =
                                format!("this kernel has no function {}", hook.point.name());
                            return Err(Obstacle::unknown_kernel(reason))
                                .context(Culprit(hook.program));
                        }
                        attached => attached.map(drop),
                    }
                }
            };
            attached.map_err(|error| refusal("attach", hook, &error))?;
        }
        self.cover_cpus().map(drop)
    }

    /// Opens the perf events on each online CPU that lacks them, and returns how many CPUs did.
    pub fn cover_cpus(&mut self) -> Result<u64> {
        if !self.hooks.iter().any(|hook| hook.point.is_per_cpu()) {
            return Ok(0);
        }
        let online =
            aya::util::online_cpus().map_err(|(_, error)| error).context("cannot list the CPUs")?;
        self.events.retain(|cpu, _| online.contains(cpu));
        let uncovered: Vec<_> =
            online.into_iter().filter(|cpu| !self.events.contains_key(cpu)).collect();
        for &cpu in &uncovered {
            let mut links = Vec::new();
            for hook in &self.hooks {
                let (event, period) = match hook.point {
                    Point::Software(event) => (PerfEventConfig::Software(event), 1),
                    Point::Tick => self.tick,
                    _ => continue,
                };
                let program = program::<PerfEvent>(&mut self.ebpf, hook.program)?;
                let scope = PerfEventScope::AllProcessesOneCpu { cpu };
                let link = program.attach(event, scope, SamplePolicy::Period(period), false);
                links.push(
                    link.and_then(|link| program.take_link(link))
                        .map_err(|error| refusal("attach", hook, &error))?,
                );
            }
            self.events.insert(cpu, links);
        }
        Ok(uncovered.len() as u64)
    }

    pub fn take_map(&mut self, name: &str) -> Result<Map> {
        self.ebpf.take_map(name).with_context(|| format!("the probes have no {name} map"))
    }

    /// A map that aya has no fitting wrapper for.
    pub fn take_raw_map(&mut self, name: &str) -> Result<MapData> {
        match self.take_map(name)? {
            Map::Array(data) | Map::Unsupported(data) => Ok(data),
            _ => anyhow::bail!("the {name} map has an unexpected type"),
        }
    }

    pub fn take_logger(&mut self) -> Result<aya_log::EbpfLogger<&'static dyn log::Log>> {
        Ok(aya_log::EbpfLogger::init(&mut self.ebpf)?)
    }

    /// Runs the task iterator over every thread that this PID namespace can see.
    pub fn census(&mut self) -> Result<Vec<Sighting>> {
        let mut run = || -> Result<Vec<u8>> {
            let iterator = program::<Iter>(&mut self.ebpf, CENSUS)?;
            let link = iterator.attach()?;
            let (mut file, mut bytes) = (iterator.take_link(link)?.into_file()?, Vec::new());
            // If a read overflows the kernel's 32 kB buffer, it drops a record and visits that
            // thread again, when the first visit has already claimed what the thread had to report.
            let mut piece = [0; 8192];
            loop {
                match file.read(&mut piece)? {
                    0 => return Ok(bytes),
                    length => bytes.extend_from_slice(&piece[..length]),
                }
            }
        };
        let bytes = run().context("cannot list the threads")?;
        Ok(bytes.chunks_exact(size_of::<Sighting>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// How many runs the kernel's recursion guard has skipped so far.
    pub fn skipped_runs(&self) -> u64 {
        self.counts("recursion_misses:").map(|(_, count)| count).sum()
    }

    /// A count that the kernel keeps for each loaded program.
    fn counts(&self, field: &str) -> impl Iterator<Item = (&str, u64)> {
        self.ebpf.programs().filter_map(move |(name, program)| {
            let path = format!("/proc/self/fdinfo/{}", program.fd().ok()?.as_fd().as_raw_fd());
            let info = fs::read_to_string(path).ok()?;
            Some((
                name,
                info.lines().find_map(|line| line.strip_prefix(field)?.trim().parse().ok())?,
            ))
        })
    }
}

fn refusal(verb: &str, hook: &Hook, error: &ProgramError) -> anyhow::Error {
    let obstacle = Obstacle::refusal(&format!("{verb} the {} probe", hook.point.name()), error);
    anyhow::Error::new(obstacle).context(Culprit(hook.program))
}

/// Returns whether the kernel has any of these functions.
fn attach_kprobe(program: &mut KProbe, names: &[&str]) -> Result<bool, ProgramError> {
    let mut attach = |name: &str| match program.attach(name, 0) {
        Err(ProgramError::SyscallError(error))
            if error.io_error.kind() == io::ErrorKind::NotFound =>
        {
            Ok(false)
        }
        attached => attached.map(|_| true),
    };
    for name in names {
        if attach(name)? {
            return Ok(true);
        }
    }
    let mut found = false;
    for name in names {
        for clone in fs::File::open("/proc/kallsyms")
            .iter()
            .flat_map(|file| kernel::clones_of(name, BufReader::new(file)))
        {
            found |= attach(&clone)?;
        }
    }
    Ok(found)
}

fn program<'a, T>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut T>
where
    &'a mut T: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
{
    Ok(ebpf
        .program_mut(name)
        .with_context(|| format!("the probes have no {name} program"))?
        .try_into()?)
}
