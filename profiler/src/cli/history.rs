//! Chooses the files of `watch`'s history that `report`, `diff` and `top` read for a span of time.

use std::{
    collections::BTreeMap,
    fs, io,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};

use super::{
    recordings::{Excerpt, Source},
    spans::{Span, local},
};
use crate::{
    model::{Profile, Sum},
    registry,
    watch::history::{self, Choice, Contents, Kind, Name},
    words,
};

/// A sum is read from summaries that fit into its span at least this many times. What shows time slices needs more.
const FILES_FOR_SUM: u32 = 12;
const FILES_FOR_SLICES: u32 = 60;
/// An interval is made of summaries that fit into it at least this many times.
const FILES_FOR_INTERVAL: u32 = 6;
/// The most episodes that are read again in full detail, and the longest. A span of up to that length needs none.
const MAX_CLOSE_UPS: usize = 8;
const LONGEST_CLOSE_UP: Duration = Duration::from_secs(130);
/// A caveat says so if the recordings reach beyond the span by more than this.
const MAX_EXCESS: Duration = Duration::from_secs(3);

/// How far the length in a recording's name can be off.
const ROUNDING: Duration = Duration::from_millis(500);
/// The most parts that are read at once. The longest recording has fewer.
const MAX_PARTS: usize = 500;

/// What is made of a span, which decides whether summaries can stand in for its recordings.
#[derive(Clone, Copy)]
pub enum Purpose {
    Sum,
    /// A chart or a table over time, with slices of any length.
    Slices,
    /// Intervals of this length. With a length of zero, there is one for each recording.
    Intervals(Duration),
}

/// The bytes of the parts of the recording in progress, which `watch` can delete at any moment.
type Parts = BTreeMap<Name, Arc<[u8]>>;

fn list(folder: &Path) -> io::Result<(Contents, Parts)> {
    let read = || {
        let contents = Contents::new(history::list(folder)?);
        let latest = contents
            .recordings
            .iter()
            .rev()
            .take_while(|name| name.kind == Kind::Part)
            .take(MAX_PARTS);
        let bytes =
            |&name: &Name| Some((name, fs::read(folder.join(name.to_string())).ok()?.into()));
        let parts: Parts = latest.clone().filter_map(bytes).collect();
        io::Result::Ok((parts.len() == latest.count(), contents, parts))
    };
    // A part that has just gone has been replaced by its recording, which a second listing has.
    let (.., contents, parts) = match read()? {
        (false, ..) => read()?,
        whole => whole,
    };
    Ok((contents, parts))
}

/// A span of the history that has recordings.
pub struct History {
    folder: PathBuf,
    contents: Contents,
    parts: Parts,
    /// The part of the span from its first recording to its last.
    pub span: Range<SystemTime>,
    /// The span as it was asked for.
    asked: Range<SystemTime>,
}

impl History {
    /// Lists the folder, and logs what will be read. Fails if nothing was recorded in the span.
    pub fn open(folder: &Path, span: &Span) -> Result<Self> {
        let asked = span.moments()?;
        let (contents, parts) =
            list(folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let Some((first, last)) = contents.recordings.first().zip(contents.recordings.last())
        else {
            bail!(
                "{} holds no history; `profiler watch` writes one, a few seconds at a time",
                folder.display()
            )
        };
        let mut inside =
            contents.recordings.iter().filter(|it| it.start < asked.end && it.end() > asked.start);
        let Some((earliest, latest)) = inside.clone().next().zip(inside.next_back()) else {
            bail!(
                "nothing was recorded{}; the history runs from {} to {}",
                span.describe(&asked),
                local(first.start),
                local(last.end())
            );
        };
        let span = earliest.start.max(asked.start)..latest.end().min(asked.end);
        log::info!("Reading the history from {} to {}", local(span.start), local(span.end));
        Ok(Self { folder: folder.to_owned(), contents, parts, span, asked })
    }

    pub fn length(&self) -> Duration {
        self.span.end.duration_since(self.span.start).unwrap_or_default()
    }

    /// The files to read, in time order.
    pub fn sources(&self, purpose: Purpose) -> Vec<Source> {
        let longest = match purpose {
            Purpose::Sum => self.length() / FILES_FOR_SUM,
            Purpose::Slices => self.length() / FILES_FOR_SLICES,
            Purpose::Intervals(length) => length / FILES_FOR_INTERVAL,
        };
        self.covering(&self.asked, longest)
    }

    fn covering(&self, span: &Range<SystemTime>, longest: Duration) -> Vec<Source> {
        let choices = self.contents.covering(span, longest);
        let is_traced = |choice: &Choice| {
            !choice.members.is_empty() || choice.name.overlaps(span.start, span.end)
        };
        let has_traced = choices.iter().any(is_traced);
        let source = |choice: &Choice| {
            let path = |name: &Name| self.folder.join(name.to_string());
            Source::History(Excerpt {
                path: path(&choice.name),
                bytes: self.parts.get(&choice.name).cloned(),
                members: choice.members.iter().map(path).collect(),
                unix_ns: words::unix_ns(span.start)..words::unix_ns(span.end),
                has_only_samples: has_traced && !is_traced(choice),
                is_needed: is_traced(choice)
                    || !has_traced
                    || choice.name.shared(span.start, span.end) > ROUNDING,
            })
        };
        choices.iter().map(source).collect()
    }

    /// Tells the sum of the span which of its figures reach beyond the span, and whether the history goes on after it.
    pub fn annotate(&self, sum: &mut Profile) {
        sum.has_sequel = self
            .contents
            .recordings
            .last()
            .is_some_and(|last| last.end() > self.span.end + MAX_EXCESS);
        if Duration::from_nanos(sum.span_ns()) > self.length() + MAX_EXCESS {
            let exact = if sum.samples.is_empty() {
                ""
            } else {
                "only the diagnosis and the waits are cut to the span; "
            };
            sum.context.notes.push(format!(
                "{exact}traced counts, stacks and the machine's counters are those of whole recordings: {} from {}",
                words::age(sum.span_ns()),
                words::timestamp(sum.started_at)
            ));
        }
    }

    /// Annotates the sum of the span, and reads its episodes again in full detail. Each of those recordings passes
    /// through `prepare`.
    pub fn complete(&self, sum: &mut Profile, prepare: impl Fn(Profile) -> Result<Profile>) {
        self.annotate(sum);
        let rises = if self.length() > LONGEST_CLOSE_UP {
            registry::analyse(sum).rises()
        } else {
            Vec::new()
        };
        let spans = rises.iter().map(|rise| rise.whole()).take(MAX_CLOSE_UPS);
        for span in spans.filter(|span| span.end - span.start <= LONGEST_CLOSE_UP.as_nanos() as u64)
        {
            // The seconds after an episode show whether its blocker let go.
            let end = (words::moment(span.end) + MAX_EXCESS).min(self.asked.end);
            let mut close_up = Sum::default();
            let sources = self.covering(&(words::moment(span.start)..end), Duration::ZERO);
            let read = sources.iter().try_for_each(|source| close_up.add(prepare(source.open()?)?));
            // The sum has the episode too, so a failure loses only detail.
            sum.close_ups.extend(read.and_then(|()| close_up.finish()).ok());
        }
    }
}
