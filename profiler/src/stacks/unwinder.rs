//! Joins the two halves of each sample, and unwinds the user half.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use bytemuck::Pod;
use lru::LruCache;
use profiler_common::{
    postgres::Status,
    stack::{Fork, Head, Mapping, PAGE, Registers, UserStack, Weight, record, user_half},
    table::Identity,
};

use super::{
    spaces::Spaces,
    unwind::{Memory, StackWalker, Walk},
};
use crate::model::Activity;

/// How many threads' halves are kept waiting for the other, and how many of each thread.
const MAX_THREADS: usize = 16_384;
const MAX_WAITS: usize = 256;

/// Addresses, and no data.
pub struct Sample {
    pub identity: Identity,
    /// A wait has two.
    pub times_ns: [(Activity, u64); 2],
    /// Which interrupt, if it was in one.
    pub subject: u64,
    /// `None` if it is still to be read from the process.
    pub status: Option<Status>,
    /// The innermost first.
    pub(super) kernel: Vec<u64>,
    pub(super) user: Option<Arc<Walk>>,
}

/// A thread, and the serial of one of its user stacks.
type Key = (u32, u64);

pub struct Unwinder {
    spaces: Spaces,
    walker: StackWalker,
    waiting: LruCache<Key, Vec<Sample>>,
    ahead: LruCache<u32, (u64, Arc<Walk>, Status)>,
    /// For the owner to take.
    pub finished: Vec<Sample>,
}

impl Unwinder {
    /// Takes the PID and one thread of each process that is traced already.
    pub fn new(processes: impl IntoIterator<Item = (u32, u32)>) -> Self {
        let mut spaces = Spaces::new();
        processes.into_iter().for_each(|(pid, tid)| spaces.preload(pid, tid));
        Self {
            spaces,
            walker: StackWalker::default(),
            waiting: super::cache(MAX_THREADS),
            ahead: super::cache(MAX_THREADS),
            finished: Vec::new(),
        }
    }

    /// Takes the probes' records, in order.
    pub fn accept(&mut self, bytes: &[u8]) -> Option<()> {
        let head: Head = read(bytes)?;
        match head.kind {
            record::WEIGHT => self.weigh(&read(bytes)?)?,
            record::USER | record::USER_AHEAD => {
                let UserStack { registers, present, status, .. } = read(bytes)?;
                let memory = Memory { bytes: &bytes[size_of::<UserStack>()..], present };
                let walk = Arc::new(self.walker.walk(&mut self.spaces, &head, registers, &memory));
                self.release((head.global_tid, head.serial), &walk, Some(status));
                if head.kind == record::USER_AHEAD {
                    self.ahead.push(head.global_tid, (head.serial, walk, status));
                }
            }
            record::FORK => self.spaces.fork(&head, read::<Fork>(bytes)?.child_pid as u32),
            record::EXEC => self.spaces.exec(&read::<Mapping>(bytes)?),
            record::MAPPING => self.spaces.map(&read::<Mapping>(bytes)?),
            _ => {}
        }
        None
    }

    /// Gives up on the user halves that have not come.
    pub fn flush(&mut self) {
        while let Some((_, samples)) = self.waiting.pop_lru() {
            self.finished.extend(samples);
        }
    }

    fn weigh(&mut self, weight: &Weight) -> Option<()> {
        let (head, activity) = (&weight.head, *Activity::ALL.get(weight.line as usize)?);
        // An exec has a moment with no program, and its registers are still the last one's.
        let has_user_half = weight.user != user_half::NONE && head.image[0] != 0;
        let mut sample = Sample {
            identity: weight.identity,
            times_ns: [(activity, weight.ns), (Activity::RunQueue, weight.runqueue_ns)],
            subject: weight.subject,
            kernel: weight.frames.get(..weight.depth as usize)?.to_vec(),
            status: (weight.user != user_half::IN_PLACE).then(Status::default),
            user: has_user_half.then(Arc::default),
        };
        let key = (head.global_tid, head.serial);
        let mut walk = |memory: &Memory| {
            Arc::new(self.walker.walk(&mut self.spaces, head, weight.registers, memory))
        };
        match weight.user {
            _ if !has_user_half => {}
            user_half::MISSED => sample.user = Some(walk(&Memory::NONE)),
            user_half::IN_PLACE => {
                let bytes = read_stack(head.tid, weight.registers);
                let walk = walk(&Memory { bytes: &bytes, present: u64::MAX });
                if !bytes.is_empty() {
                    self.release(key, &walk, None);
                }
                sample.user = Some(walk);
            }
            _ => match self.ahead.pop(&head.global_tid).filter(|ahead| ahead.0 == head.serial) {
                Some((_, walk, status)) => {
                    (sample.user, sample.status) = (Some(walk), Some(status))
                }
                None => {
                    self.hold(key, sample);
                    return None;
                }
            },
        }
        self.finished.push(sample);
        None
    }

    /// One syscall can wait any number of times, and mostly in a few places.
    fn hold(&mut self, key: Key, sample: Sample) {
        if !self.waiting.contains(&key) {
            let evicted = self.waiting.push(key, Vec::new());
            self.finished.extend(evicted.into_iter().flat_map(|(_, samples)| samples));
        }
        let Some(held) = self.waiting.get_mut(&key) else { return };
        let is_alike = |other: &&mut Sample| {
            other.kernel == sample.kernel && other.times_ns[0].0 == sample.times_ns[0].0
        };
        let is_full = held.len() >= MAX_WAITS;
        match held.iter_mut().find(is_alike) {
            Some(alike) => {
                alike
                    .times_ns
                    .iter_mut()
                    .zip(sample.times_ns)
                    .for_each(|(sum, time)| sum.1 += time.1);
            }
            None if is_full => self.finished.push(sample),
            None => held.push(sample),
        }
    }

    fn release(&mut self, key: Key, walk: &Arc<Walk>, status: Option<Status>) {
        let samples = self.waiting.pop(&key).into_iter().flatten();
        self.finished.extend(samples.map(|sample| Sample {
            user: Some(Arc::clone(walk)),
            status,
            ..sample
        }));
    }
}

fn read<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// As much as can be read of a sleeping thread's stack. This does not stop or wake it. Empty if the
/// thread has moved on since its registers were taken.
fn read_stack(tid: u32, registers: Registers) -> Vec<u8> {
    let mut bytes = vec![0; registers.pages as usize * PAGE];
    let length = File::open(format!("/proc/{tid}/mem"))
        .and_then(|memory| memory.read_at(&mut bytes, registers.sp & !(PAGE as u64 - 1)));
    let place = format!(" {:#x} {:#x}\n", registers.sp, registers.ip);
    let is_there = std::fs::read_to_string(format!("/proc/{tid}/syscall"))
        .is_ok_and(|call| call.ends_with(&place));
    bytes.truncate(length.ok().filter(|_| is_there).unwrap_or(0));
    bytes
}
