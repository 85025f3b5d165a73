//! `profiler report`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use super::{
    FAILED, console,
    files::{Destination, Output},
    recordings::{self, Sum},
    spans::{Moment, Span},
    view,
};
use crate::{
    capture::Grouping,
    model::{GroupId, Mode, Names, Profile},
    render::{self, all::Table, json},
    report::Report,
    watch::history,
};

const EXAMPLES: &str = "\
Examples:
  profiler report before.kprof
  profiler report before.kprof --show syscalls --by name --histograms
  profiler report monday.kprof tuesday.kprof -o report.html
  sudo profiler report --since 03:00 --until 03:10";

/// Show the sum of some recordings, or a span of the history
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Recordings, from `profiler record`
    #[arg(required_unless_present_any = ["dir", "since", "until"], conflicts_with_all = ["dir", "since", "until"], value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read the history that `profiler watch` keeps in this folder [default: /var/lib/profiler]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// From this time in the history: 03:00, 1h (ago), a date, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, allow_hyphen_values = true)]
    since: Option<Moment>,
    /// Up to this time in the history
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, allow_hyphen_values = true)]
    until: Option<Moment>,
    /// The tables to print [default: all that there are, unless -o is given]
    #[arg(long, value_enum, value_name = "TABLE", value_delimiter = ',')]
    show: Vec<Table>,
    /// What to sum by [default: as recorded]
    #[arg(long, value_enum)]
    by: Option<Grouping>,
    #[command(flatten)]
    top: view::Top,
    /// Which time the flamegraph shows [default: system, or as `flame` recorded it]
    #[arg(long, value_enum)]
    mode: Option<Mode>,
    #[command(flatten)]
    details: view::Details,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Write this file: .html, .svg, .folded, .pb.gz (pprof), .json, .hlog or .kprof; repeatable
    #[arg(short, long = "output", value_name = "FILE", value_parser = Destination::parser())]
    outputs: Vec<Destination>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let mut outputs: Vec<_> = arguments.outputs.iter().map(Output::open).collect::<Result<_>>()?;
    let mut sum = Sum::default();
    let folder = arguments.dir.clone().unwrap_or_else(|| history::DEFAULT_FOLDER.into());
    let span = Span(arguments.since.clone(), arguments.until.clone());
    let history = if arguments.files.is_empty() { span.recordings(&folder)? } else { Vec::new() };
    for profile in arguments
        .files
        .iter()
        .map(|path| recordings::open(path))
        .chain(recordings::open_each(&history).map(Ok))
    {
        let mut profile = profile?;
        arguments.by.map(|grouping| regroup(&mut profile, grouping)).transpose()?;
        outputs.iter_mut().try_for_each(|output| output.add_interval(&profile))?;
        sum.add(profile)?;
    }
    let profile = sum.finish()?;
    if let Some(table) = arguments.show.iter().find(|table| !table.is_in(&profile)) {
        let name = table.to_possible_value().map(|value| value.get_name().to_owned());
        anyhow::bail!(
            "nothing was recorded for the {} table; `profiler record` collects everything",
            name.unwrap_or_default()
        );
    }
    let recorded =
        profile.context.sampling.map(|sampling| sampling.mode).filter(|&mode| mode != Mode::Wall);
    let (mode, mut status) = (arguments.mode.or(recorded).unwrap_or_default(), 0);
    for output in outputs {
        if let Err(error) = output.finish(&profile, mode) {
            log::error!("{error:#}");
            status = FAILED;
        }
    }
    let all = Table::ALL
        .iter()
        .copied()
        .filter(|table| table.is_in(&profile) && arguments.outputs.is_empty());
    let tables = if arguments.show.is_empty() { all.collect() } else { arguments.show.clone() };
    let view = arguments.details.view(&arguments.top);
    let _ = console::print(|out| match arguments.json {
        true => json::write_document(out, &Report::new(&profile)),
        false if tables.is_empty() => Ok(()),
        false => render::all::write(out, &profile, &tables, view, mode),
    })?;
    Ok(status)
}

/// What was summed when it was recorded cannot be taken apart.
fn regroup(profile: &mut Profile, grouping: Grouping) -> Result<()> {
    let is_too_coarse = |id: &GroupId| match id {
        // A history sums only its least busy processes so.
        GroupId::Name(_) => {
            grouping == Grouping::Thread || (grouping == Grouping::Process && !profile.has_gaps())
        }
        GroupId::Process(_) => grouping == Grouping::Thread,
        GroupId::Thread { .. } | GroupId::Other => false,
    };
    ensure!(
        !profile.groups.iter().any(|(id, _)| is_too_coarse(id)),
        "a recording is summed more coarsely than that; give the same --by to `profiler record`"
    );
    profile.regroup(|id, names| {
        let whole = Names { thread: None, ..names.clone() };
        match (grouping, id) {
            (Grouping::Thread, _) | (_, GroupId::Other) => (id.clone(), names.clone()),
            (Grouping::Name, _) => {
                (GroupId::Name(names.process.clone()), Names { role: None, ..whole })
            }
            (Grouping::Role, _) => (GroupId::Name(names.label()), whole),
            (_, GroupId::Thread { process, .. }) => (GroupId::Process(*process), whole),
            _ => (id.clone(), whole),
        }
    });
    Ok(())
}
