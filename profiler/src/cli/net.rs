//! `profiler net`: shows the targets' TCP connections, and what holds them up.

use anyhow::Result;
use clap::Args;

use super::{options::Options, session, table_options};
use crate::{collectors::net, view::tables::Table};

const EXAMPLES: &str = "\
Examples:
  sudo profiler net --postgres --by role -d 10s
  sudo profiler net -- psql -h db1 -c 'select 1'";

/// Show TCP connections: round-trip time, retransmissions, stalls and drops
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
        arguments.view.capture(&[&net::COLLECTOR]),
        Table::Net,
        arguments.view.view(),
    )
}
