//! `profiler check`

use anyhow::Result;
use clap::Args;

use super::{FAILED, console};
use crate::{
    capture::{self, Capture, Collector, Obstacle},
    machine,
    model::Target,
    registry,
    render::{self, json},
    report::{Availability, Check},
};

const EXAMPLES: &str = "\
Examples:
  sudo profiler check
  sudo profiler check -v";

/// List what this kernel and these privileges allow, and how to get the rest
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Print JSON instead of a list
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let obstacles = attempt();
    let availability = |collector: &&Collector| match obstacles(collector.name) {
        Some(Obstacle { reason, cure }) => {
            (collector.name, Availability::Unavailable { reason, cure })
        }
        None => (collector.name, Availability::Available),
    };
    let check =
        Check::new(machine::host(), registry::collectors().iter().map(availability).collect());
    let _ = console::print(|out| match arguments.json {
        true => json::write_document(out, &check),
        false => render::check::write(out, &check),
    })?;
    let is_complete = registry::collectors()
        .iter()
        .all(|collector| collector.is_refinement || obstacles(collector.name).is_none());
    Ok(if is_complete { 0 } else { FAILED })
}

/// Only the kernel knows what it allows, so this really attaches, with itself as the target.
/// Returns what stands in each collector's way, by its name.
fn attempt() -> impl Fn(&str) -> Option<Obstacle> {
    let target = Target { pids: vec![std::process::id()], ..Target::default() };
    let options = capture::Options { collectors: registry::collectors(), target, ..<_>::default() };
    let missing = Capture::attach(&options).map(|capture| capture.missing).map_err(|error| {
        error
            .downcast_ref()
            .cloned()
            .unwrap_or_else(|| Obstacle::new(format!("{error:#}"), "run with -v for details"))
    });
    move |name| missing.as_ref().map_or_else(Some, |missing| missing.get(name)).cloned()
}
