//! `profiler diff`: compares two recordings, or two time ranges of the history that `watch` keeps.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, builder::TypedValueParser};

use super::{
    console,
    exit::{FAILED, REGRESSED, wrong_usage},
    files::{Destination, Format},
    history::{History, Purpose},
    lists,
    options::parse_percent,
    recordings::{self, Sum},
    spans::Span,
    table_options,
};
use crate::{
    diff::Diff,
    model::{Mode, Profile},
    registry,
    render::{diff_svg, html, json, text},
    report::DiffReport,
    view,
    watch::history::DEFAULT_FOLDER,
};

const EXAMPLES: &str = "\
Examples:
  profiler diff before.kprof after.kprof
  profiler diff before.kprof after.kprof --work 812000,590000 --max-regression 10%
  profiler diff before.kprof after.kprof -o diff.html -o diff.svg
  sudo profiler diff 02:00..02:10 03:00..03:10";

/// Say what got slower between two recordings, and which settings changed
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The earlier recording, or a span of the history such as 02:00..02:10
    old: PathBuf,
    /// The later recording or span
    new: PathBuf,
    /// The folder in which `profiler watch` keeps its history [default: /var/lib/profiler]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The work done in each recording, such as transactions; times are then compared per unit of work
    #[arg(long, value_name = "OLD,NEW", value_parser = parse_work, allow_hyphen_values = true)]
    work: Option<[f64; 2]>,
    /// Exit with 3 if the cost of kernel entry, a mean latency, a wait event, or system time per unit of work rose by more than this
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, allow_hyphen_values = true)]
    max_regression: Option<f64>,
    #[command(flatten)]
    top: table_options::Top,
    /// Which time the flamegraph shows
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Replace names, paths and addresses with stand-ins, so that the result can be shared
    #[arg(long)]
    redact: bool,
    /// Also write this file: .svg (a differential flamegraph), .html or .json; repeatable
    #[arg(short, long = "output", value_name = "FILE", value_parser = Destination::parser().try_map(for_diff))]
    outputs: Vec<Destination>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let is_span = |side: &PathBuf| {
        let text = side.to_string_lossy();
        // A span has a slash only in the name of a time zone, which follows a time or a bracket.
        let is_path = text.split([':', '[']).next().is_some_and(|start| start.contains('/'));
        let is_path = is_path || text.contains("/..") || text.ends_with(".kprof");
        !side.exists() && text.contains("..") && !is_path
    };
    let folder = match (&arguments.dir, is_span(&arguments.old), is_span(&arguments.new)) {
        (Some(folder), ..) => Some(folder.as_path()),
        (None, true, true) => Some(Path::new(DEFAULT_FOLDER)),
        (None, false, false) => None,
        _ => return Err(wrong_usage("give two recordings, or two spans")),
    };
    let open = |side: &PathBuf| match folder {
        Some(folder) => open_span(folder, &side.to_string_lossy()),
        None => recordings::open(side),
    };
    let (mut old, mut new) = (open(&arguments.old)?, open(&arguments.new)?);
    if let Some(redactor) = registry::redactor(arguments.redact)? {
        [&mut old, &mut new].into_iter().for_each(|profile| redactor.redact(profile));
    }
    if folder.is_some() && new.started_at < old.started_at {
        log::warn!("the new span is earlier than the old one");
    }
    let (analyses, mut status) = ([&old, &new].map(registry::analyse), 0);
    let diff =
        Diff::new([&old, &new], analyses[1].breakdowns(), arguments.work, arguments.max_regression);
    for output in &arguments.outputs {
        let written = output.write(|out| match output.format {
            Format::Svg => {
                ensure!(diff.has_stacks(), "a recording has no stacks");
                Ok(diff_svg::write(out, &diff, arguments.mode)?)
            }
            Format::Html => Ok(html::write_diff(out, &diff, analyses[1], arguments.mode)?),
            _ => Ok(json::write_document(out, &DiffReport::new(&diff, analyses[1]))?),
        });
        if let Err(error) = written {
            log::error!("{error:#}");
            status = FAILED;
        }
    }
    let _ = console::print(|out| match arguments.json {
        true => json::write_document(out, &DiffReport::new(&diff, analyses[1])),
        false => text::write(out, &view::diff::all(&diff, analyses, arguments.top.count())),
    })?;
    match diff.why_inconclusive().filter(|_| diff.limit.is_some()) {
        _ if diff.has_regression() => Ok(REGRESSED),
        // `--max-regression` fails if there was nothing to compare, or else any regression would pass.
        Some(reason) => anyhow::bail!("cannot judge a regression: {reason}"),
        None => Ok(status),
    }
}

fn open_span(folder: &Path, span: &str) -> Result<Profile> {
    let mut sum = Sum::default();
    let history = History::open(folder, &Span::parse(span)?)?;
    recordings::read_each(&history.sources(Purpose::Sum), |_, profile, _| sum.add(profile))?;
    let mut profile = sum.finish()?;
    history.annotate(&mut profile);
    ensure!(profile.duration_ns != 0, "no window fell in {span}; take a longer span");
    Ok(profile)
}

fn for_diff(output: Destination) -> Result<Destination, &'static str> {
    let is_known = [Format::Svg, Format::Html, Format::Json].contains(&output.format);
    is_known.then_some(output).ok_or("a comparison is written as .svg, .html or .json")
}

fn parse_work(text: &str) -> Result<[f64; 2], &'static str> {
    let amount = |text: &str| text.parse().ok().filter(|amount| (1e-6..1e18).contains(amount));
    let amounts: Option<Vec<f64>> = lists::items(text).map(amount).collect();
    let both = amounts.and_then(|amounts| amounts.try_into().ok());
    both.ok_or("give two numbers above zero, as in 812000,590000")
}
