//! `profiler record`

use anyhow::Result;
use clap::Args;

use super::{files::Format, options::Options, session};
use crate::{
    capture::{self, Grouping},
    model::Mode,
    render::{table, text},
};

const EXAMPLES: &str = "\
Examples:
  sudo profiler record -p 1234 -d 1m -o before.kprof
  sudo profiler record -o restore.kprof -o restore.html -- pg_restore -d shop shop.dump";

/// Run every collector, and save a recording for `report` and `diff`
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// What to sum by
    #[arg(long, value_enum, default_value_t)]
    by: Grouping,
    /// Which time a flamegraph from -o shows; the recording holds all
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    #[command(flatten)]
    options: Options,
}

pub fn run(mut arguments: Arguments) -> Result<u8> {
    if !arguments.options.outputs.iter().any(|output| output.format == Format::Recording) {
        arguments.options.add_default_output("profile", ".kprof")?;
    }
    let capture = capture::Options {
        collectors: crate::registry::collectors(),
        grouping: arguments.by,
        ..<_>::default()
    };
    session::run(
        &arguments.options,
        capture.with_stacks(Mode::Wall),
        arguments.mode,
        &|mut out, profile| {
            let groups = || profile.groups.iter().map(|(_, group)| group);
            let system = text::duration(groups().map(|group| group.time.system_ns()).sum());
            table::write_header(&mut out, &format!("Recorded {system} of system time"), profile)
        },
    )
}
