//! Turns the waits for locks that shared memory shows into the sampler's objects and holders.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::{Shared, Tracker};
use crate::{
    capture::look::Holder,
    model::samples::{Actor, ActorKind, Object, ObjectKind, Session, Status},
    postgres::sessions::{
        description::Description,
        shared::{Blocker, LockWait, Proc},
        unknown::{Result, Unknown},
    },
};

/// One process's wait for a lock.
#[derive(Default)]
pub struct Wait {
    pub pid: u32,
    /// The slot of the leader of the process's parallel query, or else its own.
    pub group: u32,
    pub object: Option<Arc<Object>>,
    pub blockers: Vec<(Holder, Arc<Actor>)>,
    pub unknown: Option<Unknown>,
}

/// The waits for locks, by the slots of the waiters.
pub type Waits = IndexMap<u32, Wait, foldhash::fast::RandomState>;

impl Tracker {
    /// Reads the locks that the members in the given slots wait for.
    pub(super) fn read_waits(&mut self, segment: &Shared, slots: &[u32]) -> Result<Waits> {
        let waiters: Vec<_> =
            slots.iter().filter_map(|&slot| self.proc(slot)).filter(Proc::waits_for_lock).collect();
        let mut locks = self.locks.read(segment, &waiters);
        let blockers: foldhash::HashSet<_> =
            locks.values().flatten().flat_map(|it| &it.blockers).copied().collect();
        let is_new = |blocker: &&Blocker| {
            blocker.pid != 0 && self.proc(blocker.slot).is_none_or(|it| it.pid != blocker.pid)
        };
        let new: Vec<_> = blockers.iter().filter(is_new).map(|blocker| blocker.slot).collect();
        self.read_procs(segment, &new)?;
        let holders: HashMap<_, _> =
            blockers.into_iter().map(|it| (it, self.holder(segment, it))).collect();

        let wait = |proc: Proc| {
            let mut wait = Wait {
                pid: self.members.get(proc.slot)?.pid,
                group: proc.leader.unwrap_or(proc.slot),
                ..Wait::default()
            };
            match locks.remove(&proc.slot)? {
                Err(reason) => wait.unknown = Some(reason),
                Ok(LockWait { tag, mode, blockers, unknown }) => {
                    wait.object = Some(Arc::new(tag.object(mode, self.family.postmaster)));
                    let found = || blockers.iter().filter_map(|blocker| holders.get(blocker));
                    wait.blockers = found().flatten().cloned().collect();
                    wait.unknown = unknown
                        .or_else(|| found().find_map(|holder| holder.as_ref().err().copied()));
                }
            }
            Some((proc.slot, wait))
        };
        Ok(waiters.into_iter().filter_map(wait).collect())
    }

    fn holder(&self, segment: &Shared, blocker: Blocker) -> Result<(Holder, Arc<Actor>)> {
        if blocker.pid == 0 {
            let status = self.prepared(segment, blocker.slot, blocker.prepared_xid)?;
            let actor = status.actor.clone();
            return Ok((Holder::Other(status.into()), actor));
        }
        let member = self.members.get(blocker.slot).filter(|member| member.proc.pid == blocker.pid);
        member
            .map(|member| (Holder::Process(member.pid), member.actor.clone()))
            .ok_or(Unknown::Changing)
    }

    /// Describes a prepared transaction, with its database and its owner as its session.
    pub(super) fn prepared(&self, segment: &Shared, slot: u32, xid: u32) -> Result<Status> {
        let prepared = segment.read_prepared(slot, xid)?;
        let session = Session {
            server: self.family.postmaster,
            database: self.identities.databases.label(prepared.database),
            user: self.identities.users.label(prepared.owner),
            ..Session::default()
        };
        let actor = Actor {
            kind: ActorKind::PreparedTransaction,
            name: prepared.name.into(),
            started_ns: prepared.prepared_unix_ns.unwrap_or(0),
            ..Actor::default()
        };
        Ok(Status { actor: actor.into(), session: Some(session.into()), ..Status::default() })
    }

    /// Adds the object and the holders of a process's wait to its description, which has its wait event already.
    pub(super) fn add_wait(&self, description: &mut Description, proc: &Proc, waits: &Waits) {
        let class = description.event.as_ref().and_then(|event| event.name.split(':').next());
        match (class, waits.get(&proc.slot)) {
            // A process can be queued for a lock and yet be stuck elsewhere, as when it logs that it waits.
            (Some("Lock"), Some(wait)) => {
                description.object.clone_from(&wait.object);
                description.holders =
                    wait.blockers.iter().map(|(holder, _)| holder.clone()).collect();
                description.unknown = wait.unknown.or(description.unknown);
                description.may_change = true;
            }
            // A process in a parallel query waits for the others, and so is held up by those that wait for a lock.
            (Some("IPC"), None) if proc.leader.is_some() => {
                let blocked = waits.values().filter(|wait| Some(wait.group) == proc.leader);
                description.holders = blocked.map(|wait| Holder::Process(wait.pid)).collect();
                let object = || Arc::new(Object::new(ObjectKind::Child, "in a parallel query"));
                description.object = (!description.holders.is_empty()).then(object);
                description.may_change = true;
            }
            _ => {}
        }
    }
}
