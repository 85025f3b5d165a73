//! Divides one target thread's time among its samples.
//!
//! A look cannot be trusted to see a thread on a CPU, because the sampler may have displaced it. So the time
//! on a CPU and in the run queue comes from the scheduler's totals, and only the rest, which is sleep, is
//! divided by what the looks saw:
//!
//! - A look that finds the thread asleep gets all sleep since the previous look.
//! - The sleep before a look that finds it awake is *unseen*. At the end of a period, that is divided among
//!   the sleeps that were seen, each weighted by the time for which the thread was awake before that look.
//!
//! A look that finds a sleep thus stands for the whole time since the previous look, on average, which is
//! what makes it an unbiased sample. A thread that slept throughout gives its sleep no weight, so a long wait
//! does not draw the brief sleeps of a busy phase to itself.

mod awake;
#[cfg(test)]
mod tests;

use std::{mem, sync::Arc};

use self::awake::AwakeSamples;
pub use self::awake::{Awake, running};
use super::tally::Tally;
use crate::model::samples::{Chain, Sample, State, Statement, Status};

/// The most CPU time that is carried over when the scheduler's totals exceed the elapsed time, in
/// nanoseconds. The total of a running thread lags by up to a tick.
const MAX_CARRY_NS: u64 = 10_000_000;
/// The most throttled time that looks can have found ahead of the scheduler's totals, in nanoseconds.
const MAX_THROTTLED_CREDIT_NS: u64 = 1_000_000_000;
/// The most distinct sleeps among which a thread's unseen sleep is divided.
const MAX_SLEEPS: usize = 16;
/// The weight of a sleep that is known to have happened, but stands for no unseen sleep, in nanoseconds.
const LEAST_WEIGHT_NS: f64 = 1e5;

/// The increase in a thread's totals between two passes.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub elapsed_ns: u64,
    pub ran_ns: u64,
    pub queued_ns: u64,
    /// How many times the thread went to sleep.
    pub sleeps: u64,
}

/// A sample of a sleep, with its claim on unseen sleep.
pub type Weighted = (Arc<Sample>, f64);

/// The scheduler counts throttled time as time in the run queue, so only looks can tell the two apart.
struct Throttling {
    sample: Arc<Sample>,
    /// The time that the looks which found the thread throttled stand for, less what has been charged.
    credit_ns: u64,
    is_recent: bool,
}

impl Throttling {
    /// Charges as much of a time in the run queue as the credit covers, and returns what was charged.
    fn charge(&mut self, queued_ns: u64, tally: &mut Tally) -> u64 {
        let ns = queued_ns.min(self.credit_ns);
        self.credit_ns = (self.credit_ns - ns).min(MAX_THROTTLED_CREDIT_NS);
        tally.charge(&self.sample, ns);
        ns
    }
}

#[derive(Default)]
pub struct Account {
    /// The sample of the latest look, which lasts for as long as the thread does not change. A thread that is
    /// running or runnable has none, because every pass charges it.
    latest: Option<Arc<Sample>>,
    /// The moment up to which the thread's time has been charged, on the sampler's clock.
    charged_until_ns: u64,
    /// The time that the thread's first look was charged with.
    first_ns: Option<u64>,
    carry_ns: u64,
    /// The share of its time awake that the thread ran for, before the latest look.
    running_share: Option<f64>,
    /// The latest statement that the thread was seen to run.
    statement: Option<Statement>,
    throttling: Option<Throttling>,
    unseen_ns: u64,
    sleeps: Vec<Weighted>,
    awake: AwakeSamples,
}

fn is_sleep(state: State) -> bool {
    !matches!(state, State::Running | State::Runnable | State::Throttled)
}

impl Account {
    /// Charges the latest look with the time for which the thread has not changed.
    pub fn catch_up(&mut self, now_ns: u64, tally: &mut Tally) {
        let ns = now_ns.saturating_sub(mem::replace(&mut self.charged_until_ns, now_ns));
        self.latest.iter().for_each(|latest| tally.charge(latest, ns));
    }

