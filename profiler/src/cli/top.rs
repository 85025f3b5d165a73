//! `profiler top`: shows thread samples in a terminal as they are taken, or replays those of a recording.

use std::{
    io::{self, IsTerminal},
    ops::ControlFlow,
    panic,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use jiff::tz::TimeZone;

use super::{
    console,
    exit::wrong_usage,
    files::{Destination, Format},
    history::{History, Purpose},
    moments::Moment,
    options::Options,
    recordings::{self, Sum},
    spans::Span,
};
use crate::{
    capture::{self, Preset},
    model::{Context, Profile, file},
    recorder::{self, Observer, Plan},
    registry,
    top::{self, App, Messages, Screen, Source},
    watch::history,
};

/// How often the view gets new samples.
const REFRESH_PERIOD: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
In the view, ? lists the keys, s saves a recording, and q quits.

Examples:
  sudo profiler top --postgres
  sudo profiler top -p 1234
  profiler top incident.kprof
  sudo profiler top --since 03:00 --until 03:10";

/// Watch who waits on what and behind whom, live or from a recording
#[derive(Args)]
#[command(after_help = EXAMPLES, override_usage = "profiler top [OPTIONS] [FILE]...")]
#[command(mut_args = hide_refused)]
pub struct Arguments {
    /// Replay these recordings, or the history in this folder
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Replay the history that `profiler watch` keeps in this folder [default: /var/lib/profiler]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Replay the history from this time: 03:00, yesterday, 1h (ago), '2026-01-31 03:00 UTC' or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, allow_hyphen_values = true)]
    since: Option<Moment>,
    /// Replay the history up to this time
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, allow_hyphen_values = true)]
    until: Option<Moment>,
    #[command(flatten)]
    options: Options,
}

/// Keeps the options that [`Arguments::refuse_misuse`] refuses out of the help.
fn hide_refused(argument: clap::Arg) -> clap::Arg {
    let refused = ["command", "user", "interval", "json", "outputs", "frequency", "map_entries"];
    let is_hidden = argument.is_hide_set() || refused.contains(&argument.get_id().as_str());
    argument.hide(is_hidden)
}

impl Arguments {
    fn has_span(&self) -> bool {
        self.dir.is_some() || self.since.is_some() || self.until.is_some()
    }

    fn is_replay(&self) -> bool {
        !self.files.is_empty() || self.has_span()
    }

    fn refuse_misuse(&self) -> Result<()> {
        let options = &self.options;
        let message = if !options.command.is_empty() {
            "top cannot share its terminal with a command; start it elsewhere and give -p, or use `profiler waits -- COMMAND`"
        } else if options.json || options.interval.is_some() {
            "top takes neither --json nor -i, and refreshes once a second; `profiler waits` takes both"
        } else if !options.outputs.is_empty() {
            "top takes no -o; press s in the view to save a recording, or use `profiler waits -o FILE`"
        } else if options.frequency.is_some() || options.map_entries.is_some() {
            "top takes neither -F nor --map-entries, because it traces no events and takes no user stacks"
        } else if self.is_replay() && (options.has_target() || options.duration.is_some()) {
            "a replay takes neither targets nor -d; give either those or a recording"
        } else if self.is_replay() && options.budget.is_some() {
            "a replay takes no --budget, because it samples nothing"
        } else if self.is_replay() && (options.connect.is_some() || options.query_text) {
            "--connect and --query-text need a running server; a replay shows the names and texts that were recorded"
        } else if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
            match self.is_replay() {
                true => {
                    "top needs a terminal; `profiler report --show waits` prints a recording as `profiler waits` does"
                }
                false => {
                    "top needs a terminal; `profiler waits` prints the same samples as tables or JSON"
                }
            }
        } else {
            return Ok(());
        };
        Err(wrong_usage(message))
    }

    /// The recordings that the user named, or else those in the chosen span of `watch`'s history.
    fn sources(&self) -> Result<Vec<recordings::Source>> {
        let folder = match (&self.files[..], &self.dir) {
            ([], Some(folder)) => folder,
            ([folder], None) if folder.is_dir() => folder,
            ([], None) => Path::new(history::DEFAULT_FOLDER),
            _ if self.has_span() => {
                return Err(wrong_usage("give recordings or a span of the history, not both"));
            }
            ([name], _) if !name.exists() && name.to_string_lossy().parse::<u32>().is_ok() => {
                bail!("there is no recording {0}; for the process, write -p {0}", name.display())
            }
            (files, _) => {
                return Ok(files.iter().cloned().map(recordings::Source::Named).collect());
            }
        };
        let span = Span(self.since.clone(), self.until.clone());
        Ok(History::open(folder, &span)?.sources(Purpose::Slices))
    }
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    arguments.refuse_misuse()?;
    if arguments.is_replay() { replay(arguments) } else { sample(&arguments.options) }.map(|()| 0)
}

