//! Asks worker threads about objects without waiting for them, and keeps their answers for later passes.

use std::{
    hash::Hash,
    sync::{Arc, OnceLock},
};

use foldhash::HashMap;

use super::{
    budget::{self, SECOND_NS},
    caches::Caches,
    finding::Reason,
    workers::{Job, Pool, Priority},
};

/// How long an answer may take to be renewed before the old one is withdrawn.
const DEADLINE_NS: u64 = SECOND_NS;
/// The most questions of one kind that are remembered.
const MAX_ENTRIES: usize = 4096;
/// About how many stable answers of one kind are renewed in their usual lifetime.
const STABLE_PER_LIFETIME: u64 = 16;
/// The most threads that read the memory of processes. As many processes can hang before others are affected.
const MAX_READERS: usize = 4;

pub const TOO_BRIEF: Reason = "the wait had not lasted long enough to be looked up";
pub const TOO_SLOW: Reason = "the lookup did not finish in time";
pub const OVER_BUDGET: Reason = "there were too many lookups for the profiler's share of the CPU";

/// Something that a worker thread can find out.
pub trait Question: Clone + Eq + Hash + Send + 'static {
    type Answer: Send + Sync;

    /// Whether the answer seldom changes, so that it may be renewed less often when there are many questions.
    const IS_STABLE: bool = false;

    /// The process that can make the lookup hang, as it can one that reads its memory.
    fn hangs_with(&self) -> Option<u32> {
        None
    }

    fn answer(&self, caches: &mut Caches) -> Self::Answer;

    /// The age at which an answer is renewed if it is still wanted.
    fn lifetime_ns(answer: &Self::Answer) -> u64;
}

pub struct Reading<Answer> {
    /// When the lookup began, in nanoseconds since boot.
    pub read_ns: u64,
    pub answer: Answer,
}

/// The worker threads, and the time of the current pass.
pub struct Workers {
    /// Reads the kernel's tables, which no process can hold up.
    tables: Pool<Caches>,
    readers: Pool<Caches>,
    pub now_ns: u64,
    /// The time since the previous pass.
    gap_ns: u64,
}

impl Workers {
    pub fn new() -> Self {
        let (tables, readers) = (Pool::new(1), Pool::new(MAX_READERS));
        Self { tables, readers, now_ns: budget::now_ns(), gap_ns: 0 }
    }

    pub fn start_pass(&mut self) {
        let now_ns = budget::now_ns();
        (self.gap_ns, self.now_ns) = (now_ns.saturating_sub(self.now_ns), now_ns);
    }

    pub fn wake(&self) {
        self.tables.wake();
        self.readers.wake();
    }
}

/// What a caller needs of an answer.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub workers: &'a Workers,
    pub priority: Priority,
    /// The earliest moment at which the lookup may have begun.
    pub since_ns: u64,
}

/// Where a worker leaves its reading. The lookup is over when the worker drops its reference.
type Slot<Answer> = Arc<OnceLock<Reading<Answer>>>;

struct Entry<Answer> {
    latest: Option<Reading<Answer>>,
    /// The lookup that is under way, and when it was asked for.
    pending: Option<(Slot<Answer>, u64)>,
    used_ns: u64,
}

/// The answers to the questions of one kind.
pub struct Lookups<Q: Question>(HashMap<Q, Entry<Q::Answer>>);

impl<Q: Question> Default for Lookups<Q> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<Q: Question> Lookups<Q> {
    /// Returns the latest answer if it is recent enough, and asks for a new one if that is due.
    pub fn get(&mut self, question: &Q, need: Need) -> Result<&Reading<Q::Answer>, Reason> {
        let Workers { now_ns, gap_ns, .. } = *need.workers;
        if self.0.len() >= MAX_ENTRIES && !self.0.contains_key(question) {
            return Err(OVER_BUDGET);
        }
        let stretch = if Q::IS_STABLE { 1 + self.0.len() as u64 / STABLE_PER_LIFETIME } else { 1 };
        let new = || Entry { latest: None, pending: None, used_ns: 0 };
        let entry = self.0.entry(question.clone()).or_insert_with(new);
        entry.used_ns = now_ns;
        let is_done = |pending: &mut (Slot<_>, _)| Arc::strong_count(&pending.0) == 1;
        if let Some((slot, _)) = entry.pending.take_if(is_done)
            && let Some(reading) = Arc::into_inner(slot).and_then(OnceLock::into_inner)
        {
            entry.latest = Some(reading);
        }

        let latest = entry.latest.as_ref().filter(|reading| reading.read_ns >= need.since_ns);
        let is_within = |reading: &Reading<_>, grace_ns| {
            now_ns < reading.read_ns + stretch * Q::lifetime_ns(&reading.answer) + grace_ns
        };
        if entry.pending.is_none() && !latest.is_some_and(|reading| is_within(reading, 0)) {
            entry.pending = ask(question.clone(), need).map(|slot| (slot, now_ns));
        }
        latest.filter(|reading| is_within(reading, DEADLINE_NS + gap_ns)).ok_or(
            match entry.pending {
                None => OVER_BUDGET,
                Some((_, asked_ns)) if now_ns > asked_ns + DEADLINE_NS => TOO_SLOW,
                Some(_) => TOO_BRIEF,
            },
        )
    }

    /// Forgets the questions that have not been asked since a moment, unless their answers are still good.
    pub fn forget_before(&mut self, moment_ns: u64) {
        let lifetime_ns = |reading: &Reading<_>| Q::lifetime_ns(&reading.answer);
        self.0.retain(|_, it| it.used_ns + it.latest.as_ref().map_or(0, lifetime_ns) >= moment_ns);
    }
}

fn ask<Q: Question>(question: Q, need: Need) -> Option<Slot<Q::Answer>> {
    let (slot, process) = (Slot::default(), question.hangs_with());
    let result = Arc::clone(&slot);
    let run = Box::new(move |caches: &mut Caches| {
        result
            .get_or_init(|| Reading { read_ns: budget::now_ns(), answer: question.answer(caches) });
    });
    let pool = if process.is_some() { &need.workers.readers } else { &need.workers.tables };
    pool.submit(Job { priority: need.priority, process, run }).then_some(slot)
}
