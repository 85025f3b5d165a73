//! The state of the view: the samples that it holds, and all that the user has chosen.

use std::{
    path::PathBuf,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Result;
use indexmap::IndexMap;
use jiff::tz::TimeZone;

use super::{
    contents::{Choice, Contents, History, Source, Step, Subject, Tab},
    messages::Messages,
    timeline::{self, Motion, SECOND_NS, Timeline},
};
use crate::{
    analysis::{Analysis, Enrichment},
    model::Profile,
    query::samples::Value,
    view::{self, losses},
};

/// How long a live view keeps its samples.
const RETENTION_NS: u64 = 3600 * SECOND_NS;
/// How long a live view keeps a caveat, and how far back its samples are taken not to have been thinned.
const RECENT_NS: u64 = 20 * SECOND_NS;
/// While samples arrive, the tables are built again at most this many times in the length of their span. They are
/// built at once if a blocker lets go, and are never older than `MAX_STALENESS_NS`.
const REFRESHES_PER_SPAN: u64 = 60;
const MAX_STALENESS_NS: u64 = 10 * SECOND_NS;

/// What has the keyboard.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Focus {
    Rows,
    Search,
    /// The prompt for the name of a recording, with what has been typed.
    Save(String),
    /// A page of text that covers the screen, with the number of lines that are scrolled away.
    Page(Page, usize),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Page {
    Help,
    Details(Vec<Step>),
}

/// The selected row. The blockers and the table share one selection.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Selection {
    pub is_blocker: bool,
    pub index: usize,
    /// What the row stands for, by which the selection follows it. Until the user moves the selection, this is
    /// `None`, and the top row is selected.
    pub value: Option<Value>,
}

/// The outcome of a key, which is shown until the next key.
pub(super) struct Notice {
    pub text: String,
    pub is_error: bool,
}

pub struct App {
    pub(super) profile: Profile,
    enrichments: &'static [Enrichment],
    pub(super) source: Source,
    pub(super) zone: TimeZone,
    pub(super) messages: Messages,
    /// The recent caveats, each with the end of the last interval that had it.
    caveats: IndexMap<String, u64>,
    pub(super) timeline: Timeline,
    pub(super) choice: Choice,
    pub(super) selection: Selection,
    /// What Esc goes back to, for each step by which the view is narrowed.
    pub(super) trail: Vec<(Choice, Selection)>,
    pub(super) focus: Focus,
    pub(super) notice: Option<Notice>,
    /// The first row of the table that is on the screen, and how many rows fit there.
    pub(super) viewport: (usize, usize),
    pub(super) contents: Contents,
    /// The choice, span and end of the samples for which `contents` was built.
    built_for: Option<(Choice, Timeline, u64)>,
    pub(super) history: History,
}

impl App {
    /// `analyse` supplies what is known about applications. Times are shown in `zone`.
    pub fn new(
        mut profile: Profile,
        source: Source,
        analyse: fn(&Profile) -> Analysis,
        zone: TimeZone,
        messages: Messages,
    ) -> Self {
        // Threads are sampled between tracing windows too, so the caveat about those does not apply here.
        let gaps = profile.gaps.take();
        let caveats = losses::caveats(&profile).map(|caveat| (caveat, 0)).collect();
        profile.gaps = gaps;
        Self {
            enrichments: analyse(&profile).enrichments,
            caveats,
            profile,
            source,
            zone,
            messages,
            timeline: if source == Source::Live { Timeline::LIVE } else { Timeline::WHOLE },
            choice: Choice::default(),
            selection: Selection::default(),
            trail: Vec::new(),
            focus: Focus::Rows,
            notice: None,
            viewport: (0, 1),
            contents: Contents::default(),
            built_for: None,
            history: History::default(),
        }
    }

    /// Adds the profile of the next interval, and forgets what has grown too old.
    pub fn add(&mut self, later: &Profile) {
        self.profile.add(later);
        let end_ns = timeline::extent(&self.profile.samples.periods).end;
        // A caveat outlasts its cause for a while, so that the header does not change its height every second.
        self.caveats.extend(losses::caveats(later).map(|caveat| (caveat, end_ns)));
        self.caveats.retain(|_, seen_ns| end_ns.saturating_sub(*seen_ns) < RECENT_NS);
        self.profile.samples.forget_before(end_ns.saturating_sub(RETENTION_NS));
    }

    /// Adds the profile of the capture's last interval.
    pub fn end(&mut self, last: &Profile) {
        self.add(last);
        (self.source, self.built_for) = (Source::Ended, None);
    }

    /// What a reader of the span must know.
    pub(super) fn caveats(&self) -> impl Iterator<Item = String> {
        let samples = &self.profile.samples;
        let is_recent = self.contents.span.start.saturating_add(RECENT_NS)
            > timeline::extent(&samples.periods).end;
        let thinned = view::samples::thinned(samples)
            .filter(|_| self.source == Source::Recording || !is_recent);
        self.caveats.keys().cloned().chain(thinned)
    }

    pub(super) fn is_playing(&self) -> bool {
        matches!(self.timeline.motion, Motion::Playing { .. })
    }

    pub(super) fn play(&mut self) {
        self.timeline.play(&self.profile.samples.periods);
    }

