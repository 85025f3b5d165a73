//! The recording that `watch` is currently filling, before it is saved to the history.
//!
//! `watch` saves one recording per period, which is a minute by default. To stay cheap, it traces only in
//! short bursts (windows). The recording sums those windows, and the period's stack samples and counters.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::{
    machine::load::Load,
    model::{Context, Profile, counter},
};

/// How many processes a recording lists separately. The rest are summed, which bounds its size.
const MAX_PROCESSES: usize = 50;
/// How many sums of thread samples a recording keeps, which bounds its size too.
const MAX_SAMPLE_ENTRIES: usize = 2_000;

pub struct Period {
    pub profile: Profile,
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
            start,
            end: start + left + if left < length / 20 { length } else { Duration::ZERO },
        }
    }

    pub fn add_window(&mut self, window: &Profile) {
        self.profile.add(window);
        self.profile.gaps.get_or_insert_default().windows += 1;
        if self.profile.groups.iter().count() > 20 * MAX_PROCESSES {
            self.fold();
        }
    }

    pub fn add_load(&mut self, increase: &Load) {
        for (name, amount) in &increase.totals {
            *self.profile.counters.entry(format!("{}{name}", counter::MACHINE)).or_default() +=
                amount;
        }
    }

    /// Sums all but the busiest processes by name and role, and says so in a caveat in the recording.
    fn fold(&mut self) {
        let note = format!(
            "beyond the {MAX_PROCESSES} busiest of each recording, processes are summed by name and role"
        );
        if self.profile.fold(MAX_PROCESSES) && !self.profile.context.notes.contains(&note) {
            self.profile.context.notes.push(note);
        }
    }

    pub fn finish(mut self, context: &Context, overhead_ns: u64) -> Profile {
        self.fold();
        let mut profile = self.profile;
        profile.samples.shrink_to(MAX_SAMPLE_ENTRIES, 900);
        let gaps_ns = (self.start.elapsed().as_nanos() as u64).saturating_sub(profile.duration_ns);
        profile.gaps.get_or_insert_default().total_ns = gaps_ns;
        profile.context =
            Context { notes: std::mem::take(&mut profile.context.notes), ..context.clone() };
        Profile { overhead_ns, ..profile }
    }
}
