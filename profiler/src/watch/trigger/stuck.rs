//! The trigger for a thread that is stuck in uninterruptible sleep, as it is on a disk or a server that has hung.
//!
//! A thread that does one slow read after another is nearly always in such a sleep too. The scheduler's totals
//! tell the two apart: the sleeps of a stuck thread fill whole periods, with no time on a CPU.

use std::sync::Arc;

use foldhash::HashMap;

use super::Cause;
use crate::{
    model::samples::{Actor, Audience, Period, Sample, Samples, State},
    query::samples::labels::{self, Labels},
    words::{self, counted},
};

pub const ID: &str = "stuck_thread";
/// How long a thread must sleep uninterruptibly, without running, to fire the trigger, in nanoseconds.
const STUCK_NS: u64 = 5_000_000_000;

#[derive(Default)]
pub struct StuckThreads {
    /// For how many nanoseconds each thread has been in its current uninterruptible sleep.
    asleep_ns: HashMap<Arc<Actor>, u64>,
    /// How many nanoseconds must still pass before the trigger fires again.
    pause_ns: u64,
}

impl StuckThreads {
    /// Takes the next period. Threads that get stuck one after another fire the trigger only once.
    pub fn observe(&mut self, period: &Period, samples: &Samples) -> Option<Cause> {
        let mut sleepers = HashMap::<_, (u64, &Sample)>::default();
        for (sample, ns) in &period.times {
            if sample.status.state == State::Uninterruptible && sample.status.actor.tid.is_some() {
                sleepers.entry(&sample.status.actor).or_insert((0, sample)).0 += ns;
            }
        }
        sleepers.retain(|_, (ns, _)| *ns >= period.duration_ns);
        self.asleep_ns.retain(|actor, _| sleepers.contains_key(actor));
        let mut stuck = Vec::new();
        for (actor, (_, sample)) in sleepers {
            let total_ns = self.asleep_ns.entry(Arc::clone(actor)).or_default();
            let was_stuck = *total_ns >= STUCK_NS;
            *total_ns += period.duration_ns;
            stuck.extend((!was_stuck && *total_ns >= STUCK_NS).then_some((*total_ns, sample)));
        }
        self.pause_ns = self.pause_ns.saturating_sub(period.duration_ns);
        // A thread that waits behind nobody is the likeliest to hold up the others.
        let &(ns, first) =
            stuck.iter().min_by_key(|(_, it)| (it.chains.len(), it.status.actor.tid))?;
        let is_paused = std::mem::replace(&mut self.pause_ns, 2 * STUCK_NS) != 0;
        let symptom = format!(
            "{} been in uninterruptible sleep for {}",
            counted(stuck.len() as u64, "thread has", "threads have"),
            words::age(ns)
        );
        (!is_paused).then(|| Cause::new(ID, symptom, Some(describe(first, samples))))
    }
}

/// Says who sleeps, in which call, on what and behind whom.
fn describe(Sample { status, chains }: &Sample, samples: &Samples) -> String {
    let names = Labels { samples, audience: Audience::Stored };
    let root = chains.first().and_then(|chain| chain.links.last());
    let parts = [
        Some(labels::actor(&status.actor)),
        status.syscall.as_ref().map(|syscall| format!("in {syscall}")),
        status.event.as_ref().map(|event| format!("({event})")),
        status.object.as_ref().map(|object| format!("on {}", names.object(object))),
        root.map(|root| format!("behind {}", labels::actor(&root.actor))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}
