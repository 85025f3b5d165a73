//! Rows: the counts, times and latency histogram that are kept for each operation, such as one syscall.

use std::{borrow::Cow, collections::BTreeMap};

use super::{histogram::Histogram, tails::Tails};

/// A number of operations and their total time, without a histogram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Partial {
    pub count: u64,
    #[serde(rename = "total_ns")]
    pub time_ns: u64,
}

impl Partial {
    pub fn add(&mut self, count: u64, time_ns: u64) {
        self.count = self.count.saturating_add(count);
        self.time_ns = self.time_ns.saturating_add(time_ns);
    }

    /// The most of these operations' time that can lie inside an interval of this length.
    pub fn time_within_ns(self, interval_ns: u64) -> u64 {
        self.time_ns.min(self.count.saturating_mul(interval_ns))
    }
}

/// The measurements of one kind of operation, such as one syscall in one process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// The latencies of the operations that began and ended inside the capture, including failed ones.
    pub latency: Histogram,
    /// How the slowest of those operations are spread over the tracing windows, if there were windows.
    pub tails: Tails,
    /// The number of failures for each errno. Failures with an unknown errno are under 0.
    pub errors: BTreeMap<u16, u64>,
    /// The number of operations that a signal interrupted and the kernel then ran again.
    pub restarts: u64,
    /// The operations that began before the capture or ended after it, with their time inside it.
    pub unfinished: Partial,
    /// The operations that were still running at the end of an interval, with their time so far. The
    /// interval in which they end counts them, so [`Row::add`] leaves this field out.
    pub in_progress: Partial,
    /// The part of the total latency that was spent asleep, if context switches were traced.
    pub blocked_ns: u64,
    /// The part of the total latency that was spent waiting for a CPU, if context switches were traced.
    pub runqueue_ns: u64,
    /// The part of `blocked_ns` that comes from syscalls whose sleep was mostly uninterruptible.
    pub uninterruptible_ns: u64,
    /// A breakdown of the finished operations by their kind or their outcome.
    pub parts: BTreeMap<Cow<'static, str>, Partial>,
    /// The threads that ended these waits, or that held the lock, by thread id.
    pub wakers: BTreeMap<u32, Waker>,
    /// Further sums that the operations' family declares, such as of bytes. A sum of zero is left out.
    pub amounts: BTreeMap<Cow<'static, str>, u64>,
}

/// A thread that woke other threads from their waits, such as those on one futex.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Waker {
    /// The thread's name, or an empty string if the thread exited before its name was read.
    pub name: String,
    /// A lower bound on this thread's wake-ups. For each range of latencies, the probes keep a running majority
    /// vote on which thread was the waker. This is the sum of the margins in the votes that this thread won. In
    /// a vote on a lock's owner, each wait counts for its length in nanoseconds.
    pub lead: u64,
}

impl Row {
    /// The sum of all these counts and times, which is checked when a recording is loaded to rule out overflow.
    pub(super) fn magnitude(&self) -> u128 {
        let own = [
            self.restarts,
            self.blocked_ns,
            self.uninterruptible_ns,
            self.runqueue_ns,
            self.latency.total_ns,
            self.latency.max_ns,
        ];
        let partials = self
            .parts
            .values()
            .chain([&self.unfinished, &self.in_progress])
            .flat_map(|part| [part.count, part.time_ns]);
        let counts = self
            .errors
            .values()
            .chain(self.amounts.values())
            .copied()
            .chain(self.wakers.values().map(|waker| waker.lead));
        own.into_iter()
            .chain(partials)
            .chain(counts)
            .chain(self.latency.buckets().chain(self.tails.cells()).map(|bucket| bucket.1))
            .map(u128::from)
            .sum()
    }

    pub fn add(&mut self, other: &Self) {
        self.latency.add(&other.latency);
        self.tails.add(&other.tails);
        for (&errno, &count) in &other.errors {
            self.add_errors(errno, count);
        }
        self.restarts += other.restarts;
        self.blocked_ns += other.blocked_ns;
        self.uninterruptible_ns += other.uninterruptible_ns;
        self.runqueue_ns += other.runqueue_ns;
        for (name, part) in &other.parts {
            self.parts.entry(name.clone()).or_default().add(part.count, part.time_ns);
        }
        for (&tid, waker) in &other.wakers {
            self.add_waker(tid, &waker.name, waker.lead);
        }
        for (name, &amount) in &other.amounts {
            self.add_amount(name.clone(), amount);
        }
        self.unfinished.add(other.unfinished.count, other.unfinished.time_ns);
    }

