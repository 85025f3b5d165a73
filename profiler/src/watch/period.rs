//! The recording that is being made: the windows, stacks and counters of one minute.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::{
    machine::load::Load,
    model::{Context, Profile, counter},
};

/// How many processes a recording keeps apart, so that its size does not follow their number.
const KEPT: usize = 50;

pub struct Period {
    pub profile: Profile,
    start: Instant,
    pub end: Instant,
}

impl Period {
    /// It ends when the clock next shows a multiple of `length`, unless that is at once.
    pub fn begin(context: &Context, length: Duration) -> Self {
        let (now, start) = (SystemTime::now(), Instant::now());
        let past_ns = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
            % length.as_nanos().max(1);
        let left = length - Duration::from_nanos(past_ns as u64);
        Self {
            profile: Profile::new(now, context.clone()),
            start,
            end: start + left + if left < length / 20 { length } else { Duration::ZERO },
        }
    }

    pub fn add_window(&mut self, window: &Profile) {
        self.profile.add(window);
        self.profile.gaps.get_or_insert_default().windows += 1;
        if self.profile.groups.iter().count() > 20 * KEPT {
            self.fold();
        }
    }

    pub fn add_load(&mut self, gains: &Load) {
        for (name, gain) in &gains.totals {
            *self.profile.counters.entry(format!("{}{name}", counter::MACHINE)).or_default() +=
                gain;
        }
    }

    fn fold(&mut self) {
        let note = format!(
            "beyond the {KEPT} busiest of each recording, processes are summed by name and role"
        );
        if self.profile.fold(KEPT) && !self.profile.context.notes.contains(&note) {
            self.profile.context.notes.push(note);
        }
    }

    pub fn finish(mut self, context: &Context, overhead_ns: u64) -> Profile {
        self.fold();
        let mut profile = self.profile;
        let gaps_ns = (self.start.elapsed().as_nanos() as u64).saturating_sub(profile.duration_ns);
        profile.gaps.get_or_insert_default().total_ns = gaps_ns;
        profile.context =
            Context { notes: std::mem::take(&mut profile.context.notes), ..context.clone() };
        Profile { overhead_ns, ..profile }
    }
}
