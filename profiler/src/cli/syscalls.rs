//! `profiler syscalls`

use anyhow::Result;
use clap::Args;

use super::{options::Options, session};
use crate::{
    capture::{self, Grouping, syscalls},
    render::{self, syscalls::View},
};

const EXAMPLES: &str = "\
Examples:
  sudo profiler syscalls -p 1234 -d 10s
  sudo profiler syscalls --name postgres --by name -i 1s
  sudo profiler syscalls -p 1234 -e fdatasync,pwrite64 --histograms
  sudo profiler syscalls --errors -o ls.json -- ls /";

/// Time every syscall, per process
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// What to sum by
    #[arg(long, value_enum, default_value_t)]
    by: Grouping,
    /// Time only these syscalls
    #[arg(short = 'e', long = "syscall", value_name = "NAME", value_delimiter = ',', value_parser = parse_syscall)]
    syscalls: Vec<String>,
    /// List each syscall's errors by errno
    #[arg(long)]
    errors: bool,
    /// Draw each syscall's latency histogram
    #[arg(long)]
    histograms: bool,
    /// Show this many processes, and this many syscalls of each; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 12)]
    top: usize,
    #[command(flatten)]
    options: Options,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { by, syscalls, errors, histograms, top, options } = arguments;
    let view = View { top: if top == 0 { usize::MAX } else { top }, errors, histograms };
    let capture = capture::Options {
        collectors: vec![&syscalls::COLLECTOR],
        grouping: by,
        syscalls,
        ..<_>::default()
    };
    session::run(&options, capture, &|mut out, profile| {
        render::syscalls::write(&mut out, profile, view)
    })
}

fn parse_syscall(text: &str) -> Result<String, String> {
    let text = text.trim();
    if syscalls::names().any(|name| name == text) {
        return Ok(text.to_owned());
    }
    let similar = syscalls::names()
        .filter(|name| !text.is_empty() && name.contains(text))
        .min_by_key(|name| name.trim_end_matches("64").len());
    Err(format!(
        "no syscall has that name{}",
        similar.map(|name| format!("; did you mean {name}?")).unwrap_or_default()
    ))
}
