//! Loads the probes and attaches them. Nothing is pinned: all of it ends with this process.

use std::{
    fs,
    io::Read,
    os::fd::{AsFd, AsRawFd},
};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf, EbpfLoader, Endianness,
    maps::{Map, MapData},
    programs::{BtfTracePoint, Iter},
};
use bytemuck::Pod;
use profiler_common::{config::Config, thread::Sighting};

use super::{
    Obstacle,
    kernel::{self, Hook},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!(env!("PROBES"));
const CENSUS: &str = "census";

/// A shared type, as aya wants it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises the same: no padding, and any bytes are a value.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

pub struct Probes {
    ebpf: Ebpf,
    hooks: Vec<&'static Hook>,
}

impl Probes {
    pub fn load(mut config: Config, hooks: Vec<&'static Hook>) -> Result<Self> {
        let btf = kernel::read_btf()?;
        kernel::describe(&btf, hooks.iter().copied(), &mut config)?;
        let is_verbose = log::log_enabled!(log::Level::Debug);
        let log_level = if is_verbose { aya_log::Level::Debug as u8 } else { 0 };
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .allow_unsupported_maps()
            .override_global("CONFIG", &Plain(config), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("AYA_LOGS", if is_verbose { 1 << 18 } else { 1 })
            .map_max_entries("CELLS", 2 * config.cell_capacity)
            .map_max_entries("IDENTITIES", 2 * config.identity_capacity)
            .load(OBJECT)
            .map_err(|error| Obstacle::refusal("create the maps", &error))?;

        let btf = Btf::parse(&btf, Endianness::default())
            .map_err(|error| Obstacle::refusal("read BTF", &error))?;
        for hook in &hooks {
            let loaded =
                program::<BtfTracePoint>(&mut ebpf, hook.program)?.load(hook.tracepoint, &btf);
            loaded.map_err(|error| {
                Obstacle::refusal(&format!("load the {} probe", hook.tracepoint), &error)
            })?;
        }
        let loaded = program::<Iter>(&mut ebpf, CENSUS)?.load("task", &btf);
        loaded.map_err(|error| Obstacle::refusal("load the task iterator", &error))?;
        Ok(Self { ebpf, hooks })
    }

    /// Attaches the hooks in the order in which they were given.
    pub fn attach(&mut self) -> Result<()> {
        for hook in &self.hooks {
            let attached = program::<BtfTracePoint>(&mut self.ebpf, hook.program)?.attach();
            attached.map_err(|error| {
                Obstacle::refusal(&format!("attach to {}", hook.tracepoint), &error)
            })?;
        }
        Ok(())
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
        let misses = |(_, program): (_, &aya::programs::Program)| {
            let info = fs::read_to_string(format!(
                "/proc/self/fdinfo/{}",
                program.fd().ok()?.as_fd().as_raw_fd()
            ));
            info.ok()?
                .lines()
                .find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse::<u64>().ok())
        };
        self.ebpf.programs().filter_map(misses).sum()
    }
}

fn program<'a, T>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut T>
where
    &'a mut T: TryFrom<&'a mut aya::programs::Program, Error = aya::programs::ProgramError>,
{
    Ok(ebpf
        .program_mut(name)
        .with_context(|| format!("the probes have no {name} program"))?
        .try_into()?)
}
