//! Replaces a period's light samples with a few that are drawn from them, to save space.
//!
//! A draw keeps every label, and favours none. The total of each state, wait event and syscall stays exact, and so
//! does any sample that is heavy on its own, such as a lasting wait behind a lock.

use std::{cmp::Reverse, hash::Hash, mem, sync::Arc};

use super::{Period, Sample, Status};

/// The labels of a sample whose totals stay exact.
pub(super) fn kind(sample: &Sample) -> impl Ord + Hash {
    let status = &sample.status;
    (status.is_idle, status.state, &status.event, &status.syscall)
}

/// The time below which samples must be drawn, so that about `count` of those that are not idle remain.
pub(super) fn threshold_ns(periods: &[Period], count: usize) -> u64 {
    let busy = periods.iter().flat_map(|it| &it.times).filter(|(it, _)| !it.status.is_idle);
    let mut times: Vec<_> = busy.map(|&(_, ns)| ns).collect();
    times.sort_unstable_by_key(|&ns| Reverse(ns));
    let (count, mut rest_ns) = (count.max(1), times.iter().map(|&ns| u128::from(ns)).sum::<u128>());
    for (heavy, &ns) in times.iter().enumerate().take(count).filter(|_| times.len() > count) {
        let threshold_ns = rest_ns.div_ceil((count - heavy) as u128);
        if u128::from(ns) <= threshold_ns {
            return threshold_ns.clamp(1, u64::MAX.into()) as u64;
        }
        rest_ns -= u128::from(ns);
    }
    1
}

impl Period {
    /// Replaces the samples that have less time than the threshold with a few of them, except for the
    /// `most_lasting` longest of the lasting waits. Each is picked with a probability in proportion to its time,
    /// and they share the time of all. Returns whether any sample was replaced.
    pub(super) fn draw(&mut self, threshold_ns: u64, most_lasting: usize) -> bool {
        let count = self.times.len();
        let (mut lasting, mut taken) = (self.lasting_waits(), vec![false; count]);
        lasting.truncate(most_lasting);
        lasting.iter().flat_map(|wait| &wait.places).for_each(|&place| taken[place] = true);
        let rest = mem::take(&mut self.times).into_iter().zip(taken).filter(|(_, is)| !is);
        let (heavy, mut light): (Vec<_>, Vec<_>) =
            rest.map(|(entry, _)| entry).partition(|&(_, ns)| ns >= threshold_ns);
        self.times = lasting.into_iter().map(|wait| (wait.sample, wait.ns)).chain(heavy).collect();
        // The picks are evenly spaced along this order, which keeps each statement's time close to the truth.
        light.sort_by(|(a, _), (b, _)| {
            (kind(a), a.status.statement).cmp(&(kind(b), b.status.statement))
        });
        let mut random = fastrand::Rng::with_seed(self.start_unix_ns ^ threshold_ns);
        for samples in light.chunk_by(|(a, _), (b, _)| kind(a) == kind(b)) {
            let total_ns: u128 = samples.iter().map(|&(_, ns)| u128::from(ns)).sum();
            let picks = total_ns.div_ceil(threshold_ns.into());
            if picks >= samples.len() as u128 {
                self.times.extend_from_slice(samples);
            } else if total_ns != 0 {
                let (offset, mut seen_ns, mut given_ns) = (random.u128(..total_ns), 0, 0);
                for (sample, ns) in samples {
                    seen_ns += u128::from(*ns);
                    let due_ns = (seen_ns * picks + offset) / total_ns * total_ns / picks;
                    if due_ns > given_ns {
                        self.times.push((drawn(sample), (due_ns - given_ns) as u64));
                        given_ns = due_ns;
                    }
                }
            }
        }
        self.times.shrink_to_fit();
        self.times.len() < count
    }
}

fn drawn(sample: &Arc<Sample>) -> Arc<Sample> {
    if sample.status.is_drawn {
        return Arc::clone(sample);
    }
    let status = Arc::new(Status { is_drawn: true, ..(*sample.status).clone() });
    Arc::new(Sample { status, chains: sample.chains.clone() })
}
