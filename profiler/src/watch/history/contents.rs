//! Works out from the names in the history which files cover a span of time, with each moment in exactly one.

use std::{
    ops::Range,
    time::{Duration, SystemTime},
};

use super::name::{Kind, Name, OVERLAP_TOLERANCE};

/// The recordings of a history and its summaries.
pub struct Contents {
    /// The regular recordings and the parts that none of them has replaced, in the order of their middles.
    pub recordings: Vec<Name>,
    /// The parts that a regular recording has replaced, and the summaries whose recordings have changed.
    pub superseded: Vec<Name>,
    /// The summaries that are up to date, the longest first.
    pub(super) summaries: Vec<Name>,
}

/// A file to read, and the recordings that it sums if it is a summary.
pub struct Choice<'a> {
    pub name: Name,
    pub members: &'a [Name],
}

impl Contents {
    /// `names` must be sorted.
    pub fn new(names: impl IntoIterator<Item = Name>) -> Self {
        let mut this =
            Self { recordings: Vec::new(), superseded: Vec::new(), summaries: Vec::new() };
        let (mut parts, mut summaries) = (Vec::new(), Vec::new());
        for name in names {
            match name.kind {
                Kind::Period => this.recordings.push(name),
                Kind::Part => parts.push(name),
                Kind::Summary(_) => summaries.push(name),
                Kind::Incident => {}
            }
        }
        let is_replaced = |part: &Name| {
            let earlier =
                &this.recordings[..this.recordings.partition_point(|it| it.start <= part.middle())];
            earlier.last().is_some_and(|recording| part.middle() < recording.end())
        };
        let (replaced, parts): (Vec<_>, Vec<_>) = parts.into_iter().partition(is_replaced);
        this.recordings.extend(parts);
        this.recordings.sort_by_key(|name| name.middle());
        let is_current = |summary: &Name| {
            summary.kind == Kind::Summary(this.within(&(summary.start..summary.end())).len() as u32)
        };
        (this.summaries, this.superseded) = summaries.into_iter().partition(is_current);
        this.superseded.extend(replaced);
        this.summaries.sort_by_key(|summary| std::cmp::Reverse(summary.seconds));
        this
    }

    /// The indexes of the recordings whose middles are in a span.
    pub(super) fn within(&self, span: &Range<SystemTime>) -> Range<usize> {
        let index = |time| self.recordings.partition_point(|name| name.middle() < time);
        index(span.start)..index(span.end)
    }

    /// The files that cover a span, in time order. A summary stands in for its recordings if it is no longer than
    /// `longest`, and all of them are inside the span.
    pub fn covering(&self, span: &Range<SystemTime>, longest: Duration) -> Vec<Choice<'_>> {
        let is_inside = |name: &Name| {
            name.start + OVERLAP_TOLERANCE >= span.start
                && name.end() <= span.end + OVERLAP_TOLERANCE
        };
        // A name gives the length only to the nearest second.
        let touches = |name: &Name| {
            name.start < span.end && name.end() + Duration::from_millis(500) > span.start
        };
        self.choose(longest, is_inside, touches)
    }

    /// Chooses the recordings that `is_wanted` accepts, through the summaries all of whose recordings `is_whole` does.
    pub(super) fn choose(
        &self,
        longest: Duration,
        is_whole: impl Fn(&Name) -> bool,
        is_wanted: impl Fn(&Name) -> bool,
    ) -> Vec<Choice<'_>> {
        let mut is_left: Vec<_> = self.recordings.iter().map(is_wanted).collect();
        let mut choices = Vec::new();
        for &name in self.summaries.iter().filter(|it| u64::from(it.seconds) <= longest.as_secs()) {
            let places = self.within(&(name.start..name.end()));
            let members = &self.recordings[places.clone()];
            if !members.is_empty()
                && is_left[places.clone()].iter().all(|&is| is)
                && members.iter().all(&is_whole)
            {
                is_left[places].fill(false);
                choices.push(Choice { name, members });
            }
        }
        let rest = self.recordings.iter().zip(is_left).filter(|(_, is_left)| *is_left);
        choices.extend(rest.map(|(&name, _)| Choice { name, members: &[] }));
        choices.sort_by_key(|choice| choice.members.first().unwrap_or(&choice.name).middle());
        choices
    }
}
