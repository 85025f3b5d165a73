//! Finds who blocks a process that waits for a lock, by the rules of `pg_blocking_pids`.
//!
//! A waiter is blocked by those who hold the lock in a conflicting mode, and by those who are ahead of it in the
//! queue for a conflicting mode. The processes of a parallel query never block each other, and their leader
//! stands for all of them. Locks that were taken by the fast path need no search, because a process moves any
//! that conflict into the shared table before it waits.
//!
//! A lock is read twice, and a blocker is named only if both readings have it.

use foldhash::HashMap;
use indexmap::IndexSet;

use super::{
    lock_reading::{Blocker, Parts, Queued, Reading},
    lock_tag::{Mode, Tag},
    segment::{Proc, Segment},
};
use crate::postgres::sessions::{
    memory::Memory,
    unknown::{Result, Unknown},
};

/// The most blockers that are listed for one waiter. Those who hold the lock come before those who are queued.
const MAX_BLOCKERS: usize = 128;
/// How many times a lock is read, at most, to get two readings that are each consistent.
const MAX_READINGS: usize = 5;

/// The lock that a process waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct LockWait {
    pub tag: Tag,
    pub mode: Mode,
    pub blockers: Vec<Blocker>,
    /// Why `blockers` may lack someone.
    pub unknown: Option<Unknown>,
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
