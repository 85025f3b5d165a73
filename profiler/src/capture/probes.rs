//! Loads the compiled probes into the kernel, and keeps track of which hooks are attached.
//!
//! Nothing is pinned, so the kernel removes every program and map when this process ends.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs,
    io::{BufRead, BufReader, Read},
    os::fd::{AsFd, AsRawFd},
};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf, EbpfLoader, Endianness,
    maps::{Map, MapData},
    programs::{
        BtfTracePoint, Iter, KProbe, PerfEvent, ProgramError, ProgramFd, RawTracePoint,
        perf_event::{HardwareEvent, PerfEventConfig, SoftwareEvent},
    },
};
use bytemuck::{Pod, Zeroable};
use profiler_common::{
    config::Config,
    cpu::{self, Cpu},
    scan::Snapshot,
    table::Overflow,
    tcp, wide,
};

use super::{
    functions::{self, Traced},
    globals::Globals,
    hook::{Hook, Kind},
    link::{self, Link, program, refusal},
    object,
    obstacle::{Action, Obstacle},
    ring::Ring,
    shared, stacks,
};

/// The name of the task iterator's program.
pub const SCAN_PROGRAM: &str = "scan_task";
/// How many bytes are read from the task iterator at a time. This must be well under the kernel's 32 kB
/// buffer. If a read overflows that, the kernel drops a thread's record and visits its thread again,
/// when the first visit has already marked the thread's data as reported.
const SCAN_READ_BYTES: usize = 8192;

/// Wraps a type from `profiler-common` so that it implements aya's own `Pod` trait.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises the same: no padding, and any bytes are a value.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// The loaded probe programs and maps, and the links that attach the programs.
pub struct Probes {
    ebpf: Ebpf,
    /// The map of the control block and of the state of each CPU.
    pub control: MapData,
    hooks: Vec<Hook>,
    samples_in_nmi: bool,
    tick_ns: u32,
    /// Whether the capture is between tracing windows, so that only the permanent hooks are attached.
    is_paused: bool,
    /// The links of each attached hook, by the hook's index and, for a perf event, by CPU. A perf event stops
    /// working when its CPU goes offline.
    links: BTreeMap<(usize, Option<u32>), Vec<Link>>,
    /// The probes on the kernel functions that the user named.
    pub functions: Option<Traced>,
}

