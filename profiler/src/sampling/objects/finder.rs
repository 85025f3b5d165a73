//! Decides which lookups each kind of wait needs, and puts their answers together.
//!
//! The other end of a pipe or a socket outlasts any one wait, so an earlier answer about the same inode will do.
//! A lock's owner and a child count only if they were read while the thread was in the wait that it is still in.

use super::{
    budget::SECOND_NS,
    children::{AwaitedChild, Which},
    file_locks::{LockKind, LockedFile},
    files::Files,
    finding::{Direction, Finding, Reason},
    futexes::{Futex, FutexOwner, Lock, NO_OWNER, OWNER_GONE, Variable},
    lookups::{Lookups, Reading, TOO_SLOW},
    pipes::PipeEnd,
    polled::{Endpoint, Polled, Set},
    sockets::{Purpose, SocketEnd},
    wait::Wait,
    waiter::Waiter,
    workers::Priority,
};
use crate::{
    capture::look::{Holder, OpenFile},
    model::samples::{Object, ObjectKind},
};

/// For how long a futex that seems idle is read again, in case that it was caught between two owners.
const RECHECK_FUTEX_NS: u64 = 2 * SECOND_NS;

#[derive(Default)]
pub struct Finder {
    files: Files,
    file_locks: Lookups<LockedFile>,
    pipes: Lookups<PipeEnd>,
    sockets: Lookups<SocketEnd>,
    polled: Lookups<Polled>,
    owners: Lookups<FutexOwner>,
    variables: Lookups<Variable>,
    children: Lookups<AwaitedChild>,
}

impl Finder {
    pub fn start_pass(&mut self) {
        self.files.start_pass();
    }

    pub fn forget_before(&mut self, moment_ns: u64) {
        self.file_locks.forget_before(moment_ns);
        self.pipes.forget_before(moment_ns);
        self.sockets.forget_before(moment_ns);
        self.polled.forget_before(moment_ns);
        self.owners.forget_before(moment_ns);
        self.variables.forget_before(moment_ns);
        self.children.forget_before(moment_ns);
    }

    pub fn find(&mut self, wait: Wait, mut waiter: Waiter) -> Finding {
        let (now_ns, who) = (waiter.workers.now_ns, &mut waiter);
        let found = match wait {
            Wait::File(..) | Wait::Pipe(..) if who.is_idle() => Ok(who.settle(Finding::default())),
            Wait::File(file, mode) => (self.files.object(ObjectKind::File, who.tid, file, now_ns))
                .map(|object| who.settle(Finding::of(object, mode))),
            Wait::Fault(name) => {
                Ok(who.settle(Finding::of(Object::new(ObjectKind::File, name), "fault")))
            }
            Wait::KernelLock(kind) => {
                Ok(who.settle(Finding::of(Object::new(ObjectKind::KernelLock, kind), "lock")))
            }
            Wait::FileLock(file, kind) => self.file_lock(file, kind, who),
            Wait::Pipe(file, direction) => {
                let named = self.files.object(ObjectKind::Pipe, who.tid, file, now_ns);
                let path = named.ok().filter(|object| object.name.starts_with('/'));
                Ok(self.pipe(who.endpoint(file, false, direction), path, who))
            }
            Wait::Socket(_, _) if who.is_idle() && who.is_too_early() => Ok(Finding::default()),
            Wait::Socket(file, direction) => {
                self.endpoints(&[who.endpoint(file, true, direction)], who)
            }
            Wait::Polled(_) if who.is_idle() && who.is_too_early() => Ok(Finding::default()),
            // An application's state is not read at the very same moment as the kernel's, so a single look at a
            // busy thread can pair the name of one wait with the call of the next.
            Wait::Polled(_) if who.watch.lasted_ns() == 0 && !who.watch.repeats_event => {
                Ok(Finding::default())
            }
            Wait::Polled(set) => self.poll(set, who),
            Wait::Futex(futex) => Ok(self.futex(futex, who)),
            Wait::Child(which) => self.child(which, who),
        };
        found.unwrap_or_else(Finding::unknown)
    }

