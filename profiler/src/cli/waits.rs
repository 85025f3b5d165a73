//! `profiler waits`: samples every thread, and prints what they wait on and behind whom.

use anyhow::Result;
use clap::Args;

use super::{options::Options, session, table_options};
use crate::{
    capture::{self, Preset},
    view::{self, tables::Table},
};

/// How many rows each of the four usual tables has by default, so that all of them fit a screen.
const USUAL_ROWS: usize = 5;
/// How many rows the one table of `--by` has by default.
const CHOSEN_ROWS: usize = 20;
const EXAMPLES: &str = "\
It looks at each thread ten times a second, and attaches no probe to syscalls or the scheduler.

Examples:
  sudo profiler waits --postgres -d 5s
  sudo profiler waits --postgres -d 30s --by wait,query --connect
  sudo profiler waits -p 1234 -d 1m -o stuck.html -o stuck.kprof";

/// Show what threads wait on, and who holds them up
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Print one table by these labels, as in wait,query [default: a table each by wait, object, query and session]
    #[arg(long, value_name = "LABEL", ignore_case = true, value_parser = table_options::label_parser())]
    by: Vec<table_options::Labels>,
    /// Show this many rows of each table; 0 shows all, and whole queries [default: 5, or 20 with --by]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    options: Options,
}

pub fn run(mut arguments: Arguments) -> Result<u8> {
    arguments.options.labels = table_options::distinct(&arguments.by);
    let top = match arguments.top {
        Some(0) => usize::MAX,
        Some(top) => top,
        None if arguments.by.is_empty() => USUAL_ROWS,
        None => CHOSEN_ROWS,
    };
    let capture = capture::Options::default().with_preset(Preset::Waits);
    session::run(&arguments.options, capture, Table::Waits, view::Options { top, ..<_>::default() })
}
