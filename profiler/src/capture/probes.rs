//! Loads the probes and attaches them. Nothing is pinned: all of it ends with this process.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs,
    io::Read,
    os::fd::{AsFd, AsRawFd},
};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf, EbpfLoader, Endianness,
    maps::{Map, MapData},
    programs::{
        BtfTracePoint, Iter, KProbe, PerfEvent, ProgramError, RawTracePoint,
        perf_event::{HardwareEvent, PerfEventConfig, SoftwareEvent},
    },
};
use bytemuck::Pod;
use profiler_common::{config::Config, thread::Sighting};

use super::{
    Obstacle,
    collector::{Hook, Point},
    link::{self, Link, program, refusal},
    stacks::{self, Ring},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../ebpf/probes.o");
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
    samples_in_nmi: bool,
    tick_ns: u32,
    /// Whether only the lasting hooks are wanted.
    is_paused: bool,
    /// By the index of each hook and, for a perf event, its CPU. Those end when it goes offline.
    links: BTreeMap<(usize, Option<u32>), Vec<Link>>,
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
            .map_max_entries(
                "STACKS",
                if config.stack_lines != 0 { Ring::bytes(config.windows != 0) } else { 1 },
            )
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
        let samples_in_nmi = config.samples_in_nmi != 0;
        let this = Self {
            ebpf,
            hooks,
            samples_in_nmi,
            tick_ns: 0,
            is_paused: false,
            links: BTreeMap::new(),
        };
        log::debug!(
            "instructions verified: {:?}",
            this.counts("verified_insns:").collect::<BTreeMap<_, _>>()
        );
        Ok(this)
    }

    /// Attaches the hooks that are not attached, in the order in which they were given.
    pub fn attach(&mut self) -> Result<()> {
        self.is_paused = false;
        for (index, &hook) in self.hooks.iter().enumerate() {
            if !hook.point.is_per_cpu() && !self.links.contains_key(&(index, None)) {
                self.links.insert((index, None), link::attach(&mut self.ebpf, hook)?);
            }
        }
        self.cover_cpus().map(drop)
    }

    /// Leaves only the lasting hooks attached.
    pub fn pause(&mut self) {
        self.is_paused = true;
        let hooks = &self.hooks;
        // The kernel takes some 50 ms to part programs that share a tracepoint. Those go last, so that
        // the frequent probes do not tax the machine meanwhile.
        let is_shared =
            |hook: &Hook| hooks.iter().filter(|other| other.point == hook.point).count() > 1;
        self.links.retain(|&(index, _), _| hooks[index].is_lasting() || is_shared(hooks[index]));
        self.links.retain(|&(index, _), _| hooks[index].is_lasting());
    }

    /// The ticks start again when the CPUs are next covered.
    pub fn set_tick(&mut self, tick_ns: u32) {
        self.tick_ns = tick_ns;
        self.links.retain(|&(index, _), _| self.hooks[index].point != Point::Tick);
    }

    /// Opens the perf events on each online CPU that lacks them, and returns how many CPUs did.
    pub fn cover_cpus(&mut self) -> Result<u64> {
        let is_wanted =
            |hook: &Hook| hook.point.is_per_cpu() && (!self.is_paused || hook.is_lasting());
        if !self.hooks.iter().any(|hook| is_wanted(hook)) {
            return Ok(0);
        }
        let online =
            aya::util::online_cpus().map_err(|(_, error)| error).context("cannot list the CPUs")?;
        self.links.retain(|(_, cpu), _| cpu.is_none_or(|cpu| online.contains(&cpu)));
        let tick = match self.samples_in_nmi {
            false => (PerfEventConfig::Software(SoftwareEvent::CpuClock), self.tick_ns.into()),
            true => (
                PerfEventConfig::Hardware(HardwareEvent::CpuCycles),
                stacks::cycles_per_tick(self.tick_ns),
            ),
        };
        let mut uncovered = 0;
        for cpu in online {
            let before = self.links.len();
            for (index, &hook) in self.hooks.iter().enumerate().filter(|(_, hook)| is_wanted(hook))
            {
                if let Entry::Vacant(place) = self.links.entry((index, Some(cpu))) {
                    let event = match hook.point {
                        Point::Software(event) => (PerfEventConfig::Software(event), 1),
                        _ => tick,
                    };
                    place.insert(vec![link::attach_on(&mut self.ebpf, hook, event, cpu)?]);
                }
            }
            uncovered += u64::from(self.links.len() != before);
        }
        Ok(uncovered)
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