    /// Charges the time between the previous pass and a look at `now_ns`, which gave this status and chains.
    pub fn charge(
        &mut self,
        (status, chains): (&Status, Vec<Chain>),
        (usage, now_ns): (Usage, u64),
        awake: &Awake,
        tally: &mut Tally,
    ) {
        self.catch_up(now_ns.saturating_sub(usage.elapsed_ns), tally);
        self.charged_until_ns = now_ns;
        self.first_ns.get_or_insert(usage.elapsed_ns);
        self.statement = status.statement.or(self.statement.filter(|_| status.is_idle));
        let is_lasting = !matches!(status.state, State::Running | State::Runnable);
        let sample = is_lasting.then(|| tally.sample(status, chains));
        let earlier_sleep = mem::replace(&mut self.latest, sample.clone())
            .filter(|earlier| is_sleep(earlier.status.state));
        let has_slept = usage.sleeps != 0 || earlier_sleep.is_some() || is_sleep(status.state);

        let total_ns = usage.ran_ns + mem::take(&mut self.carry_ns);
        let mut ran_ns = total_ns.min(usage.elapsed_ns);
        let mut queued_ns = usage.queued_ns.min(usage.elapsed_ns - ran_ns);
        let mut rest_ns = usage.elapsed_ns - ran_ns - queued_ns;
        self.carry_ns = (total_ns - ran_ns).min(MAX_CARRY_NS);
        if !has_slept {
            // The scheduler's total leaves out interrupts, stolen time, and the time since its last tick. On a
            // CPU under `nohz_full`, that tick can be a second ago.
            let is_waiting = (ran_ns == 0 && status.state == State::Runnable)
                || status.state == State::Throttled;
            *if is_waiting { &mut queued_ns } else { &mut ran_ns } += mem::take(&mut rest_ns);
        }
        if let Some(sample) = sample.as_ref().filter(|_| status.state == State::Throttled) {
            self.note_throttled(sample, usage.elapsed_ns);
        }
        queued_ns -= self.throttling.as_mut().map_or(0, |it| it.charge(queued_ns, tally));

        if let Some(sample) = sample.filter(|_| is_sleep(status.state)) {
            tally.charge(&sample, rest_ns);
            // A thread that was awake and has gone to sleep once has had no other sleep.
            let is_exact = usage.sleeps <= u64::from(earlier_sleep.is_none());
            self.weigh(sample, if is_exact { 0 } else { usage.elapsed_ns - rest_ns });
        } else if let Some(earlier) = earlier_sleep.as_ref().filter(|_| usage.sleeps == 0) {
            tally.charge(earlier, rest_ns);
        } else {
            earlier_sleep.into_iter().for_each(|earlier| self.weigh(earlier, 0));
            self.unseen_ns += rest_ns;
        }
        if ran_ns + queued_ns != 0 {
            self.running_share = Some(ran_ns as f64 / (ran_ns + queued_ns) as f64);
            // A thread that has just been woken still shows the syscall that it slept in.
            let syscall =
                status.syscall.as_ref().filter(|_| status.state == State::Running || !has_slept);
            self.awake.charge(status, (self.statement, syscall), [ran_ns, queued_ns], awake, tally);
        }
    }

    fn note_throttled(&mut self, sample: &Arc<Sample>, elapsed_ns: u64) {
        let credit_ns = self.throttling.as_ref().map_or(0, |it| it.credit_ns) + elapsed_ns;
        self.throttling =
            Some(Throttling { sample: Arc::clone(sample), credit_ns, is_recent: true });
    }

