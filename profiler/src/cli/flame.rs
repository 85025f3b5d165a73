//! `profiler flame`

use std::time::SystemTime;

use anyhow::{Result, anyhow};
use clap::Args;

use super::{console, files::Destination, options::Options, session, view};
use crate::{capture, profile::Mode, render, report::flame::Flame};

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
    view: view::Options,
    #[command(flatten)]
    options: Options,
}

pub fn run(mut arguments: Arguments) -> Result<u8> {
    let (mode, top) = (arguments.mode, arguments.view.view(false).top);
    let mut default = None;
    if arguments.options.outputs.is_empty() && !arguments.options.json {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let name = format!("flame-{}.svg", now.replace(['-', ':'], ""));
        arguments
            .options
            .outputs
            .push(Destination::new(name.clone().into()).map_err(|error| anyhow!(error))?);
        default = Some(name);
    }
    let capture =
        capture::Options { grouping: arguments.view.by, ..<_>::default() }.with_stacks(mode);
    let status = session::run(&arguments.options, capture, &|mut out, profile| {
        render::flame::write(&mut out, profile, &Flame::new(profile, mode), top)
    })?;
    if let Some(name) = default.filter(|name| std::path::Path::new(name).exists()) {
        use std::io::Write;
        let _ = console::print(|out| writeln!(out, "\nWrote {name}"))?;
    }
    Ok(status)
}