fn replay(arguments: &Arguments) -> Result<()> {
    let (mut sum, redactor) = (Sum::default(), registry::redactor(arguments.options.redact)?);
    recordings::read_each(&arguments.sources()?, |_, mut profile, _| {
        redactor.iter().for_each(|redactor| redactor.redact(&mut profile));
        sum.add(profile)
    })?;
    let profile = sum.finish()?;
    ensure!(
        !profile.samples.is_empty(),
        "the recording has no thread samples to replay; `profiler record` and `profiler waits -o FILE` \
         save them, and `profiler report` shows what it does have"
    );
    let view = View::open(profile, Source::Recording, top::Signals::catch()?)?;
    view.screen.wait();
    view.close()
}

fn sample(options: &Options) -> Result<()> {
    let mut plan = options.plan(capture::Options::default().with_preset(Preset::Waits))?;
    // A recording that the user saves lists the settings, as any other does.
    plan.capture.lists_settings = true;
    plan.interval = Some(REFRESH_PERIOD);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start the event loop")?.block_on(record(&plan))
}

async fn record(plan: &Plan) -> Result<()> {
    // Both sets of handlers see each signal, and stay in place until the terminal is restored.
    let mut signals = recorder::Signals::catch()?;
    let mut feed =
        Feed { signals: Some(top::Signals::catch()?), view: None, start: Instant::now() };
    let ending = recorder::record(plan, &mut signals, &mut feed).await;
    let Some(view) = feed.view.transpose()? else { return ending.map(drop) };
    let is_due = plan.duration.is_some_and(|duration| feed.start.elapsed() >= duration);
    if let Some(ending) = ending.as_ref().ok().filter(|_| !is_due && !view.screen.is_closed()) {
        view.screen.update(|app| app.end(&ending.profile));
        view.screen.wait();
    }
    let closed = view.close();
    ending.and(closed)
}

/// Opens the view once the capture has started, and passes each interval on to it.
struct Feed {
    signals: Option<top::Signals>,
    view: Option<Result<View>>,
    /// A moment that is no later than the start of the capture.
    start: Instant,
}

impl Observer for Feed {
    fn started(&mut self, context: &Context) {
        let profile = Profile::new(std::time::SystemTime::now(), context.clone());
        self.view = self.signals.take().map(|signals| View::open(profile, Source::Live, signals));
    }

    fn progressed(&mut self, _: Duration, _: u64) {}

    fn has_left(&self) -> bool {
        !matches!(&self.view, Some(Ok(view)) if !view.screen.is_closed())
    }

    fn is_busy(&self) -> bool {
        false
    }

    fn interval_ended(&mut self, profile: Profile) -> ControlFlow<()> {
        if let Some(Ok(view)) = &self.view {
            view.screen.update(|app| app.add(&profile));
        }
        ControlFlow::Continue(())
    }
}

/// An open view. Until it is dropped, whatever is logged goes to the view, and is printed only afterwards.
struct View {
    screen: Screen,
    // Fields are dropped in order, so the terminal is restored before this prints.
    log: HeldLog,
}

struct HeldLog(Option<Messages>);

impl View {
    fn open(profile: Profile, source: Source, signals: top::Signals) -> Result<Self> {
        let messages = Messages::default();
        let (held, log) = (messages.clone(), HeldLog(Some(messages.clone())));
        console::divert(Some(Box::new(move |line| held.push(line))));
        panic::set_hook(Box::new(|info| console::say(&info.to_string().replace('\n', " "))));
        let app = App::new(profile, source, registry::analyse, TimeZone::system(), messages);
        Ok(Self { screen: Screen::open(app, signals, save)?, log })
    }

    fn close(mut self) -> Result<()> {
        let (takes_output, result) = self.screen.close();
        // Printing to a stalled terminal would keep the profiler from ending.
        self.log.0.take_if(|_| !takes_output);
        result
    }
}

impl Drop for HeldLog {
    fn drop(&mut self) {
        if let Some(messages) = &self.0 {
            console::divert(None);
            messages.lines().iter().for_each(|line| console::say(line));
        }
    }
}

/// Writes a new recording, and returns its absolute path. A name gets the ending `.kprof` if it has none.
fn save(name: &Path, profile: &Profile) -> Result<PathBuf> {
    let with_ending = |_| Destination::new(name.with_added_extension("kprof"));
    let destination = Destination::new(name.to_owned()).or_else(with_ending);
    let destination = destination.map_err(anyhow::Error::msg)?.only_new();
    ensure!(
        destination.format == Format::Recording,
        "the name must end in .kprof; `profiler report -o` makes other formats from a recording"
    );
    destination.write(|out| file::save(out, profile))?;
    Ok(std::path::absolute(destination.path()).unwrap_or_else(|_| destination.path().to_owned()))
}