    /// The row that `factor` times as many such operations would have. None of them is in progress.
    pub fn scaled(&self, factor: f64) -> Self {
        let latency = self.latency.scaled(factor);
        let scale = |amount: u64| (amount as f64 * factor).round() as u64;
        let of_finished = |amount: u64| if latency.count() == 0 { 0 } else { scale(amount) };
        let partial = |it: Partial| Partial {
            count: (it.count as f64 * factor).ceil() as u64,
            time_ns: scale(it.time_ns),
        };
        let mut row = Self {
            restarts: scale(self.restarts),
            unfinished: partial(self.unfinished),
            blocked_ns: of_finished(self.blocked_ns),
            runqueue_ns: of_finished(self.runqueue_ns),
            uninterruptible_ns: of_finished(self.uninterruptible_ns),
            parts: self.parts.iter().map(|(name, &part)| (name.clone(), partial(part))).collect(),
            ..Self::default()
        };
        self.errors.iter().for_each(|(&errno, &count)| row.add_errors(errno, of_finished(count)));
        self.amounts.iter().for_each(|(name, &sum)| row.add_amount(name.clone(), scale(sum)));
        self.wakers.iter().for_each(|(&tid, it)| row.add_waker(tid, &it.name, scale(it.lead)));
        Self { latency, ..row }
    }

    pub fn add_amount(&mut self, name: impl Into<Cow<'static, str>>, amount: u64) {
        if amount != 0 {
            let sum = self.amounts.entry(name.into()).or_default();
            *sum = sum.saturating_add(amount);
        }
    }

    pub fn amount(&self, name: &str) -> u64 {
        self.amounts.get(name).copied().unwrap_or(0)
    }

    /// Adds other measurements from the same time interval, including their operations in progress.
    pub fn add_concurrent(&mut self, other: &Self) {
        self.add(other);
        self.in_progress.add(other.in_progress.count, other.in_progress.time_ns);
    }

    /// Adds one finished operation.
    pub fn add_one(&mut self, part: Option<Cow<'static, str>>, ns: u64) {
        self.latency.add_buckets(profiler_common::buckets::index(ns), [1], ns, ns);
        part.into_iter().for_each(|name| self.parts.entry(name).or_default().add(1, ns));
    }

    pub fn add_waker(&mut self, tid: u32, name: &str, lead: u64) {
        const MAX_WAKERS: usize = 16;
        let waker = self.wakers.entry(tid).or_default();
        waker.lead += lead;
        if !name.is_empty() {
            name.clone_into(&mut waker.name);
        }
        if self.wakers.len() > MAX_WAKERS
            && let Some((&least, _)) = self.wakers.iter().min_by_key(|(_, waker)| waker.lead)
        {
            self.wakers.remove(&least);
        }
    }

    /// The id and name of the thread that ended at least a third of the successful waits, if one did.
    pub fn main_waker(&self) -> Option<(u32, &str)> {
        self.leader(self.latency.count().saturating_sub(self.failures()).div_ceil(3))
    }

    /// The id and name of the thread that held a lock when at least a third of the time spent waiting for it began.
    pub fn main_owner(&self) -> Option<(u32, &str)> {
        self.leader(self.latency.total_ns.div_ceil(3))
    }

    /// The waker or owner with the greatest lead, if that is at least `least`.
    pub fn leader(&self, least: u64) -> Option<(u32, &str)> {
        let (&tid, waker) = self.wakers.iter().max_by_key(|(_, waker)| waker.lead)?;
        (waker.lead >= least).then_some((tid, waker.name.as_str()))
    }

    /// The count and time of the operations of one kind or outcome, which are zero if there were none.
    pub fn part(&self, name: &str) -> Partial {
        self.parts.get(name).copied().unwrap_or_default()
    }

    /// The number of operations that failed.
    pub fn failures(&self) -> u64 {
        self.errors.values().sum()
    }

    pub fn timeouts(&self) -> u64 {
        const ETIMEDOUT: u16 = 110;
        self.errors.get(&ETIMEDOUT).copied().unwrap_or(0)
    }

    pub fn on_cpu_ns(&self) -> u64 {
        self.latency.total_ns.saturating_sub(self.blocked_ns + self.runqueue_ns)
    }

    pub fn add_errors(&mut self, errno: u16, count: u64) {
        if count != 0 {
            *self.errors.entry(errno).or_default() += count;
        }
    }

    /// Whether there is anything here besides operations in progress, which [`Self::add`] leaves out.
    pub fn has_ended_operations(&self) -> bool {
        self.latency.count() + self.restarts + self.unfinished.count != 0
            || !(self.errors.is_empty() && self.amounts.is_empty() && self.parts.is_empty())
    }

    /// The time of all operations, finished or not. Table rows are ranked by this time.
    pub fn time_ns(&self) -> u64 {
        self.latency
            .total_ns
            .saturating_add(self.unfinished.time_ns)
            .saturating_add(self.in_progress.time_ns)
    }
}
