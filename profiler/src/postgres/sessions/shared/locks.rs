//! Finds who blocks a process that waits for a lock, by the rules of `pg_blocking_pids`.
//!
//! A waiter is blocked by those who hold the lock in a conflicting mode, and by those who are ahead of it in the
//! queue for a conflicting mode. The processes of a parallel query never block each other, and their leader
//! stands for all of them. Locks that were taken by the fast path need no search, because a process moves any
//! that conflict into the shared table before it waits.
//!
//! A lock is read twice. A reading counts only if its lists close and its holders add up to the lock's own
//! counts, and a blocker is named only if both readings have it.

use foldhash::HashMap;
use indexmap::IndexSet;

use super::{
    layout::{lock, lock_entry},
    lock_tag::{Mode, Tag},
    segment::{Links, Proc, Segment, walk},
};
use crate::postgres::sessions::{
    memory::{Fields, Memory, Span},
    unknown::{Result, Unknown},
};

/// The most blockers that are listed for one waiter. Those who hold the lock come before those who are queued.
const MAX_BLOCKERS: usize = 128;
/// How many times a lock is read, at most, to get two readings that are each consistent.
const MAX_READINGS: usize = 5;

/// A process or a prepared transaction that keeps a waiter from its lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blocker {
    pub slot: u32,
    /// The PID in the server's namespace, or zero for a prepared transaction.
    pub pid: u32,
    /// The id of a prepared transaction, or zero for a process.
    pub prepared_xid: u32,
}

/// The lock that a process waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct LockWait {
    pub tag: Tag,
    pub mode: Mode,
    pub blockers: Vec<Blocker>,
    /// Why `blockers` may lack someone.
    pub unknown: Option<Unknown>,
}

/// Where the parts of a lock were found, so that the next reading can copy them all at once.
#[derive(Default)]
struct Parts {
    entries: Vec<u64>,
    slots: Vec<u32>,
}

/// One consistent reading of a lock.
#[derive(PartialEq)]
struct Reading {
    tag: Tag,
    /// The leader of each process that holds the lock, with the mask of the modes that the process holds.
    holders: Vec<(Blocker, u32)>,
    queue: Vec<Queued>,
}

#[derive(PartialEq)]
struct Queued {
    slot: u32,
    pid: u32,
    leader: Blocker,
    mode: Mode,
}

impl Reading {
    /// The mode that a process is queued for, and up to one more than [`MAX_BLOCKERS`] of its blockers.
    fn blockers(
        &self,
        waiter: &Proc,
    ) -> Option<(Mode, IndexSet<Blocker, foldhash::fast::FixedState>)> {
        let place =
            self.queue.iter().position(|it| (it.slot, it.pid) == (waiter.slot, waiter.pid))?;
        let Queued { leader, mode, .. } = self.queue[place];
        let ahead = self.queue[..place].iter().map(|it| (it.leader, it.mode.bit()));
        let mut blockers = IndexSet::default();
        for (other, modes) in self.holders.iter().copied().chain(ahead) {
            if other.slot != leader.slot && mode.conflicts_with(modes) {
                blockers.insert(other);
            }
            if blockers.len() > MAX_BLOCKERS {
                break;
            }
        }
        Some((mode, blockers))
    }
}

/// What two readings of a lock agree on about one waiter.
fn agree(waiter: &Proc, first: &Reading, second: &Reading, are_equal: bool) -> Result<LockWait> {
    let (mode, mut blockers) = second.blockers(waiter).ok_or(Unknown::Changing)?;
    let found = blockers.len();
    if !are_equal {
        let is_same_wait = |(earlier, _): &(Mode, _)| (first.tag, *earlier) == (second.tag, mode);
        let (_, earlier) = first.blockers(waiter).filter(is_same_wait).ok_or(Unknown::Changing)?;
        blockers.retain(|blocker| earlier.contains(blocker));
    }
    // A process without a PID has exited, and is still on the list only because of a race or an error.
    blockers.retain(|blocker| blocker.pid != 0 || blocker.prepared_xid != 0);
    let unknown = match blockers.len() {
        agreed if agreed < found => Some(Unknown::Changing),
        agreed => (agreed > MAX_BLOCKERS).then_some(Unknown::TooManyHolders),
    };
    let blockers = blockers.into_iter().take(MAX_BLOCKERS).collect();
    Ok(LockWait { tag: second.tag, mode, blockers, unknown })
}

/// Reads the locks that processes wait for, and remembers where their parts were.
#[derive(Default)]
pub struct LockTables {
    parts: HashMap<u64, Parts>,
}

impl LockTables {
    /// The wait of each process that waits for a lock, by its slot.
    pub fn read(
        &mut self,
        segment: &Segment<impl Memory>,
        procs: &[Proc],
    ) -> HashMap<u32, Result<LockWait>> {
        let mut waiters: HashMap<u64, Vec<&Proc>> = HashMap::default();
        for proc in procs.iter().filter(|proc| proc.waits_for_lock()) {
            waiters.entry(proc.wait_lock).or_default().push(proc);
        }
        if waiters.is_empty() {
            return HashMap::default();
        }
        let (mut known, mut waits) = (std::mem::take(&mut self.parts), HashMap::default());
        for (address, waiters) in waiters {
            let mut parts = known.remove(&address).unwrap_or_default();
            parts.entries.extend(waiters.iter().map(|waiter| waiter.wait_entry));
            parts.slots.extend(waiters.iter().map(|waiter| waiter.slot));
            let mut readings =
                (0..MAX_READINGS).filter_map(|_| segment.read_lock(address, &mut parts).ok());
            let pair = readings.next().zip(readings.next()).ok_or(Unknown::Changing);
            let are_equal = pair.as_ref().is_ok_and(|(first, second)| first == second);
            for waiter in waiters {
                let pair = pair.as_ref().map_err(|&reason| reason);
                waits.insert(
                    waiter.slot,
                    pair.and_then(|(first, second)| agree(waiter, first, second, are_equal)),
                );
            }
            if pair.is_ok() {
                self.parts.insert(address, parts);
            }
        }
        waits
    }
}

