//! Keeps track of which process has which slot of a server's shared memory, and of what was last read there.
//!
//! A pass reads only the slots of the processes that it asks about, so its cost follows the number of processes
//! that have run, and not the number of connections or `max_connections`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::{
    family::Family,
    memory::ProcessMemory,
    shared::{Activity, Proc, Segment},
    statements::{Identified, Statements},
    unknown::{Result, Unknown},
};
use crate::model::samples::{Actor, Session, Text};

/// For how long after it was found a process is likely to have passed its slot on to a new one.
const YOUNG: Duration = Duration::from_secs(2);

/// A process that has a slot.
pub struct Member {
    /// The process's PID in the profiler's namespace.
    pub pid: u32,
    pub actor: Arc<Actor>,
    pub proc: Proc,
    pub activity: Option<Activity>,
    pub statement: Option<Identified>,
    /// Why `activity` is not up to date.
    pub unknown: Option<Unknown>,
    /// What was last made of `activity`. It is dropped when the part of `activity` that it shows changes.
    pub session: Option<Arc<Session>>,
    pub secret_text: Option<Text>,
    found: Instant,
}

impl Member {
    fn set_activity(&mut self, activity: Option<Activity>, statements: &mut Statements) {
        let (old, new) = (self.activity.as_ref(), activity.as_ref());
        if old.map(Activity::connection) != new.map(Activity::connection) {
            self.session = None;
        }
        if old.map(Activity::statement) != new.map(Activity::statement) {
            self.statement = new.and_then(|activity| statements.identify(activity));
            self.secret_text = None;
        }
        self.activity = activity;
    }
}

#[derive(Default)]
pub struct Members {
    by_slot: HashMap<u32, Member>,
    /// Each member's slot, by its PID in the profiler's namespace.
    slots: HashMap<u32, u32>,
    statements: Statements,
}

impl Members {
    pub fn get(&self, slot: u32) -> Option<&Member> {
        self.by_slot.get(&slot)
    }

    pub fn get_mut(&mut self, slot: u32) -> Option<&mut Member> {
        self.by_slot.get_mut(&slot)
    }

    pub fn slot_of(&self, pid: u32) -> Option<u32> {
        self.slots.get(&pid).copied()
    }

    pub fn all_slots(&self) -> impl Iterator<Item = u32> {
        self.by_slot.keys().copied()
    }

    /// Whether a process that is not a member yet is likely to be found in a slot.
    pub fn may_be_new(&self, slot: u32, now: Instant) -> bool {
        self.get(slot).is_none_or(|member| now - member.found < YOUNG)
    }

    fn remove(&mut self, slot: u32) {
        if let Some(member) =
            self.by_slot.remove(&slot).filter(|it| self.slot_of(it.pid) == Some(slot))
        {
            self.slots.remove(&member.pid);
        }
    }

    /// Reads the `PGPROC` in each of the slots, and adds, replaces or removes their members to match.
    pub fn read_procs(
        &mut self,
        segment: &Segment<ProcessMemory>,
        family: &mut Family,
        slots: &[u32],
    ) -> Result<Vec<Proc>> {
        let (procs, mut new) = (segment.read_procs(slots)?, Vec::new());
        for &proc in &procs {
            match self.by_slot.get_mut(&proc.slot) {
                Some(member) if member.proc.pid == proc.pid => member.proc = proc,
                _ => {
                    self.remove(proc.slot);
                    new.extend((proc.pid != 0).then_some(proc));
                }
            }
        }
        let (actors, found) =
            (family.identify(&Vec::from_iter(new.iter().map(|proc| proc.pid))), Instant::now());
        for (proc, actor) in new.into_iter().zip(actors) {
            let Some(actor @ Actor { pid: Some(pid), .. }) = actor else { continue };
            self.slots.insert(pid, proc.slot);
            let (activity, statement, unknown, session, secret_text) = <_>::default();
            let member = Member {
                pid,
                actor: actor.into(),
                proc,
                activity,
                statement,
                unknown,
                session,
                secret_text,
                found,
            };
            self.by_slot.insert(proc.slot, member);
        }
        Ok(procs)
    }

    /// Reads the activity of the members in the slots.
    pub fn read_activities(
        &mut self,
        segment: &Segment<ProcessMemory>,
        slots: &[u32],
    ) -> Result<()> {
        let members = slots.iter().filter_map(|&slot| self.get(slot));
        let procs: Vec<_> = members.map(|member| (member.proc, member.activity.as_ref())).collect();
        let slots: Vec<_> = procs.iter().map(|(proc, _)| proc.slot).collect();
        for (slot, result) in slots.into_iter().zip(segment.read_activities(&procs)?) {
            let Some(member) = self.by_slot.get_mut(&slot) else { continue };
            member.unknown = result.as_ref().err().copied();
            let Ok(activity) = result else { continue };
            let start = |activity: &Option<Activity>| activity.as_ref()?.entry.start_unix_ns;
            match (start(&member.activity), start(&activity)) {
                // A new process has both the slot and the inner PID of an earlier one, and must be identified anew.
                (Some(old), Some(new)) if old != new => self.remove(slot),
                _ => member.set_activity(activity, &mut self.statements),
            }
        }
        Ok(())
    }
}
