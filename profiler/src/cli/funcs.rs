//! `profiler funcs`: times the calls of the kernel functions that the user names.

use anyhow::{Context, Result};
use clap::{Args, builder::NonEmptyStringValueParser, value_parser};

use super::{
    exit::wrong_usage,
    files::Destination,
    lists::{List, ListOf},
    options::Options,
    session, table_options,
};
use crate::{
    capture::{self, functions},
    collectors::funcs,
    machine::functions::{Selection, Symbols},
    view::tables::Table,
};

const EXAMPLES: &str = "\
At most 32 functions are traced. Locking, RCU, entry, tracing and BPF code is refused, because a probe
there can hang or crash the kernel.

Examples:
  sudo profiler funcs vfs_read vfs_write --postgres -d 10s
  sudo profiler funcs 'ext4_sync_*' --histograms -d 10s
  sudo profiler funcs submit_bio -p 1234 -d 10s -o callers.svg";

/// Time the calls of any kernel function; with -o FILE.svg, draw who calls it
#[derive(Args)]
// With one value for each `-p`, the functions can also follow it.
#[command(after_help = EXAMPLES, mut_arg("pids", |pids| pids.num_args(1)))]
pub struct Arguments {
    /// The functions to trace; * and ? are wildcards, which need quotes in a shell
    #[arg(required = true, value_name = "FUNCTION", value_parser = ListOf(NonEmptyStringValueParser::new()))]
    functions: Vec<List<String>>,
    /// Detach once the functions are called more often than this per second, by all processes together
    #[arg(long, value_name = "N", default_value_t = 500_000, value_parser = value_parser!(u64).range(1..))]
    max_rate: u64,
    #[command(flatten)]
    view: table_options::Rows,
    #[command(flatten)]
    options: Options,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let Selection { functions, remarks } = select(&arguments.functions.concat())?;
    remarks.iter().for_each(|remark| log::warn!("{remark}"));
    let wants_callers = arguments.options.outputs.iter().any(Destination::needs_stacks);
    let capture = capture::Options {
        functions: functions::Options { functions, max_rate: arguments.max_rate, wants_callers },
        ..arguments.view.capture(&[&funcs::COLLECTOR])
    };
    session::run(&arguments.options, capture, Table::Funcs, arguments.view.view())
}

fn select(patterns: &[String]) -> Result<Selection> {
    let symbols = std::fs::read("/proc/kallsyms")
        .context("cannot read the kernel's symbols from /proc/kallsyms")?;
    Symbols::parse(&String::from_utf8_lossy(&symbols)).select(patterns).map_err(wrong_usage)
}
