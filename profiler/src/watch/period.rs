//! The recording that `watch` is currently filling, before it is saved to the history.
//!
//! `watch` saves one recording per period, which is a minute by default. To stay cheap, it traces only in
//! short bursts (windows). The recording sums those windows, and the period's samples and counters.
//! It is filled in parts of a few seconds, each of which is saved too, so that a kill loses little.

use std::{
    mem,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use crate::{
    machine::load::Load,
    model::{Context, Profile},
};

/// How many processes a recording lists separately. The rest are summed, which bounds its size.
const MAX_PROCESSES: usize = 50;
/// The most rows that those processes have together.
const MAX_PROCESS_ROWS: usize = 700;
/// The length from which a part is saved. Parts end only at the readings that come once a second.
const PART_LENGTH: Duration = Duration::from_millis(7500);

pub struct Period {
    /// The part that is being filled.
    pub profile: Profile,
    part_start: Instant,
    /// The sum of the parts before it.
    earlier: Profile,
    start: Instant,
    pub end: Instant,
}

impl Period {
    /// Begins a recording that ends when the wall clock next reaches a multiple of `length`. If
    /// that is less than a twentieth of `length` away, the recording runs on to the multiple after.
    pub fn begin(context: &Context, length: Duration) -> Self {
        let (now, start) = (SystemTime::now(), Instant::now());
        let past_ns = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
            % length.as_nanos().max(1);
        let left = length - Duration::from_nanos(past_ns as u64);
        Self {
            profile: Profile::new(now, context.clone()),
            part_start: start,
            earlier: Profile::new(now, Context::default()),
            start,
            end: start + left + if left < length / 20 { length } else { Duration::ZERO },
        }
    }

    pub fn add_window(&mut self, window: &Profile) {
        self.profile.add_window(window);
        if self.profile.groups.iter().count() > 20 * MAX_PROCESSES {
            fold(&mut self.profile);
        }
    }

    pub fn add_load(&mut self, increase: &Load) {
        increase.add_to(&mut self.profile.counters);
    }

    pub fn is_part_due(&self) -> bool {
        self.part_start.elapsed() >= PART_LENGTH && Instant::now() < self.end
    }

    /// Adds the open part to the recording, opens the next, and returns the one that was open.
    pub fn end_part(&mut self, context: &Context) -> Profile {
        let now = Instant::now();
        let next = Profile::new(self.earlier.started_at + (now - self.start), context.clone());
        let mut part = mem::replace(&mut self.profile, next);
        close(&mut part, context, now - mem::replace(&mut self.part_start, now));
        part.samples.condense();
        if self.earlier.span_ns() == 0 {
            self.earlier.context = part.context.clone();
        }
        self.earlier.add(&part);
        if self.earlier.groups.iter().count() > 20 * MAX_PROCESSES {
            fold(&mut self.earlier);
        }
        fold(&mut part);
        part
    }

    pub fn finish(mut self, context: &Context, overhead_ns: u64) -> Profile {
        self.end_part(context);
        let mut profile = self.earlier;
        fold(&mut profile);
        close(&mut profile, context, self.part_start - self.start);
        Profile { overhead_ns, ..profile }
    }
}

/// Gives a profile its length and the current description of the capture.
fn close(profile: &mut Profile, context: &Context, length: Duration) {
    let gaps_ns = (length.as_nanos() as u64).saturating_sub(profile.duration_ns);
    profile.gaps.get_or_insert_default().total_ns = gaps_ns;
    profile.context = Context { notes: mem::take(&mut profile.context.notes), ..context.clone() };
}

/// Sums all but the busiest processes by name and role, and says so in a caveat in the recording.
fn fold(profile: &mut Profile) {
    let note =
        "beyond the busiest of each recording, processes are summed by name and role".to_owned();
    let has_folded = profile.fold(MAX_PROCESSES) | profile.fold_rows(MAX_PROCESS_ROWS);
    if has_folded && !profile.context.notes.contains(&note) {
        profile.context.notes.push(note);
    }
}
