//! Reads the probes' stack records, pairs each sample's kernel stack with its user stack, and
//! unwinds the latter.
//!
//! A sample arrives as two records: a weight, which has the time and the kernel stack, and a copy of
//! the user stack. They carry the same thread and serial number. The weight usually comes first, and
//! is held here until its user stack follows. A thread that is preempted in user mode sends its stack
//! first instead, or else as it resumes. Records of forks, execs and new mappings keep the address spaces up to date.

use std::{mem, sync::Arc, thread, time::Duration};

use bytemuck::Pod;
use lru::LruCache;
use profiler_common::stack::{
    Fork, Head, Mapping, Registers, UserStack, Weight, record, user_half,
};

use super::{
    address_spaces::AddressSpaces,
    stack_copy::{self, StackCopy},
    walker::StackWalker,
};
use crate::{
    model::Activity,
    stacks::{
        budget::Budget,
        cache,
        limits::Limits,
        sample::{Batch, CallChain, Reported, Sample},
    },
};

/// The most threads for which one of a sample's two records (its time and kernel stack, or its user
/// stack) is kept until the other arrives.
const MAX_THREADS: usize = 16_384;
/// The most distinct samples that can be held until the same user stack arrives from the probes.
const MAX_PENDING_PER_STACK: usize = 256;
/// The most samples that are held for the user stack of a resuming thread. Each CPU resumes one thread at a time.
const MAX_RESUMING: usize = 1024;
/// How often the unwinder checks whether the symbolizer has made room for more samples.
const BACKLOG_POLL: Duration = Duration::from_millis(5);

/// Identifies a user stack by its thread's global id and the serial number that the probes gave it.
type StackId = (u32, u64);

/// A user stack that arrived from the probes before the record with its sample's time and kernel stack.
struct EarlyStack {
    serial: u64,
    chain: Arc<CallChain>,
    status: Reported,
}

/// Turns the records in the probes' ring buffer into unwound samples.
pub struct Unwinder {
    spaces: AddressSpaces,
    walker: StackWalker,
    /// The samples whose user stack has not arrived yet.
    pending: LruCache<StackId, Vec<Sample>>,
    /// The user stacks that still await the record with their sample's time and kernel stack, by
    /// global thread id.
    early_stacks: LruCache<u32, EarlyStack>,
    /// The samples of waits whose user stack may still come as their thread resumes, each with the registers that
    /// the thread waited with. Such a sample has only its innermost frame meanwhile.
    resuming: LruCache<StackId, (Registers, Sample)>,
    /// The samples that are ready to be symbolized.
    pub finished: Vec<Sample>,
    backlog: Budget,
}

impl Unwinder {
    /// Creates an unwinder, and reads the mappings of the processes that are already being traced.
    /// Each process is given as its PID and the id of one of its threads.
    pub fn new(processes: impl IntoIterator<Item = (u32, u32)>, limits: &Limits) -> Self {
        let mut spaces = AddressSpaces::new(limits);
        processes.into_iter().for_each(|(pid, tid)| spaces.preload(pid, tid));
        Self {
            spaces,
            walker: StackWalker::new(limits),
            pending: cache::bounded(MAX_THREADS),
            early_stacks: cache::bounded(MAX_THREADS),
            resuming: cache::bounded(MAX_RESUMING),
            finished: Vec::new(),
            backlog: Budget::new(limits.backlog),
        }
    }

    /// Processes one record from the probes. Records must be passed in the order in which they were
    /// sent. A malformed record is ignored, and returns `None`.
    pub fn accept(&mut self, bytes: &[u8]) -> Option<()> {
        let head: Head = read(bytes)?;
        match head.kind {
            record::WEIGHT => self.accept_weight(&read(bytes)?)?,
            record::USER | record::USER_AHEAD | record::USER_RESUMED => {
                let UserStack { registers, present, status, work_text, .. } = read(bytes)?;
                let status = Reported::new(status, &work_text);
                let stack =
                    StackCopy { registers, bytes: &bytes[size_of::<UserStack>()..], present };
                let chain = self.walk(&head, &stack);
                self.finish_pending((head.global_tid, head.serial), &chain, Some(&status));
                if head.kind == record::USER_AHEAD {
                    let early = EarlyStack { serial: head.serial, chain, status };
                    self.early_stacks.push(head.global_tid, early);
                } else if head.kind == record::USER_RESUMED {
                    let (waited, mut sample) =
                        self.resuming.pop(&(head.global_tid, head.serial))?;
                    // Other registers would mean that the thread has run on, so that this is another stack.
                    if bytemuck::bytes_of(&waited) == bytemuck::bytes_of(&registers) {
                        (sample.user, sample.status) = (Some(chain), Some(status));
                    }
                    self.finished.push(sample);
                }
            }
            record::FORK => self.spaces.fork(&head, read::<Fork>(bytes)?.child_pid as u32),
            record::EXEC => self.spaces.exec(&read::<Mapping>(bytes)?),
            record::MAPPING => self.spaces.map(&read::<Mapping>(bytes)?),
            _ => return None,
        }
        Some(())
    }

