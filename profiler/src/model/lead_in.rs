//! The lead-in: the thread samples that an incident's full capture keeps from before its own start.
//!
//! The lead-in shows how the incident began. Nothing was traced in that time, so whatever sets samples against
//! traced time leaves it out.

use std::{borrow::Cow, time::UNIX_EPOCH};

use super::{mark::MarkKind, profile::Profile};

impl Profile {
    /// The end of the lead-in in nanoseconds since the Unix epoch, if the profile has one.
    fn lead_in_end(&self) -> Option<u64> {
        let start = self.started_at.duration_since(UNIX_EPOCH).ok()?.as_nanos() as u64;
        let is_full_capture = !self.has_gaps()
            && self.duration_ns != 0
            && self.marks.iter().any(|mark| mark.kind == MarkKind::Incident);
        (is_full_capture && self.samples.periods.first()?.end_unix_ns() <= start).then_some(start)
    }

    pub fn has_lead_in(&self) -> bool {
        self.lead_in_end().is_some()
    }

    pub(super) fn forget_lead_in(&mut self) {
        self.lead_in_end().into_iter().for_each(|end| self.samples.forget_before(end));
    }

    /// The profile with only the thread samples of its own span.
    pub fn without_lead_in(&self) -> Cow<'_, Self> {
        let mut own = Cow::Borrowed(self);
        if self.has_lead_in() {
            own.to_mut().forget_lead_in();
        }
        own
    }
}