    fn weigh(&mut self, sample: Arc<Sample>, awake_ns: u64) {
        let weight = (awake_ns as f64).max(LEAST_WEIGHT_NS);
        if let Some((_, sum)) =
            self.sleeps.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &sample))
        {
            // However often a long wait is looked at, it gains no weight.
            *sum = if awake_ns == 0 { sum.max(weight) } else { *sum + weight };
            return;
        }
        if self.sleeps.len() >= MAX_SLEEPS {
            self.sleeps.sort_by(|a, b| b.1.total_cmp(&a.1));
            self.sleeps.pop();
        }
        self.sleeps.push((sample, weight));
    }

    /// Charges a thread that has exited since the previous pass with an estimate of its last moments. The
    /// estimate makes its total that of one whole `interval_ns` for each look, which is right on average
    /// even for threads that mostly live and die between two passes.
    pub fn close(&mut self, last: &Status, previous_ns: u64, interval_ns: u64, tally: &mut Tally) {
        let is_awake = self.latest.is_none();
        self.latest.get_or_insert_with(|| tally.sample(last, Vec::new()));
        self.catch_up(previous_ns, tally);
        let last_ns = match self.first_ns {
            Some(first_ns @ 1..) => interval_ns.saturating_sub(first_ns),
            _ => interval_ns / 2,
        };
        let Some(share) = self.running_share.filter(|_| is_awake) else {
            return self.catch_up(previous_ns + last_ns, tally);
        };
        // The look may have displaced the thread, so it goes on as the scheduler's totals last showed it.
        let ran_ns = ((last_ns as f64 * share) as u64).min(last_ns);
        for (state, ns) in [(State::Running, ran_ns), (State::Runnable, last_ns - ran_ns)] {
            let object = last.object.clone().filter(|_| state == last.state);
            let sample = tally.sample(&Status { state, object, ..last.clone() }, Vec::new());
            tally.charge(&sample, ns);
        }
    }

    /// Whether the thread has unseen sleep, and has never been seen in a sleep that could stand for it.
    pub fn needs_peers(&self) -> bool {
        self.unseen_ns != 0 && self.sleeps.is_empty()
    }

    /// The sleeps that can stand for those of the thread's peers, because it took them while it was busy.
    pub fn brief_sleeps(&self) -> impl Iterator<Item = &Weighted> {
        self.sleeps.iter().filter(|(sample, weight)| {
            *weight > LEAST_WEIGHT_NS
                && matches!(sample.status.state, State::Asleep | State::Uninterruptible)
        })
    }

    /// Divides the period's unseen sleep among the thread's own sleeps, or else among those of its peers.
    /// The weights of the sleeps are then multiplied by `decay`.
    pub fn end_period(&mut self, own: &Status, peers: &[Weighted], decay: f64, tally: &mut Tally) {
        if self.needs_peers() {
            let unknown = Status { state: State::Asleep, is_idle: true, ..Status::default() };
            let sleeps = peers.iter().map(|(sample, weight)| (&*sample.status, *weight));
            let sleeps = sleeps.chain(peers.is_empty().then_some((&unknown, 1.0)));
            let sleeps: Vec<_> =
                sleeps.map(|(it, weight)| (similar(it, own, tally), weight)).collect();
            divide(mem::take(&mut self.unseen_ns), &sleeps, tally);
        }
        divide(mem::take(&mut self.unseen_ns), &self.sleeps, tally);
        self.sleeps.retain_mut(|(sample, weight)| {
            *weight *= decay;
            // A holder must not be charged with sleep that comes after the period in which it was seen.
            if *weight >= LEAST_WEIGHT_NS && sample.status.object.is_some() {
                *sample = similar(&sample.status, own, tally);
            }
            *weight >= LEAST_WEIGHT_NS
        });
        self.awake.end_period();
        self.throttling.take_if(|throttling| !mem::take(&mut throttling.is_recent));
    }
}

/// The sample of a thread in the same kind of sleep as `sleep`, on an object that is not known.
fn similar(sleep: &Status, own: &Status, tally: &mut Tally) -> Arc<Sample> {
    let (actor, session, statement) = (Arc::clone(&own.actor), own.session.clone(), own.statement);
    let status = Status { actor, session, statement, object: None, unknown: None, ..sleep.clone() };
    tally.sample(&status, Vec::new())
}

/// Divides a time by weights, without losing a nanosecond to rounding.
fn divide(mut ns: u64, sleeps: &[Weighted], tally: &mut Tally) {
    let mut total: f64 = sleeps.iter().map(|(_, weight)| weight).sum();
    for (index, (sample, weight)) in sleeps.iter().enumerate() {
        let is_last = index + 1 == sleeps.len();
        let part_ns = if is_last { ns } else { ((ns as f64 * weight / total) as u64).min(ns) };
        tally.charge(sample, part_ns);
        (ns, total) = (ns - part_ns, total - weight);
    }
}
