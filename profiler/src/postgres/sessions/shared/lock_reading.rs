//! Reads one lock with its holders and its queue, while the server may be changing them.
//!
//! A reading counts only if both of the lock's lists close, its holders add up to its own counts, and each
//! process agrees with its entry on who leads it.

use foldhash::HashMap;

use super::{
    layout::{lock, lock_entry},
    lock_tag::{Mode, Tag},
    segment::{Links, Proc, Segment, walk},
};
use crate::postgres::sessions::{
    memory::{Fields, Memory, Span},
    unknown::{Result, Unknown},
};

/// A process or a prepared transaction that keeps a waiter from its lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blocker {
    pub slot: u32,
    /// The PID in the server's namespace, or zero for a prepared transaction.
    pub pid: u32,
    /// The id of a prepared transaction, or zero for a process.
    pub prepared_xid: u32,
}

/// Where the parts of a lock are expected, so that a reading can copy them all at once.
#[derive(Default)]
pub struct Parts {
    pub entries: Vec<u64>,
    pub slots: Vec<u32>,
}

/// One consistent reading of a lock.
#[derive(PartialEq)]
pub struct Reading {
    pub tag: Tag,
    /// The leader of each process that holds the lock, with the mask of the modes that the process holds.
    pub holders: Vec<(Blocker, u32)>,
    pub queue: Vec<Queued>,
}

/// A process in a lock's queue.
#[derive(PartialEq)]
pub struct Queued {
    pub slot: u32,
    pub pid: u32,
    pub leader: Blocker,
    pub mode: Mode,
}

/// A `PROCLOCK`: one process's entry for one lock. The first three fields are addresses.
#[derive(Clone, Copy)]
struct Entry {
    lock: u64,
    owner: u64,
    leader: u64,
    held: u32,
    links: Links,
}

impl Entry {
    fn parse(fields: Fields) -> Self {
        Self {
            lock: fields.get(0),
            owner: fields.get(lock_entry::OWNER),
            leader: fields.get(lock_entry::LEADER),
            held: fields.get(lock_entry::HELD),
            links: fields.get(lock_entry::LINK),
        }
    }
}

/// The parts of a lock that have been copied, and those of them that the reading has used.
struct Copies<'a, M> {
    segment: &'a Segment<M>,
    entries: HashMap<u64, Entry>,
    procs: HashMap<u32, Proc>,
    used: Parts,
}

impl<M: Memory> Copies<'_, M> {
    fn entry(&mut self, address: u64) -> Result<Entry> {
        self.used.entries.push(address);
        if let Some(&entry) = self.entries.get(&address) {
            return Ok(entry);
        }
        let Span { address, bytes } = self.segment.span_inside(address, lock_entry::BYTES)?;
        let entry = self.segment.memory.read(address, bytes, Entry::parse)?;
        self.entries.insert(address, entry);
        Ok(entry)
    }

    fn proc(&mut self, address: u64) -> Result<Proc> {
        let slot = self.segment.slot_at(address).ok_or(Unknown::Changing)?;
        self.used.slots.push(slot);
        if let Some(&proc) = self.procs.get(&slot) {
            return Ok(proc);
        }
        let proc = self.segment.read_procs(&[slot])?.pop().ok_or(Unknown::Changing)?;
        self.procs.insert(slot, proc);
        Ok(proc)
    }

    /// Who stands for the owner of an entry: the leader of its parallel query, or else the owner itself.
    fn blocker(&mut self, entry: Entry) -> Result<Blocker> {
        let (owner, Proc { slot, pid, xid, .. }) =
            (self.proc(entry.owner)?, self.proc(entry.leader)?);
        match self.segment.is_prepared(slot) {
            _ if owner.leader.unwrap_or(owner.slot) != slot => Err(Unknown::Changing),
            true => Ok(Blocker { slot, pid: 0, prepared_xid: xid }),
            false => Ok(Blocker { slot, pid, prepared_xid: 0 }),
        }
    }

    /// Follows the lists of the lock at an address, given a copy of the lock's own fields.
    fn interpret(&mut self, address: u64, head: Fields) -> Result<Reading> {
        let (tag, limit) = (Tag::parse(head).ok_or(Unknown::Changing)?, self.segment.procs.count);
        let entries =
            walk(address + lock::ENTRIES as u64, head.get(lock::ENTRIES), limit, |node| {
                let entry = self.entry(node.wrapping_sub(lock_entry::LINK as u64))?;
                (entry.lock == address).then_some((entry, entry.links)).ok_or(Unknown::Changing)
            })?;
        let queue = walk(address + lock::QUEUE as u64, head.get(lock::QUEUE), limit, |node| {
            let proc = self.proc(node)?;
            let entry = self.entry(proc.wait_entry)?;
            let is_waiting = (proc.wait_lock, entry.lock, entry.owner) == (address, address, node);
            let mode = Mode::new(proc.wait_mode).filter(|_| is_waiting).ok_or(Unknown::Changing)?;
            let queued =
                Queued { slot: proc.slot, pid: proc.pid, leader: self.blocker(entry)?, mode };
            Ok((queued, proc.queue_links))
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
        let holders = entries.into_iter().filter(|entry| entry.held != 0);
        let holders = holders.map(|entry| Ok((self.blocker(entry)?, entry.held)));
        Ok(Reading { tag, holders: holders.collect::<Result<_>>()?, queue })
    }
}

impl<M: Memory> Segment<M> {
    fn span_inside(&self, address: u64, bytes: usize) -> Result<Span> {
        let is_inside = self.index.bounds.contains(&address) && address.is_multiple_of(8);
        is_inside.then_some(Span { address, bytes }).ok_or(Unknown::Changing)
    }

    /// Reads a lock once. The expected parts are copied in bulk, so that little can change between the first and
    /// the last, and any others one by one. Afterwards `parts` holds those that the next reading should expect.
    pub(super) fn read_lock(&self, address: u64, parts: &mut Parts) -> Result<Reading> {
        let Parts { entries, slots } = parts;
        entries.sort_unstable();
        entries.dedup();
        slots.sort_unstable();
        slots.dedup();
        let mut spans = vec![self.span_inside(address, lock::BYTES)?];
        spans.extend(entries.iter().filter_map(|&it| self.span_inside(it, lock_entry::BYTES).ok()));
        let first_proc = spans.len();
        spans.extend(slots.iter().map(|&slot| self.procs.span(slot)));

        let (entries, procs, used) = <_>::default();
        let (mut copies, mut head) =
            (Copies { segment: self, entries, procs, used }, [0; lock::BYTES]);
        self.memory.gather(&spans, |at, fields| {
            if let Some(slot) = at.checked_sub(first_proc).map(|at| slots[at]) {
                copies.procs.insert(slot, self.parse_proc(slot, fields));
            } else if at > 0 {
                copies.entries.insert(spans[at].address, Entry::parse(fields));
            } else {
                head.copy_from_slice(fields.0);
            }
        })?;
        let reading = copies.interpret(address, Fields(&head));
        *parts = match reading {
            Ok(_) => copies.used,
            Err(_) => Parts {
                entries: copies.entries.into_keys().collect(),
                slots: copies.procs.into_keys().collect(),
            },
        };
        reading
    }
}
