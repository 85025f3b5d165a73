//! `profiler flame`: samples stacks, prints those with the most time, and draws a flamegraph.

use anyhow::Result;
use clap::Args;

use super::{files::Format, options::Options, session, table_options};
use crate::{
    capture,
    model::Mode,
    view::{self, tables::Table},
};

const EXAMPLES: &str = "\
Examples:
  sudo profiler flame -p 1234 -d 10s -o slow.svg
  sudo profiler flame -p 1234 -d 10s --mode wall -o slow.folded -o slow.pb.gz
  sudo profiler flame --mode cpu -- gzip -k big.sql";

/// Draw a flamegraph of where the time goes
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Which time to show
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    #[command(flatten)]
    view: table_options::Options,
    #[command(flatten)]
    options: Options,
}

pub fn run(mut arguments: Arguments) -> Result<u8> {
    let view = view::Options { mode: arguments.mode, ..arguments.view.view() };
    if arguments.options.outputs.is_empty() && !arguments.options.json {
        arguments.options.add_default_output("flame", ".svg")?;
    }
    // A command that the profiler starts is likely to start others, whose stacks need the probes throughout.
    let options = &mut arguments.options;
    options.is_picture = options.outputs.iter().all(|output| output.format == Format::Svg)
        && !options.json
        && options.interval.is_none()
        && options.command.is_empty();
    options.wants_all_stacks = true;
    let capture = capture::Options { grouping: arguments.view.grouping(), ..<_>::default() }
        .with_stacks(view.mode);
    session::run(&arguments.options, capture, Table::Flame, view)
}
