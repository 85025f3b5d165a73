//! `profiler locks`: times the waits for the kernel's own locks.

use anyhow::Result;
use clap::Args;

use super::{options::Options, session, table_options};
use crate::{collectors::locks, view::tables::Table};

const EXAMPLES: &str = "\
Examples:
  sudo profiler locks --postgres --by role -d 10s
  sudo profiler locks -p 1234 --by thread --histograms -d 10s";

/// Time waits for kernel locks, by lock, caller and owner
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    view: table_options::Rows,
    #[command(flatten)]
    options: Options,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    session::run(
        &arguments.options,
        arguments.view.capture(&[&locks::COLLECTOR]),
        Table::Locks,
        arguments.view.view(),
    )
}