/// The fields of a `PROCLOCK`.
#[derive(Clone, Copy)]
struct LockEntry {
    lock: u64,
    leader: u64,
    held: u32,
    links: Links,
}

impl LockEntry {
    fn parse(fields: Fields) -> Self {
        Self {
            lock: fields.get(0),
            leader: fields.get(lock_entry::LEADER),
            held: fields.get(lock_entry::HELD),
            links: fields.get(lock_entry::LINK),
        }
    }
}

impl<M: Memory> Segment<M> {
    fn span_inside(&self, address: u64, bytes: usize) -> Result<Span> {
        let is_inside = self.index.bounds.contains(&address) && address.is_multiple_of(8);
        is_inside.then_some(Span { address, bytes }).ok_or(Unknown::Changing)
    }

    /// Reads a lock once. The parts that are expected are copied in bulk, so that little can change between the
    /// first and the last, and any others one by one. On success, `parts` becomes those that were used.
    fn read_lock(&self, address: u64, parts: &mut Parts) -> Result<Reading> {
        let (mut entries, mut procs) = (HashMap::default(), HashMap::default());
        let mut head = [0; lock::BYTES];
        let mut spans = vec![self.span_inside(address, lock::BYTES)?];
        parts.entries.sort_unstable();
        parts.entries.dedup();
        parts.slots.sort_unstable();
        parts.slots.dedup();
        spans.extend(
            parts
                .entries
                .iter()
                .filter_map(|&entry| self.span_inside(entry, lock_entry::BYTES).ok()),
        );
        let first_proc = spans.len();
        spans.extend(parts.slots.iter().map(|&slot| self.procs.span(slot)));
        self.memory.gather(&spans, |at, fields| {
            match at.checked_sub(first_proc).map(|at| parts.slots[at]) {
                Some(slot) => drop(procs.insert(slot, self.parse_proc(slot, fields))),
                None if at == 0 => head.copy_from_slice(fields.0),
                None => drop(entries.insert(spans[at].address, LockEntry::parse(fields))),
            }
        })?;

        let mut used = Parts::default();
        let mut entry_at = |address: u64| {
            used.entries.push(address);
            entries.get(&address).copied().map_or_else(
                || {
                    parts.entries.push(self.span_inside(address, lock_entry::BYTES)?.address);
                    self.memory.read(address, lock_entry::BYTES, LockEntry::parse)
                },
                Ok,
            )
        };
        let head = Fields(&head);
        let list = address + lock::ENTRIES as u64;
        let entries = walk(list, head.get(lock::ENTRIES), self.procs.count, |node| {
            let entry = entry_at(node.wrapping_sub(lock_entry::LINK as u64))?;
            (entry.lock == address).then_some((entry, entry.links)).ok_or(Unknown::Changing)
        })?;

        let mut proc_at = |address: u64| {
            let slot = self.slot_at(address).ok_or(Unknown::Changing)?;
            used.slots.push(slot);
            procs.get(&slot).copied().map_or_else(
                || {
                    parts.slots.push(slot);
                    self.memory
                        .read(address, self.procs.stride, |fields| self.parse_proc(slot, fields))
                },
                Ok,
            )
        };
        let reading = self.interpret(address, head, &entries, &mut proc_at)?;
        *parts = used;
        Ok(reading)
    }

    /// Makes a reading of a lock's own fields and its entries, unless they contradict each other or its queue.
    fn interpret(
        &self,
        address: u64,
        head: Fields,
        entries: &[LockEntry],
        proc_at: &mut impl FnMut(u64) -> Result<Proc>,
    ) -> Result<Reading> {
        let blocker = |Proc { slot, pid, xid, .. }| match self.is_prepared(slot) {
            true => Blocker { slot, pid: 0, prepared_xid: xid },
            false => Blocker { slot, pid, prepared_xid: 0 },
        };
        let queue =
            walk(address + lock::QUEUE as u64, head.get(lock::QUEUE), self.procs.count, |node| {
                let proc = proc_at(node)?;
                let mode = Mode::new(proc.wait_mode)
                    .filter(|_| proc.wait_lock == address)
                    .ok_or(Unknown::Changing)?;
                let leader = proc
                    .works_for()
                    .map_or(Ok(proc), |slot| proc_at(self.procs.span(slot).address))?;
                Ok((
                    Queued { slot: proc.slot, pid: proc.pid, leader: blocker(leader), mode },
                    proc.queue_links,
                ))
            })?;
        let is_counted = |mode: Mode| {
            let holders = entries.iter().filter(|entry| entry.held & mode.bit() != 0).count();
            holders == head.get::<u32>(lock::GRANTED + 4 * mode.number()) as usize
        };
        if queue.len() != head.get::<u32>(lock::QUEUE_LENGTH) as usize
            || !Mode::all().all(is_counted)
        {
            return Err(Unknown::Changing);
        }
        let holders = entries.iter().filter(|entry| entry.held != 0);
        let holders = holders.map(|entry| Ok((blocker(proc_at(entry.leader)?), entry.held)));
        Ok(Reading {
            tag: Tag::parse(head).ok_or(Unknown::Changing)?,
            holders: holders.collect::<Result<_>>()?,
            queue,
        })
    }
}
