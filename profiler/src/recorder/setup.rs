//! Everything that has to be in place before a capture opens.

use std::path::Path;

use anyhow::Result;

use super::sampler::Sampler;
use crate::{
    capture::{Capture, Options},
    machine::{self, counters::Counters},
    model::{Context, Settings, Target, collector},
};

pub struct Setup {
    pub capture: Capture,
    pub context: Context,
    pub sampler: Option<Sampler>,
    pub counters: Counters,
}

impl Setup {
    pub fn new(options: &Options) -> Result<Self> {
        // Before any probe is attached, because some are timings.
        let mut settings = read_settings(options);
        if options.has(collector::TIME) && options.lists_settings {
            settings.extend(machine::prices::measure());
        }
        let mut capture = Capture::attach(options)?;
        let status =
            |name: &str| (name.to_owned(), capture.missing.get(name).map(ToString::to_string));
        let mut context = Context {
            catalog: crate::registry::catalog(),
            host: machine::host(),
            target: options.target.clone(),
            settings,
            collectors: options.collectors.iter().map(|collector| status(collector.name)).collect(),
            prices: capture.prices,
            sampling: capture.sampling,
            notes: options.servers.notes.clone(),
        };
        if let Some(obstacle) = &options.servers.obstacle {
            let reason = format!("{obstacle}; its processes are shown like any others");
            match context.has(collector::POSTGRES) {
                true => context.notes.push(reason),
                false => {
                    _ = context.collectors.insert(collector::POSTGRES.to_owned(), Some(reason))
                }
            }
        }
        if machine::is_real_time() && context.has(collector::SOFTIRQS) {
            context.notes.push(
                "on this real-time kernel, a softirq's time takes in whatever preempted it"
                    .to_owned(),
            );
        }
        let start_sampler = |(ring, processes)| Sampler::start(ring, processes, options);
        let sampler = capture.take_ring()?.map(start_sampler).transpose()?;
        let has_cpus = context.has(collector::SOFTIRQS) || context.has(collector::HARDIRQS);
        let (process, cgroup) = place(&options.target);
        let cgroup = machine::cgroups::folder(Path::new("/"), process, cgroup)
            .filter(|_| context.has(collector::TIME));
        let counters =
            Counters::start(Path::new("/"), has_cpus, context.has(collector::STALLS), cgroup);
        Ok(Self { capture, context, sampler, counters })
    }
}

/// A process that is in the target's cgroup, and that cgroup if it is named. A command starts in the
/// profiler's own.
fn place(target: &Target) -> (Option<u32>, Option<&Path>) {
    let named =
        || machine::processes_named(Path::new("/proc"), &[target.names.first()?]).first().copied();
    let process = target.pids.first().copied().or_else(named);
    (
        process.or(target.command.as_ref().map(|_| std::process::id())),
        target.cgroups.first().map(AsRef::as_ref),
    )
}

/// Those that take no timing.
pub fn read_settings(options: &Options) -> Settings {
    let (process, cgroup) = place(&options.target);
    let mut settings = machine::settings::read(Path::new("/"), process, cgroup);
    settings.extend(options.servers.settings());
    if !options.syscalls.is_empty() {
        settings.insert("capture.syscalls".to_owned(), options.syscalls.join(",").as_str().into());
    }
    settings
}
