//! The graph of who waits behind whom in one pass, with a node for each thread that has holders or is one.

use std::{mem, sync::Arc};

use foldhash::{HashMap, HashMapExt};

use crate::{
    capture::look::{Holder, Look},
    model::samples::{Actor, ActorKind, ObjectKind, State, Status},
};

/// How many holders deep, and how many holders in all, one pass looks beyond the waiters that it starts from.
const MAX_DEPTH: usize = 16;
const MAX_HOLDERS: usize = 4096;

/// The threads of the machine, targets or not. No method may block.
pub trait Threads {
    /// Describes the given threads, and the threads of the given processes, leaving out any that have exited.
    fn look_at(&mut self, holders: &[Holder]) -> Vec<Look>;

    /// Whether [`Self::look_at`] has left out threads of a process that may not be idle.
    fn has_unseen_threads(&self, pid: u32) -> bool;

    /// The local process that a session waits for, if it is known.
    fn client_of(&mut self, session: &Look) -> Option<Arc<Actor>>;

    /// Returns the allocation that all equal statuses share.
    fn share(&mut self, status: Status) -> Arc<Status>;
}

/// A wait of one node behind another.
#[derive(Clone, Copy)]
pub struct Edge {
    /// The node at the edge's other end.
    pub node: usize,
    /// Whether this very thread is the holder. If not, it is only the one busy thread of a process that is.
    pub is_exact: bool,
}

#[derive(Default)]
struct Node {
    look: usize,
    holders: Vec<Edge>,
    waiters: Vec<Edge>,
    has_unseen_holder: bool,
}

/// The looks that a holder's id leads to.
#[derive(Clone, Copy)]
struct Found {
    /// The holder itself, which is a whole process if its thread is unknown.
    look: usize,
    /// The only busy thread of such a process, if that thread has holders of its own.
    blocked_thread: Option<usize>,
}

#[derive(Default)]
pub struct Network {
    looks: Vec<Look>,
    look_by_tid: HashMap<u32, usize>,
    looks_by_pid: HashMap<u32, Vec<usize>>,
    nodes: Vec<Node>,
    node_by_look: HashMap<usize, usize>,
}

