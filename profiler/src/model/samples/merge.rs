//! Merges periods into fewer and longer ones, while keeping the moments at which the load changed.
//!
//! The two neighbours that are most alike are merged first, as in Ward's clustering. A calm hour thus becomes a few
//! long periods, and an outage of seconds in it keeps its own start and end.

use std::{cmp::Reverse, collections::BinaryHeap, hash::BuildHasher};

use foldhash::{fast::RandomState, quality::FixedState};
use indexmap::IndexMap;

use super::{Period, draw::kind};

/// The number of hash buckets for the kinds of wait, and again for the root holders.
const BUCKETS: usize = 32;
/// How unlike each other two periods with equal loads count as, so that a steady load is merged evenly.
const LEAST_DISTANCE: f64 = 0.2;
/// A longer pause between two periods, in nanoseconds, is bridged only as a last resort.
const MAX_PAUSE_NS: u64 = 2_000_000_000;

/// Consecutive periods that will be merged.
struct Run {
    seconds: f64,
    /// The thread time that is not idle, in seconds, by the hash of the kind of wait and by that of the root holder.
    load: [f64; 2 * BUCKETS],
    /// The time between the end of the run before and the start of this one.
    pause_ns: u64,
    /// The index of the first period of the run before this one, and of the run after it.
    previous: usize,
    next: usize,
}

impl Run {
    fn new(periods: &[Period], index: usize) -> Self {
        let (period, mut load) = (&periods[index], [0.0; 2 * BUCKETS]);
        for (sample, ns) in period.times.iter().filter(|(sample, _)| !sample.status.is_idle) {
            let seconds = *ns as f64 / 1e9;
            load[FixedState::default().hash_one(kind(sample)) as usize % BUCKETS] += seconds;
            // Drawn samples are too few to show how the time divides among many holders.
            if let Some(root) = sample.root()
                && !sample.status.is_drawn
            {
                load[BUCKETS + root.actor.pid.unwrap_or(0) as usize % BUCKETS] += seconds;
            }
        }
        let previous = index.saturating_sub(1);
        Self {
            seconds: (period.duration_ns as f64 / 1e9).max(1e-3),
            load,
            pause_ns: period.start_unix_ns.saturating_sub(periods[previous].end_unix_ns()),
            previous,
            next: index + 1,
        }
    }

    /// What would be lost by merging this run with the next: first any pause between them, and then detail.
    fn loss(&self, next: &Self) -> (u64, u64) {
        // A count varies by about its square root, so a difference of roots weighs the same at any load.
        let level = |run: &Self, bucket: usize| (run.load[bucket] / run.seconds).sqrt();
        let squares = (0..2 * BUCKETS).map(|at| (level(self, at) - level(next, at)).powi(2));
        let weight = self.seconds * next.seconds / (self.seconds + next.seconds);
        let detail = weight * (squares.sum::<f64>() + LEAST_DISTANCE);
        // Positive floats are in the same order as their bits.
        (next.pause_ns.saturating_sub(MAX_PAUSE_NS), detail.to_bits())
    }
}

/// Merges neighbouring periods until at most `most` are left.
pub(super) fn merged(periods: Vec<Period>, most: usize) -> Vec<Period> {
    let count = periods.len();
    if count <= most.max(1) {
        return periods;
    }
    let mut runs: Vec<_> = (0..count).map(|index| Some(Run::new(&periods, index))).collect();
    let loss_at = |runs: &[Option<Run>], first: usize| {
        let run = runs[first].as_ref()?;
        Some(Reverse((run.loss(runs.get(run.next)?.as_ref()?), first)))
    };
    let mut losses: BinaryHeap<_> = (0..count).filter_map(|first| loss_at(&runs, first)).collect();
    let mut left = count;
    while left > most
        && let Some(least @ Reverse((_, first))) = losses.pop()
    {
        // The heap keeps the losses of runs that have changed since.
        if loss_at(&runs, first) != Some(least) {
            continue;
        }
        let later = runs[first].as_ref().map(|run| run.next).and_then(|next| runs[next].take());
        let (Some(run), Some(later)) = (&mut runs[first], later) else { continue };
        run.load.iter_mut().zip(later.load).for_each(|(sum, seconds)| *sum += seconds);
        (run.seconds, run.next) = (run.seconds + later.seconds, later.next);
        let previous = run.previous;
        runs.get_mut(later.next).into_iter().flatten().for_each(|after| after.previous = first);
        losses.extend([previous, first].into_iter().filter_map(|at| loss_at(&runs, at)));
        left -= 1;
    }
    let mut periods = periods.into_iter();
    let lengths = runs.iter().zip(0..).filter_map(|(run, first)| Some(run.as_ref()?.next - first));
    lengths.filter_map(|length| sum(periods.by_ref().take(length).collect())).collect()
}

/// Sums periods that follow each other. A session is given as it was last seen.
fn sum(mut periods: Vec<Period>) -> Option<Period> {
    if periods.len() == 1 {
        return periods.pop();
    }
    let mut sum = Period { start_unix_ns: periods.first()?.start_unix_ns, ..Period::default() };
    let mut times = IndexMap::<_, u64, RandomState>::default();
    let mut sessions = IndexMap::<_, _, RandomState>::default();
    for period in periods {
        sum.duration_ns += period.duration_ns;
        sum.passes += period.passes;
        period.times.into_iter().for_each(|(sample, ns)| *times.entry(sample).or_default() += ns);
        sessions.extend(period.sessions.into_iter().map(|status| (status.actor.clone(), status)));
        sum.oldest_snapshots = period.oldest_snapshots;
    }
    (sum.times, sum.sessions) = (times.into_iter().collect(), sessions.into_values().collect());
    Some(sum)
}