impl Probes {
    /// Creates the maps and loads the programs of the given hooks, without attaching them.
    pub fn load(
        globals: &Globals,
        stream_count: usize,
        hooks: Vec<Hook>,
        btf: &[u8],
    ) -> Result<Self> {
        let is_verbose = log::log_enabled!(log::Level::Debug);
        let log_level = if is_verbose { aya_log::Level::Debug as u8 } else { 0 };
        let possible_cpus =
            aya::util::nr_cpus().map_err(|(_, error)| error).context("cannot count the CPUs")?;
        let config = Config { possible_cpus: possible_cpus as u32, ..globals.config };
        let control =
            shared::create("CONTROL", cpu::FIRST_OFFSET + possible_cpus * size_of::<Cpu>())
                .map_err(|error| Obstacle::refusal(Action::CreateMaps, &error))?;
        let object = object::configured(&config, control.fd().as_fd().as_raw_fd())?;
        let mut loader = EbpfLoader::new();
        for (name, bytes) in &globals.named {
            loader.override_global(name, bytes.as_slice(), true);
        }
        // A map that no collector uses gets the least size that the kernel allows.
        for (name, length) in [
            ("WIDE_CELLS", 2 * config.wide_capacity),
            ("WRITERS", possible_cpus as u32),
            ("PENDING", config.pending_buckets),
            ("KERNEL_STACKS", wide::STACK_SLOTS),
            ("MEMBERS", wide::MEMBER_PAGES),
            ("SOCKETS", config.socket_slots),
            ("SOCKET_KEYS", config.socket_slots / tcp::KEYS_PER_PAGE as u32),
            // Each CPU keeps some free elements of this map to itself.
            (
                "SOCKETS_BY_ENDS",
                config.socket_slots + config.socket_slots.min(1) * 256 * possible_cpus as u32,
            ),
        ] {
            loader.map_max_entries(name, if config.wide_capacity == 0 { 1 } else { length.max(1) });
        }
        let mut ebpf = loader
            .btf(None)
            .allow_unsupported_maps()
            .override_global("CONFIG", bytemuck::bytes_of(&config), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("AYA_LOGS", if is_verbose { 1 << 18 } else { 1 })
            .map_max_entries("CELLS", 2 * config.cell_capacity)
            .map_max_entries("IDENTITIES", 2 * config.identity_capacity)
            .map_max_entries(
                "STACKS",
                if config.stack_lines != 0 { Ring::bytes(config.continuous != 0) } else { 1 },
            )
            .map_max_entries("OVERFLOW", Overflow::index(stream_count, 0).max(1))
            .load(bytemuck::cast_slice(&object))
            .map_err(|error| Obstacle::refusal(Action::CreateMaps, &error))?;

        let btf = Btf::parse(btf, Endianness::default())
            .map_err(|error| Obstacle::refusal(Action::ReadBtf, &error))?;
        let loaded = program::<Iter>(&mut ebpf, SCAN_PROGRAM)?.load("task", &btf);
        loaded.map_err(|error| Obstacle::refusal(Action::LoadTaskIterator, &error))?;
        for hook in &hooks {
            let loaded = match hook.kind {
                Kind::Typed(_) => {
                    program::<BtfTracePoint>(&mut ebpf, hook.program)?.load(&hook.name, &btf)
                }
                Kind::Raw | Kind::RawEach(_) => {
                    program::<RawTracePoint>(&mut ebpf, hook.program)?.load()
                }
                Kind::Software(_) | Kind::Tick => {
                    program::<PerfEvent>(&mut ebpf, hook.program)?.load()
                }
                Kind::Iterator => program::<Iter>(&mut ebpf, hook.program)?.load(&hook.name, &btf),
                Kind::Function(_) => program::<KProbe>(&mut ebpf, hook.program)?.load(),
            };
            if !matches!(loaded, Err(ProgramError::AlreadyLoaded)) {
                loaded.map_err(|error| refusal(Action::LoadProbe, hook, &error))?;
            }
        }
        let samples_in_nmi = config.samples_in_nmi != 0;
        let this = Self {
            ebpf,
            control,
            hooks,
            samples_in_nmi,
            tick_ns: 0,
            is_paused: false,
            links: BTreeMap::new(),
            functions: None,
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
        for (index, hook) in self.hooks.iter().enumerate() {
            if !hook.is_per_cpu() && !self.links.contains_key(&(index, None)) {
                self.links.insert((index, None), link::attach(&mut self.ebpf, hook)?);
            }
        }
        self.attach_online_cpus().map(drop)
    }

    pub fn attach_functions(
        &mut self,
        options: &functions::Options,
        in_windows: bool,
    ) -> Result<()> {
        self.functions = Some(Traced::attach(&mut self.ebpf, options, in_windows)?);
        Ok(())
    }

    /// Attaches the probes on kernel functions again, given how often they have run so far.
    pub fn resume_functions(&mut self, calls: u64) -> Result<()> {
        self.functions.iter_mut().try_for_each(|it| it.resume(&mut self.ebpf, calls))
    }

    /// Detaches all programs except those that stay attached between tracing windows.
    pub fn pause(&mut self) {
        self.is_paused = true;
        self.functions.iter_mut().for_each(Traced::detach);
        let hooks = &self.hooks;
        // The kernel takes about 50 ms to detach a program from a tracepoint that another program shares.
        // Such programs are detached last, so that the frequent probes add no overhead meanwhile.
        let is_shared =
            |hook: &Hook| hooks.iter().filter(|other| other.place() == hook.place()).count() > 1;
        self.links.retain(|&(index, _), _| hooks[index].is_permanent || is_shared(&hooks[index]));
        self.links.retain(|&(index, _), _| hooks[index].is_permanent);
    }

    /// Sets the stack-sampling period and closes the sampling perf events. [`Self::attach_online_cpus`] reopens them.
    pub fn set_tick(&mut self, tick_ns: u32) {
        self.tick_ns = tick_ns;
        self.links.retain(|&(index, _), _| !matches!(self.hooks[index].kind, Kind::Tick));
    }

    /// Opens the perf events on each online CPU that lacks them, and returns how many such CPUs there were.
    pub fn attach_online_cpus(&mut self) -> Result<u64> {
        let is_wanted = |hook: &Hook| hook.is_per_cpu() && (!self.is_paused || hook.is_permanent);
        if !self.hooks.iter().any(is_wanted) {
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
            for (index, hook) in self.hooks.iter().enumerate().filter(|(_, hook)| is_wanted(hook)) {
                if let Entry::Vacant(place) = self.links.entry((index, Some(cpu))) {
                    let event = match hook.kind {
                        Kind::Software(event) => (PerfEventConfig::Software(event), 1),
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

    /// Takes a map as a plain descriptor, for uses that none of aya's typed wrappers supports.
    pub fn take_raw_map(&mut self, name: &str) -> Result<MapData> {
        match self.take_map(name)? {
            Map::Array(data) | Map::Unsupported(data) => Ok(data),
            _ => anyhow::bail!("the {name} map has an unexpected type"),
        }
    }

    /// Borrows an array. The probes on kernel functions are loaded late, and their maps must be open until then.
    pub fn array(&self, name: &str) -> Result<&MapData> {
        match self.ebpf.map(name) {
            Some(Map::Array(data)) => Ok(data),
            _ => anyhow::bail!("the probes have no {name} array"),
        }
    }

    /// The descriptor of a program that has been loaded.
    pub fn descriptor(&self, name: &str) -> Result<&ProgramFd> {
        Ok(self
            .ebpf
            .program(name)
            .with_context(|| format!("the probes have no {name} program"))?
            .fd()?)
    }

    pub fn take_logger(&mut self) -> Result<aya_log::EbpfLogger<&'static dyn log::Log>> {
        Ok(aya_log::EbpfLogger::init(&mut self.ebpf)?)
    }

    /// Runs a task scan: one pass of the task iterator over every thread that this PID namespace can see.
    pub fn scan(&mut self) -> Result<Vec<Snapshot>> {
        let mut run = || -> Result<Vec<Snapshot>> {
            let iterator = program::<Iter>(&mut self.ebpf, SCAN_PROGRAM)?;
            let link = iterator.attach()?;
            let file = iterator.take_link(link)?.into_file()?;
            let (mut reader, mut snapshots) =
                (BufReader::with_capacity(SCAN_READ_BYTES, file), Vec::new());
            while !reader.fill_buf()?.is_empty() {
                let mut snapshot = Snapshot::zeroed();
                reader.read_exact(bytemuck::bytes_of_mut(&mut snapshot))?;
                snapshots.push(snapshot);
            }
            Ok(snapshots)
        };
        run().context("cannot list the threads")
    }

    /// How many probe runs the kernel's recursion guard has skipped so far.
    pub fn skipped_runs(&self) -> u64 {
        self.counts("recursion_misses:").map(|(_, count)| count).sum()
    }

    /// Reads one of the counts in each loaded program's `fdinfo`, along with the program's name.
    fn counts(&self, field: &str) -> impl Iterator<Item = (&str, u64)> {
        let declared =
            self.ebpf.programs().filter_map(|(name, program)| Some((name, program.fd().ok()?)));
        let on_functions = self
            .functions
            .iter()
            .flat_map(|traced| &traced.programs)
            .map(|program| ("function", program));
        declared.chain(on_functions).filter_map(move |(name, program)| {
            let path = format!("/proc/self/fdinfo/{}", program.as_fd().as_raw_fd());
            let info = fs::read_to_string(path).ok()?;
            Some((
                name,
                info.lines().find_map(|line| line.strip_prefix(field)?.trim().parse().ok())?,
            ))
        })
    }
}
