//! The one shape of every timed thing.

use std::{borrow::Cow, collections::BTreeMap};

use super::Histogram;

/// The name of what could not be kept apart.
pub const OTHER: &str = "[other]";

/// The list that a row belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Syscalls(Abi),
    Faults,
    Stalls,
    Futexes,
    Softirqs,
    Hardirqs,
    /// PostgreSQL's wait events, and its query ids.
    Waits,
    Queries,
}

/// The table that a syscall's number refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Abi {
    Native,
    /// 32-bit.
    Compat,
}

/// What a row times.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Operation {
    pub section: Section,
    pub name: Cow<'static, str>,
}

/// A number of operations and their time, without a histogram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Partial {
    pub count: u64,
    pub time_ns: u64,
}

impl Partial {
    pub fn add(&mut self, count: u64, time_ns: u64) {
        self.count = self.count.saturating_add(count);
        self.time_ns = self.time_ns.saturating_add(time_ns);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// Of the operations that ran from start to end inside the capture, failed ones included.
    pub latency: Histogram,
    /// By errno; zero where it is not known.
    pub errors: BTreeMap<u16, u64>,
    pub restarts: u64,
    /// Those that crossed an edge of the capture, with their time inside it.
    pub unfinished: Partial,
    /// Those still open at the end of an interval, with their time so far. A later interval counts
    /// them, so this part of a row is never added to another.
    pub in_progress: Partial,
    /// The parts of the latency's total that were spent off the CPU, where those were followed.
    pub blocked_ns: u64,
    pub runqueue_ns: u64,
    /// Of `blocked_ns`, that of the syscalls whose sleep was mostly uninterruptible.
    pub uninterruptible_ns: u64,
    /// The finished operations again, by their kind or their outcome.
    pub parts: BTreeMap<Cow<'static, str>, Partial>,
    /// By thread id.
    pub wakers: BTreeMap<u32, Waker>,
}

/// A thread that ended some of a row's waits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Waker {
    /// Empty if it was gone before it could be named.
    pub name: String,
    /// By how many wake-ups it led the others, summed over the parts of the row in which it did.
    pub lead: u64,
}

impl Row {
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
            .chain([&self.unfinished])
            .flat_map(|part| [part.count, part.time_ns]);
        let counts =
            self.errors.values().copied().chain(self.wakers.values().map(|waker| waker.lead));
        own.into_iter()
            .chain(partials)
            .chain(counts)
            .chain(self.latency.buckets().map(|bucket| bucket.1))
            .map(u128::from)
            .sum()
    }

    pub fn add(&mut self, other: &Self) {
        self.latency.add(&other.latency);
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
        self.unfinished.add(other.unfinished.count, other.unfinished.time_ns);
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

    /// The thread that ended at least a third of the waits that were ended by any.
    pub fn main_waker(&self) -> Option<(u32, &str)> {
        let woken = self.latency.count().saturating_sub(self.errors.values().sum());
        let (&tid, waker) = self.wakers.iter().max_by_key(|(_, waker)| waker.lead)?;
        (waker.lead >= woken.div_ceil(3)).then_some((tid, waker.name.as_str()))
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

    /// Whether [`Self::add`] would take anything from this row.
    pub fn has_ended_operations(&self) -> bool {
        self.latency.count() + self.restarts + self.unfinished.count != 0 || !self.errors.is_empty()
    }

    /// What rows are ranked by.
    pub fn time_ns(&self) -> u64 {
        self.latency
            .total_ns
            .saturating_add(self.unfinished.time_ns)
            .saturating_add(self.in_progress.time_ns)
    }
}
