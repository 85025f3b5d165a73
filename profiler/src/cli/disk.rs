//! `profiler disk`: times block requests, and says what syncs and writes wait for.

use anyhow::Result;
use clap::Args;

use super::{options::Options, session, table_options};
use crate::{
    collectors::{disk, sync_waits},
    view::tables::Table,
};

const EXAMPLES: &str = "\
Examples:
  sudo profiler disk --postgres --by role -d 10s
  sudo profiler disk --cgroup /system.slice/backup.service --histograms -d 10s";

/// Time disk requests, show who shares the device, and say what syncs and writes wait for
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
        arguments.view.capture(&[&disk::COLLECTOR, &sync_waits::COLLECTOR]),
        Table::Disk,
        arguments.view.view(),
    )
}