    /// The client's PID at the other end of the only socket that a session polls, and when it was read.
    pub fn client(&mut self, set: Set, who: Waiter) -> Option<(u32, u64)> {
        let need = who.need(Priority::Needed);
        let [endpoint] = self.polled.get(&who.polled(set), need).ok()?.answer.as_ref().ok()?[..]
        else {
            return None;
        };
        let reading = self.sockets.get(&who.socket(endpoint, Purpose::Client), need).ok()?;
        match reading.answer.as_ref().ok()?.holders.as_deref() {
            Ok(&[Holder::Process(pid)]) => Some((pid, reading.read_ns)),
            _ => None,
        }
    }

    fn file_lock(
        &mut self,
        file: OpenFile,
        kind: LockKind,
        who: &mut Waiter,
    ) -> Result<Finding, Reason> {
        let object = self.files.object(ObjectKind::FileLock, who.tid, file, who.workers.now_ns)?;
        let question = LockedFile { file: (file.device, file.inode), path: object.name.clone() };
        let locks = who.in_this_wait(&mut self.file_locks, &question, Priority::Needed);
        let mode = match locks.ok().and_then(|locks| locks.answer.wants_exclusive(who.pid, kind)) {
            Some(true) => "exclusive",
            Some(false) => "shared",
            None => "lock",
        };
        let holders =
            locks.and_then(|it| Ok((it.answer.holders(who.pid, kind, file)?, it.read_ns)));
        Ok(Finding::of(object, mode).behind(holders))
    }

    fn pipe(&mut self, end: Endpoint, path: Option<Object>, who: &Waiter) -> Finding {
        let Endpoint { descriptor, inode, direction, .. } = end;
        let object = path.unwrap_or_else(|| Object::new(ObjectKind::Pipe, inode.to_string()));
        let question = PipeEnd { pid: who.pid, descriptor, inode, direction };
        let reading = self.pipes.get(&question, who.need(Priority::Needed));
        let holders = reading.and_then(|it| Ok((it.answer.clone()?, it.read_ns)));
        Finding::of(object, direction.name()).behind(holders)
    }

    fn poll(&mut self, set: Set, who: &mut Waiter) -> Result<Finding, Reason> {
        let is_optional = who.is_idle() && !who.watch.is_suspect;
        let priority = if is_optional { Priority::Optional } else { Priority::Needed };
        let question = who.polled(set);
        let reading = match (set, &question.event) {
            (Set::Epoll { .. }, Some(_)) => self.polled.get(&question, who.need(priority)),
            _ => who.in_this_wait(&mut self.polled, &question, priority),
        };
        match reading {
            Ok(Reading { answer: Ok(endpoints), .. }) => {
                let endpoints = endpoints.clone();
                self.endpoints(&endpoints, who)
            }
            Ok(Reading { answer: Err(reason), .. }) => Ok(who.settle(Finding::unknown(reason))),
            // The application has said what the thread waits for, and that seldom is a socket.
            Err(_) if question.event.is_some() => Ok(Finding::default()),
            Err(reason) => Err(reason),
        }
    }

    /// Describes a wait for any of some sockets, or for one pipe.
    fn endpoints(&mut self, endpoints: &[Endpoint], who: &mut Waiter) -> Result<Finding, Reason> {
        match *endpoints {
            [Endpoint { direction: Direction::Read, .. }] if who.is_between_waits() => {
                Ok(Finding::default())
            }
            [only] if only.direction == Direction::Write || !who.is_idle() => {
                who.watch.is_suspect = true;
                let found = if only.is_socket {
                    self.socket(only, who)
                } else {
                    Ok(self.pipe(only, None, who))
                };
                Ok(found.unwrap_or_else(Finding::unknown).held_up())
            }
            _ => self.unread(endpoints, who),
        }
    }

