//! The thread whose wait is being described, and the questions that are asked about it.

use super::{
    budget::SECOND_NS,
    descriptor::Descriptor,
    finding::{Direction, Finding, Reason},
    lookups::{Lookups, Need, OVER_BUDGET, Question, Reading, TOO_BRIEF, Workers},
    polled::{Endpoint, Polled, Set},
    sockets::{Purpose, SocketEnd},
    watch::Watch,
    workers::Priority,
};
use crate::capture::look::{Look, OpenFile};

/// For how long a reader or a poller must have seemed idle before it is checked, once, that it is.
const CHECK_AFTER_NS: u64 = SECOND_NS / 4;

pub struct Waiter<'a> {
    pub pid: u32,
    pub tid: u32,
    pub look: &'a Look,
    pub watch: &'a mut Watch,
    pub workers: &'a Workers,
}

impl<'a> Waiter<'a> {
    pub fn is_idle(&self) -> bool {
        self.look.status.is_idle
    }

    /// Whether the application may have named an earlier wait than the one that the thread is in.
    pub fn is_between_waits(&self) -> bool {
        self.look.status.event.is_some() && self.watch.lasted_ns() == 0
    }

    pub fn need(&self, priority: Priority) -> Need<'a> {
        Need { workers: self.workers, priority, since_ns: 0 }
    }

    /// Looks up something that holds only for this very wait.
    pub fn in_this_wait<'b, Q: Question>(
        &mut self,
        lookups: &'b mut Lookups<Q>,
        question: &Q,
        priority: Priority,
    ) -> Result<&'b Reading<Q::Answer>, Reason> {
        if self.watch.is_brief {
            return Err(TOO_BRIEF);
        }
        let reading =
            lookups.get(question, Need { since_ns: self.watch.since_ns, ..self.need(priority) });
        if self.is_idle() && reading.as_ref().is_err_and(|&reason| reason == OVER_BUDGET) {
            self.watch.postpone(SECOND_NS);
        }
        reading
    }

    /// Whether it is too early to check a thread that seems idle. If so, its next description is postponed.
    pub fn is_too_early(&mut self) -> bool {
        let left_ns = CHECK_AFTER_NS.saturating_sub(self.watch.lasted_ns());
        self.watch.postpone(left_ns);
        left_ns != 0
    }

    /// Makes a finding final.
    pub fn settle(&mut self, finding: Finding) -> Finding {
        self.watch.settle();
        finding
    }

    pub fn endpoint(&self, file: OpenFile, is_socket: bool, direction: Direction) -> Endpoint {
        let descriptor = Descriptor { task: self.tid, number: file.descriptor };
        Endpoint { descriptor, inode: file.inode, is_socket, direction }
    }

    pub fn socket(
        &self,
        Endpoint { descriptor, inode, .. }: Endpoint,
        purpose: Purpose,
    ) -> SocketEnd {
        SocketEnd { pid: self.pid, descriptor, inode, purpose }
    }

    pub fn polled(&self, set: Set) -> Polled {
        Polled { pid: self.pid, tid: self.tid, set, event: self.look.status.event.clone() }
    }
}