    pub(super) fn analysis(&self) -> Analysis<'_> {
        let is_live = self.source == Source::Live && self.timeline.motion == Motion::Following;
        Analysis { profile: &self.profile, enrichments: self.enrichments, by: &[], is_live }
    }

    /// The samples that the user has chosen to look at.
    pub(super) fn subject(&self) -> Subject<'_> {
        let span = self.timeline.span(&self.profile.samples.periods);
        Subject::new(self.analysis(), span, &self.choice.steps, self.source)
    }

    /// Brings the contents up to date, and keeps the selection on its row.
    pub(super) fn refresh(&mut self) {
        let extent = timeline::extent(&self.profile.samples.periods);
        let span_ns = self.timeline.span_ns.unwrap_or(extent.end - extent.start);
        let latest = self.profile.samples.periods.last().filter(|_| self.source == Source::Live);
        let is_fresh = self.built_for.as_ref().is_some_and(|(choice, timeline, end_ns)| {
            (choice, timeline) == (&self.choice, &self.timeline)
                && extent.end.abs_diff(*end_ns)
                    <= MAX_STALENESS_NS.min(span_ns / REFRESHES_PER_SPAN)
                && !latest.is_some_and(|latest| {
                    self.contents.blockers.iter().any(|it| it.has_let_go(latest))
                })
        });
        if !is_fresh {
            self.contents = Contents::new(&self.subject(), &self.choice);
            self.built_for = Some((self.choice.clone(), self.timeline, extent.end));
            let mut history = std::mem::take(&mut self.history);
            history.update(self.analysis(), &self.choice.steps);
            self.history = history;
        }
        let Selection { is_blocker, index, value } = &mut self.selection;
        *is_blocker &= !self.contents.blockers.is_empty();
        let values = self.contents.values(*is_blocker);
        let is_same = |known: &&Value| match (known, value.as_ref()) {
            (Value::Actor(known), Some(Value::Actor(actor))) if actor.pid.is_some() => {
                known.is_same_process(actor)
            }
            (known, value) => Some(*known) == value,
        };
        let is_still_there = values.get(*index).is_some_and(is_same);
        *index = (values.iter().position(is_same).filter(|_| !is_still_there))
            .unwrap_or((*index).min(values.len().saturating_sub(1)));
    }

    /// The selected row, as the step that would narrow the view to it.
    pub(super) fn selected(&self) -> Option<Step> {
        let Selection { is_blocker, index, .. } = self.selection;
        let value = (*self.contents.values(is_blocker).get(index)?).clone();
        Some(if is_blocker { Step::blocker(value) } else { self.choice.tab.step(value) })
    }

    /// Narrows the view to the selected row. A row with nothing more below it opens its details.
    pub(super) fn narrow(&mut self) {
        let Some(step) = self.selected() else { return };
        if self.choice.steps.contains(&step)
            || (self.choice.tab == Tab::Stacks && !self.selection.is_blocker)
        {
            return self.show_details();
        }
        let selection = Selection { value: Some(step.value.clone()), ..self.selection.clone() };
        self.trail.push((self.choice.clone(), selection));
        self.choice.steps.push(step);
        self.choice.search.clear();
        self.switch_to(self.subject().next_tab());
    }

    pub(super) fn switch_to(&mut self, tab: Tab) {
        (self.choice.tab, self.choice.order, self.selection) = (tab, None, Selection::default());
    }

    /// Opens a page on the selected row, and on all that the view is narrowed to.
    pub(super) fn show_details(&mut self) {
        let selected = self.selected().filter(|step| !self.choice.steps.contains(step));
        let steps: Vec<_> = self.choice.steps.iter().cloned().chain(selected).collect();
        if !steps.is_empty() {
            self.focus = Focus::Page(Page::Details(steps), 0);
        }
    }

    /// A moment in the local time zone, in the format of `strftime`.
    pub(super) fn clock(&self, unix_ns: u64, format: &str) -> String {
        let moment = jiff::Timestamp::try_from(UNIX_EPOCH + Duration::from_nanos(unix_ns));
        let local = moment.unwrap_or_default().to_zoned_datetime(self.zone.clone());
        local.strftime(format).to_string()
    }

    /// The name under which a recording is saved unless the user types one.
    pub(super) fn default_name(&self) -> String {
        let end_ns = timeline::extent(&self.profile.samples.periods).end;
        self.clock(end_ns, "top-%Y%m%dT%H%M%S.kprof")
    }

    /// A profile of all that the view holds.
    pub(super) fn held(&self) -> Profile {
        let mut profile = self.profile.clone();
        let first =
            UNIX_EPOCH + Duration::from_nanos(timeline::extent(&profile.samples.periods).start);
        // A capture that has outlasted the retention begins with its earliest remaining sample.
        if self.source != Source::Recording && profile.span_ns() > RETENTION_NS {
            let forgotten = first.duration_since(profile.started_at).unwrap_or_default();
            let ns =
                profile.gaps.as_mut().map_or(&mut profile.duration_ns, |gaps| &mut gaps.total_ns);
            *ns = ns.saturating_sub(forgotten.as_nanos() as u64);
            profile.started_at += forgotten;
        }
        profile
    }

    pub(super) fn report_save(&mut self, saved: Result<PathBuf>) {
        self.notice = Some(match saved {
            Ok(path) => Notice { text: format!("Saved {}", path.display()), is_error: false },
            Err(error) => Notice { text: format!("Not saved: {error:#}"), is_error: true },
        });
    }
}
