//! `profiler check`

use anyhow::Result;
use clap::Args;

use super::{FAILED, console};
use crate::{
    capture::{self, COLLECTORS, Capture, Collector, Obstacle},
    machine,
    profile::Target,
    render::{self, json},
    report::{Availability, Check},
};

/// List what this kernel and these privileges allow, and how to get the rest
#[derive(Args)]
pub struct Arguments {
    /// Print JSON instead of a list
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let check = Check::new(
        machine::host(),
        COLLECTORS.iter().map(|&collector| (collector.name, attempt(collector))).collect(),
    );
    let _ = console::print(|out| match arguments.json {
        true => json::write_document(out, &check),
        false => render::check::write(out, &check),
    })?;
    let has_all = check.collectors.values().all(|found| matches!(found, Availability::Available));
    Ok(if has_all { 0 } else { FAILED })
}

/// Only the kernel knows what it allows, so this really attaches, with itself as the target.
fn attempt(collector: &'static Collector) -> Availability {
    let target = Target { pids: vec![std::process::id()], ..Target::default() };
    let Err(error) = Capture::attach(&capture::Options {
        collectors: vec![collector],
        target,
        ..<_>::default()
    }) else {
        return Availability::Available;
    };
    let unexplained = || Obstacle::new(format!("{error:#}"), "run with -v for details");
    let Obstacle { reason, cure } = error.downcast_ref().cloned().unwrap_or_else(unexplained);
    Availability::Unavailable { reason, cure }
}