    /// Stops waiting for the user stacks that have not arrived, and finishes their samples without them.
    pub fn flush(&mut self) {
        while let Some((_, samples)) = self.pending.pop_lru() {
            self.finished.extend(samples);
        }
        while let Some((_, (_, sample))) = self.resuming.pop_lru() {
            self.finished.push(sample);
        }
    }

    /// Takes the finished samples. If too many earlier ones still wait for the symbolizer, this blocks until
    /// they have been dropped. Meanwhile the ring buffer fills, and the probes count the samples that they lose.
    pub fn take_finished(&mut self) -> Batch {
        let samples = mem::take(&mut self.finished);
        let bytes = samples.iter().map(Sample::bytes).sum::<usize>().min(self.backlog.limit_bytes);
        loop {
            match self.backlog.reserve(bytes) {
                Ok(reservation) => return Batch { samples, _reservation: reservation },
                Err(_) => thread::sleep(BACKLOG_POLL),
            }
        }
    }

    fn walk(&mut self, head: &Head, stack: &StackCopy) -> Arc<CallChain> {
        Arc::new(self.walker.walk(&mut self.spaces, head, stack))
    }

    /// Makes a sample from the probes' record of its time and kernel stack. The sample is either
    /// finished at once or held until its user stack arrives.
    fn accept_weight(&mut self, weight: &Weight) -> Option<()> {
        let (head, activity) = (&weight.head, *Activity::ALL.get(weight.line as usize)?);
        // For a moment during an exec a process has no program, and its saved registers are still
        // those of the previous program. There is no user stack to unwind then.
        let has_user_half = weight.user != user_half::NONE && head.image[0] != 0;
        let mut sample = Sample {
            identity: weight.identity,
            times_ns: [(activity, weight.ns), (Activity::RunQueue, weight.runqueue_ns)],
            subject: weight.subject,
            kernel: weight.frames.get(..weight.depth as usize)?.to_vec(),
            status: (weight.user != user_half::IN_PLACE).then(Reported::default),
            user: has_user_half.then(Arc::default),
        };
        let (id, registers) = ((head.global_tid, head.serial), weight.registers);
        match weight.user {
            _ if !has_user_half => {}
            user_half::MISSED => {
                sample.user =
                    Some(self.walk(head, &StackCopy { registers, bytes: &[], present: 0 }));
                let evicted = self.resuming.push(id, (registers, sample));
                self.finished.extend(evicted.map(|(_, (_, sample))| sample));
                return Some(());
            }
            user_half::IN_PLACE => {
                let bytes = stack_copy::read_from_sleeping_thread(head.tid, &registers);
                let chain =
                    self.walk(head, &StackCopy { registers, bytes: &bytes, present: u64::MAX });
                if bytes.is_empty() {
                    // The thread may have moved on, and its present status would not be that of this wait.
                    sample.status = Some(Reported::default());
                } else {
                    self.finish_pending(id, &chain, None);
                }
                sample.user = Some(chain);
            }
            _ => match self.early_stacks.pop(&head.global_tid) {
                Some(EarlyStack { serial, chain, status }) if serial == head.serial => {
                    (sample.user, sample.status) = (Some(chain), Some(status));
                }
                Some(_) | None => {
                    self.add_pending(id, sample);
                    return Some(());
                }
            },
        }
        self.finished.push(sample);
        Some(())
    }

    /// Holds a sample until its user stack arrives. One syscall can wait any number of times, mostly
    /// in the same few places, so samples with the same kernel stack and activity are merged.
    fn add_pending(&mut self, id: StackId, sample: Sample) {
        if !self.pending.contains(&id) {
            let evicted = self.pending.push(id, Vec::new());
            self.finished.extend(evicted.into_iter().flat_map(|(_, samples)| samples));
        }
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let is_alike = |other: &&mut Sample| {
            other.kernel == sample.kernel && other.times_ns[0].0 == sample.times_ns[0].0
        };
        let is_full = pending.len() >= MAX_PENDING_PER_STACK;
        match pending.iter_mut().find(is_alike) {
            Some(alike) => {
                for (sum, time) in alike.times_ns.iter_mut().zip(sample.times_ns) {
                    sum.1 += time.1;
                }
            }
            None if is_full => self.finished.push(sample),
            None => pending.push(sample),
        }
    }

    /// Gives a user stack to all the samples that were waiting for it, and finishes them.
    fn finish_pending(&mut self, id: StackId, chain: &Arc<CallChain>, status: Option<&Reported>) {
        let samples = self.pending.pop(&id).into_iter().flatten();
        self.finished.extend(samples.map(|sample| Sample {
            user: Some(Arc::clone(chain)),
            status: status.cloned(),
            ..sample
        }));
    }
}

/// Decodes the start of a ring buffer record, or returns `None` if the record is too short.
fn read<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