impl Network {
    pub fn new(waiters: Vec<Look>, threads: &mut impl Threads) -> Self {
        let mut this = Self::default();
        waiters.into_iter().for_each(|look| this.add_thread(look));
        (0..this.looks.len()).for_each(|look| _ = this.node(look));

        // Each round links the nodes that the round before it has added.
        let (mut found, mut linked) = (HashMap::new(), 0);
        for depth in 0.. {
            let nodes = mem::replace(&mut linked, this.len())..this.len();
            if nodes.is_empty() {
                break;
            }
            let mut new = Vec::new();
            for holder in nodes.clone().flat_map(|node| holders_of(this.look(node))) {
                if depth < MAX_DEPTH && found.len() < MAX_HOLDERS && !found.contains_key(holder) {
                    found.insert(holder.clone(), None);
                    new.push(holder.clone());
                }
            }
            threads.look_at(&new).into_iter().for_each(|look| this.add_thread(look));
            found.extend(
                new.into_iter().map(|holder| (holder.clone(), this.find(&holder, threads))),
            );
            nodes.for_each(|node| this.link(node, &found));
        }
        this.drop_idle_waits();
        this
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn look(&self, node: usize) -> &Look {
        &self.looks[self.nodes[node].look]
    }

    pub fn holders(&self, node: usize) -> &[Edge] {
        &self.nodes[node].holders
    }

    pub fn waiters(&self, node: usize) -> &[Edge] {
        &self.nodes[node].waiters
    }

    /// Whether the node waits behind someone who could not be looked at.
    pub fn has_unseen_holder(&self, node: usize) -> bool {
        self.nodes[node].has_unseen_holder
    }

    /// The node with the lowest PID, which is the same in every pass whatever the nodes' order.
    pub fn first_by_actor(&self, nodes: &[usize]) -> Option<usize> {
        nodes.iter().copied().min_by_key(|&node| &self.look(node).status.actor)
    }

    fn node(&mut self, look: usize) -> usize {
        *self.node_by_look.entry(look).or_insert_with(|| {
            self.nodes.push(Node { look, ..Node::default() });
            self.nodes.len() - 1
        })
    }

    fn add(&mut self, look: Look) -> usize {
        self.looks.push(look);
        self.looks.len() - 1
    }

    fn add_thread(&mut self, look: Look) {
        if let Actor { pid: Some(pid), tid: Some(tid), .. } = *look.status.actor
            && !self.look_by_tid.contains_key(&tid)
        {
            let look = self.add(look);
            self.look_by_tid.insert(tid, look);
            self.looks_by_pid.entry(pid).or_default().push(look);
        }
    }

    fn find(&mut self, holder: &Holder, threads: &impl Threads) -> Option<Found> {
        let look = match holder {
            Holder::Process(pid) => {
                return self.find_process(*pid, threads.has_unseen_threads(*pid));
            }
            Holder::Thread(tid) => *self.look_by_tid.get(tid)?,
            Holder::Other(status) => {
                self.add(Look { status: Status::clone(status), ..Look::default() })
            }
        };
        Some(Found { look, blocked_thread: None })
    }

    /// Finds the thread that stands for a process: its only one, or the one that serves its session. Otherwise
    /// the process as a whole is the holder, in the state of its most active thread.
    fn find_process(&mut self, pid: u32, has_unseen_threads: bool) -> Option<Found> {
        let threads = self.looks_by_pid.get(&pid)?;
        let status = |&look: &usize| &self.looks[look].status;
        let serves_session = |it: &&usize| status(it).session.is_some();
        let only = threads.first().filter(|_| threads.len() == 1);
        if let Some(&look) = only.or_else(|| threads.iter().find(serves_session)) {
            return Some(Found { look, blocked_thread: None });
        }
        let busy: Vec<_> = threads.iter().copied().filter(|it| !status(it).is_idle).collect();
        let has_holders = |&look: &usize| holders_of(&self.looks[look]).next().is_some();
        let is_alone = busy.len() == 1 && !has_unseen_threads;
        let blocked_thread = busy.first().copied().filter(|it| is_alone && has_holders(it));

        let active = threads.iter().map(status).min_by_key(|it| (it.is_idle, it.state))?;
        let actor = Arc::new(Actor { tid: None, thread_name: None, ..Actor::clone(&active.actor) });
        let look = self.add(Look { status: Status { actor, ..active.clone() }, ..Look::default() });
        Some(Found { look, blocked_thread })
    }

    fn link(&mut self, node: usize, found: &HashMap<Holder, Option<Found>>) {
        let (waiter, own_look) = (self.look(node), self.nodes[node].look);
        let is_reused = |found: &Found| {
            let started_ns = self.looks[found.look].status.actor.started_ns;
            waiter.holders_read_ns.is_some_and(|read_ns| started_ns > read_ns)
        };
        let holders = holders_of(waiter).map(|holder| found.get(holder).copied().flatten());
        let holders: Vec<_> = holders.map(|found| found.filter(|it| !is_reused(it))).collect();
        for found in holders {
            let Some(Found { look, blocked_thread }) = found else {
                self.nodes[node].has_unseen_holder = true;
                continue;
            };
            let thread = blocked_thread.filter(|&thread| thread != own_look);
            let edge = Edge { node: self.node(thread.unwrap_or(look)), is_exact: thread.is_none() };
            self.nodes[node].holders.push(edge);
            self.nodes[edge.node].waiters.push(Edge { node, ..edge });
        }
    }

    /// Removes the waits of idle threads, except those behind a holder that is not idle itself.
    fn drop_idle_waits(&mut self) {
        let mut is_busy: Vec<_> = (0..self.len()).map(|it| !self.look(it).status.is_idle).collect();
        let mut pending: Vec<_> = (0..self.len()).filter(|&node| is_busy[node]).collect();
        while let Some(holder) = pending.pop() {
            for waiter in self.waiters(holder).iter().map(|edge| edge.node) {
                if !is_busy[waiter] && holds_up_idle_waiter(self.look(holder), self.look(waiter)) {
                    is_busy[waiter] = true;
                    pending.push(waiter);
                }
            }
        }
        for (node, &is_waiting) in self.nodes.iter_mut().zip(&is_busy) {
            node.waiters.retain(|edge| is_busy[edge.node]);
            if !is_waiting {
                node.holders.clear();
                node.has_unseen_holder = false;
            }
        }
    }
}

/// The holders that a chain goes on to. A stopped thread is a root whatever it was waiting for, unless its
/// cgroup is what stops it.
fn holders_of(look: &Look) -> impl Iterator<Item = &Holder> {
    let is_stopped = matches!(look.status.state, State::Stopped | State::Frozen);
    let is_cgroup =
        |it: &Holder| matches!(it, Holder::Other(it) if it.actor.kind == ActorKind::Cgroup);
    look.holders.iter().filter(move |it| !look.awaits_client && (!is_stopped || is_cgroup(it)))
}

/// Whether a holder that is not idle holds up a waiter that seems to be. A parent waits for whatever its child
/// does. A peer that runs and leaves data unread may never mean to read it.
fn holds_up_idle_waiter(holder: &Look, waiter: &Look) -> bool {
    waiter.status.object.as_ref().is_some_and(|object| object.kind == ObjectKind::Child)
        || !matches!(holder.status.state, State::Running | State::Runnable)
}
