//! Gets as many of the wanted collectors attached as the kernel allows.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use profiler_common::config::Config;

use super::{
    Collector, Grouping, Obstacle, Options,
    kernel::{self, Kernel},
    obstacle,
    probes::{Culprit, Probes},
    stacks, syscalls,
    table::Table,
    targets, user_memory,
};

pub struct Attached {
    pub probes: Probes,
    pub table: Table,
    pub samples_in_nmi: bool,
    /// The collectors that are left out, by name.
    pub missing: BTreeMap<&'static str, Obstacle>,
}

pub fn configure(options: &Options) -> Result<Config> {
    let mut config = Config::zeroed();
    targets::configure(&options.target, &mut config)?;
    syscalls::configure(&options.syscalls, &mut config);
    options.stacks.configure(&mut config);
    super::postgres::configure(&options.servers, &mut config);
    config.thread_names = (options.grouping == Grouping::Thread).into();
    config.windows = options.in_windows.into();
    let cpus = aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u32);
    config.cell_capacity = options.map_entries.unwrap_or((cpus * 2048).clamp(1 << 16, 1 << 19));
    config.identity_capacity = config.cell_capacity.div_ceil(4);
    Ok(config)
}

/// Fails only if no collector but refinements is left.
pub fn attach(mut config: Config, options: &Options) -> Result<Attached> {
    let wanted = &options.collectors;
    obstacle::check_real_time()?;
    obstacle::check_privileges()?;
    let btf = kernel::read_btf()?;
    let kernel = Kernel::parse(&btf)?;
    kernel.describe(&mut config)?;
    config.reads_user_memory = user_memory::check().is_ok().into();
    targets::HOOKS.iter().try_for_each(|hook| kernel.has(hook).map(drop))?;
    let mut missing: BTreeMap<_, _> = wanted
        .iter()
        .filter_map(|collector| Some((collector.name, kernel.check(collector).err()?)))
        .collect();
    // What is on is a constant to the verifier, so each refusal means loading afresh.
    loop {
        let left: Vec<_> = wanted
            .iter()
            .copied()
            .filter(|collector| !missing.contains_key(collector.name))
            .collect();
        if left.iter().all(|collector| collector.is_refinement)
            && let Some(obstacle) =
                wanted.iter().find_map(|collector| missing.remove(collector.name))
        {
            return Err(obstacle.into());
        }
        let error = match attach_all(config, &left, options.stacks.tick_ns(), &kernel, &btf) {
            Ok((probes, table)) => {
                return Ok(Attached {
                    probes,
                    table,
                    samples_in_nmi: config.samples_in_nmi != 0,
                    missing,
                });
            }
            Err(error) => error,
        };
        let (Some(&Culprit(program)), Some(obstacle)) =
            (error.downcast_ref(), error.downcast_ref::<Obstacle>())
        else {
            return Err(error);
        };
        // A virtual machine can list a counter of cycles that it cannot sample.
        if program == stacks::PROGRAM && std::mem::take(&mut config.samples_in_nmi) != 0 {
            continue;
        }
        let count = missing.len();
        let refused =
            left.iter().filter(|collector| collector.hooks().any(|hook| hook.program == program));
        missing.extend(refused.map(|collector| (collector.name, obstacle.clone())));
        if missing.len() == count {
            return Err(obstacle.clone().into());
        }
    }
}

fn attach_all(
    mut config: Config,
    collectors: &[&Collector],
    tick_ns: u32,
    kernel: &Kernel,
    btf: &[u8],
) -> Result<(Probes, Table)> {
    let mut hooks = Vec::new();
    for hook in
        targets::HOOKS.iter().chain(collectors.iter().flat_map(|collector| collector.hooks()))
    {
        if !hooks.contains(&hook) && kernel.has(hook)? {
            hooks.push(hook);
        }
    }
    collectors.iter().for_each(|collector| (collector.enable)(&mut config));
    let mut probes = Probes::load(config, hooks, btf)?;
    let table = Table::new(&mut probes, &config).context("cannot map the probes' table")?;
    probes.set_tick(tick_ns);
    table.set_tick(tick_ns);
    probes.attach()?;
    table.set_attached(true);
    Ok((probes, table))
}
