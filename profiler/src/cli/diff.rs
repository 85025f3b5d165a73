//! `profiler diff`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, builder::TypedValueParser};

use super::{
    FAILED, REGRESSED, console,
    files::{Destination, Format},
    options::parse_percent,
    recordings::{self, Sum},
    spans::Span,
    view,
};
use crate::{
    model::{Mode, Profile},
    render::{self, diff_svg, html, json},
    report::diff::Diff,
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
    /// The recording from before, or a span of the history such as 02:00..02:10
    old: PathBuf,
    /// The recording or the span from after
    new: PathBuf,
    /// Where `profiler watch` keeps that history [default: /var/lib/profiler]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// How much each did, such as transactions; compare per unit of that, not per second
    #[arg(long, value_name = "OLD,NEW", value_parser = parse_work, allow_hyphen_values = true)]
    work: Option<[f64; 2]>,
    /// Exit with 3 if the entry price, a mean latency, or system time per unit of work rose by more
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, allow_hyphen_values = true)]
    max_regression: Option<f64>,
    #[command(flatten)]
    top: view::Top,
    /// Which time the flamegraph shows
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Also write this file: .svg (a differential flamegraph), .html or .json; repeatable
    #[arg(short, long = "output", value_name = "FILE", value_parser = Destination::parser().try_map(for_diff))]
    outputs: Vec<Destination>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let is_span = |side: &PathBuf| {
        let text = side.to_string_lossy();
        !side.exists() && text.contains("..") && !text.contains('/') && !text.ends_with(".kprof")
    };
    let folder = match (&arguments.dir, is_span(&arguments.old), is_span(&arguments.new)) {
        (Some(folder), ..) => Some(folder.as_path()),
        (None, true, true) => Some(Path::new(DEFAULT_FOLDER)),
        (None, false, false) => None,
        _ => return Err(super::wrong_usage("give two recordings, or two spans")),
    };
    let open = |side: &PathBuf| match folder {
        Some(folder) => open_span(folder, &side.to_string_lossy()),
        None => recordings::open(side),
    };
    let (old, new) = (open(&arguments.old)?, open(&arguments.new)?);
    if folder.is_some() && new.started_at < old.started_at {
        log::warn!("the new span is earlier than the old one");
    }
    let diff = Diff::new(&old, &new, arguments.work, arguments.max_regression);
    let mut status = 0;
    for output in &arguments.outputs {
        let written = output.write(|out| match output.format {
            Format::Svg => {
                ensure!(
                    [&old, &new].iter().all(|profile| profile.context.sampling.is_some()),
                    "a recording has no stacks"
                );
                Ok(diff_svg::write(out, &diff, arguments.mode)?)
            }
            Format::Html => Ok(html::write_diff(out, &diff, arguments.mode)?),
            _ => Ok(json::write_document(out, &diff.document())?),
        });
        if let Err(error) = written {
            log::error!("{error:#}");
            status = FAILED;
        }
    }
    let _ = console::print(|out| match arguments.json {
        true => json::write_document(out, &diff.document()),
        false => render::diff::write(out, &diff, arguments.top.count()),
    })?;
    match diff.doubt().filter(|_| diff.limit.is_some()) {
        _ if diff.has_regression() => Ok(REGRESSED),
        // A gate that passes for want of anything to judge would pass any update.
        Some(doubt) => anyhow::bail!("cannot judge a regression: {doubt}"),
        None => Ok(status),
    }
}

fn open_span(folder: &Path, span: &str) -> Result<Profile> {
    let mut sum = Sum::default();
    recordings::open_each(&Span::parse(span)?.recordings(folder)?)
        .try_for_each(|profile| sum.add(profile))?;
    let profile = sum.finish()?;
    ensure!(profile.duration_ns != 0, "no window fell in {span}; take a longer span");
    Ok(profile)
}

fn for_diff(output: Destination) -> Result<Destination, &'static str> {
    let is_known = [Format::Svg, Format::Html, Format::Json].contains(&output.format);
    is_known.then_some(output).ok_or("a comparison is written as .svg, .html or .json")
}

fn parse_work(text: &str) -> Result<[f64; 2], &'static str> {
    let amount =
        |text: &str| text.trim().parse().ok().filter(|amount| (1e-6..1e18).contains(amount));
    let both = text.split_once(',').and_then(|(old, new)| Some([amount(old)?, amount(new)?]));
    both.ok_or("give two numbers above zero, as in 812000,590000")
}