    fn socket(&mut self, end: Endpoint, who: &Waiter) -> Result<Finding, Reason> {
        let reading =
            self.sockets.get(&who.socket(end, Purpose::Holder), who.need(Priority::Needed))?;
        let peer = reading.answer.as_ref().map_err(|&reason| reason)?;
        let holders = peer.holders.clone().map(|holders| (holders, reading.read_ns));
        Ok(Finding::of(peer.object.clone(), end.direction.name()).behind(holders))
    }

    /// Describes a reader whose request lies unread at a local peer. A thread sends its request before it waits
    /// for the reply, so a wait in which nothing is unread needs no second check.
    fn unread(&mut self, endpoints: &[Endpoint], who: &mut Waiter) -> Result<Finding, Reason> {
        let priority = if who.watch.is_suspect { Priority::Needed } else { Priority::Optional };
        let mut pending = None;
        for &endpoint in endpoints {
            match who.in_this_wait(
                &mut self.sockets,
                &who.socket(endpoint, Purpose::Unread),
                priority,
            ) {
                Ok(reading) if reading.answer.as_ref().is_ok_and(|peer| peer.has_unread) => {
                    who.watch.is_suspect = true;
                    return self.socket(endpoint, who);
                }
                Ok(_) => {}
                Err(reason) => pending = Some(reason),
            }
        }
        pending.map_or_else(|| Ok(who.settle(Finding::default())), Err)
    }

    fn futex(&mut self, futex: Futex, who: &mut Waiter) -> Finding {
        let owner = match futex.lock {
            // A futex that a thread waits for work on, or that an application has its own name for, says nothing.
            None if who.is_idle() || who.look.status.actor.role.is_some() => {
                return who.settle(Finding::default());
            }
            None => Err(NO_OWNER),
            Some(_) => (who.in_this_wait(
                &mut self.owners,
                &FutexOwner { pid: who.pid, futex },
                Priority::Needed,
            ))
            .and_then(|reading| Ok((vec![Holder::Thread(reading.answer?)], reading.read_ns))),
        };
        if who.is_idle() && owner == Err(NO_OWNER) && who.watch.lasted_ns() > RECHECK_FUTEX_NS {
            return who.settle(Finding::default());
        }
        let Futex { address, .. } = futex;
        let variable =
            Variable { pid: who.pid, started_ns: who.look.status.actor.started_ns, address };
        let need = who.need(if owner.is_ok() { Priority::Needed } else { Priority::Optional });
        // The name is asked for together with the first owner, so that it is there when the owner is.
        let name = self.variables.get(&variable, need).ok().and_then(|it| it.answer.clone());
        let name = name.unwrap_or_else(|| format!("{address:#x}").into());
        // Many a condition variable is waited for as a read-write lock is, but hardly any as a mutex is.
        let is_lock = owner == Err(OWNER_GONE)
            || futex.lock == Some(Lock::Inheriting)
            || (owner == Err(TOO_SLOW) && futex.lock != Some(Lock::ReadWrite));
        let finding = Finding::of(Object::new(ObjectKind::Futex, name), "lock").behind(owner);
        if is_lock { finding.held_up() } else { finding }
    }

    fn child(&mut self, which: Which, who: &mut Waiter) -> Result<Finding, Reason> {
        let question = AwaitedChild { pid: who.pid, tid: who.tid, which };
        let reading = who.in_this_wait(&mut self.children, &question, Priority::Needed)?;
        let object = |name: String| Finding::of(Object::new(ObjectKind::Child, name), "wait");
        Ok(match reading.answer {
            Ok(Some(pid)) => {
                object(pid.to_string()).behind(Ok((vec![Holder::Process(pid)], reading.read_ns)))
            }
            Ok(None) => who.settle(object("any".to_owned())),
            Err(reason) => who.settle(Finding::unknown(reason)),
        })
    }
}
