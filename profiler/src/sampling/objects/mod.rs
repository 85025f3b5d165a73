//! Finds what a thread waits on and who holds it, from what the kernel knows.
//!
//! [`Objects::describe`] never waits. It asks worker threads, and uses their answers in later passes.
//!
//! - One look: `wait` tells which kind of wait it is, `watch` remembers it between passes, and `finder` turns it
//!   into a `finding` by asking about its `waiter`.
//! - The kinds: `files`, `file_locks`, `pipes`, `sockets`, `polled`, `futexes`, `kernel_locks` and `children`.
//! - The worker threads: `lookups`, `workers`, `budget` and `caches`.
//! - What they read: `descriptor`, `openers`, `diag`, `netlink`, `memory` and `namespaces`.

mod budget;
mod caches;
mod children;
mod descriptor;
mod diag;
mod file_locks;
mod files;
mod finder;
mod finding;
mod futexes;
mod kernel_locks;
mod lookups;
mod memory;
mod namespaces;
mod netlink;
mod openers;
mod pipes;
mod polled;
mod sockets;
mod wait;
mod waiter;
mod watch;
mod workers;

use foldhash::HashMap;

use self::{
    budget::SECOND_NS, finder::Finder, lookups::Workers, wait::Wait, waiter::Waiter, watch::Watch,
};
use super::tasks::Validity;
use crate::{capture::look::Look, model::samples::Actor};

/// How often the waits and answers that are not in use are forgotten, and for how long they have not been.
const FORGET_NS: u64 = 10 * SECOND_NS;
/// For how long a session must have waited for its client before that client's process is looked for.
const CLIENT_AFTER_NS: u64 = SECOND_NS / 5;

pub struct Objects {
    workers: Workers,
    finder: Finder,
    /// The waits that have been described lately, by thread id.
    watches: HashMap<u32, Watch>,
    forgot_ns: u64,
}

impl Objects {
    pub fn new() -> Self {
        let workers = Workers::new();
        Self { forgot_ns: workers.now_ns, workers, finder: <_>::default(), watches: <_>::default() }
    }

    pub fn start_pass(&mut self) {
        self.workers.start_pass();
        self.finder.start_pass();
        if self.workers.now_ns > self.forgot_ns + FORGET_NS {
            let moment_ns = std::mem::replace(&mut self.forgot_ns, self.workers.now_ns);
            self.watches.retain(|_, watch| watch.seen_ns >= moment_ns);
            self.finder.forget_before(moment_ns);
        }
    }

    /// Starts the lookups that this pass has asked for.
    pub fn end_pass(&self) {
        self.workers.wake();
    }

    /// Whether a thread that has not run needs to be described again, in this pass or in a later one.
    pub fn validity(&self, look: &Look) -> Validity {
        match look.status.actor.tid.and_then(|tid| self.watches.get(&tid)) {
            Some(watch) if watch.due_ns <= self.workers.now_ns => Validity::Stale,
            Some(watch) if !watch.is_settled() => Validity::Current,
            _ => Validity::Settled,
        }
    }

    /// Fills in the object and the holders of a thread's wait, unless it has an object already.
    pub fn describe(&mut self, look: &mut Look) {
        let Actor { pid: Some(pid), tid: Some(tid), .. } = *look.status.actor else { return };
        let earlier = self.watches.remove(&tid);
        let Some(wait) = Wait::of(look) else { return };
        let mut watch = Watch::new(earlier, look, self.workers.now_ns);
        if !watch.is_settled() {
            let waiter = Waiter { pid, tid, look, watch: &mut watch, workers: &self.workers };
            self.finder.find(wait, waiter).enter(look);
        }
        self.watches.insert(tid, watch);
    }

    /// The PID of the local process that a session waits for, and when it was read in nanoseconds since boot.
    pub fn client_of(&mut self, session: &Look) -> Option<(u32, u64)> {
        let Actor { pid: Some(pid), tid: Some(tid), .. } = *session.status.actor else {
            return None;
        };
        let set = wait::polled_set(session).filter(|_| session.still_ns >= CLIENT_AFTER_NS)?;
        let watch = &mut Watch::new(None, session, self.workers.now_ns);
        self.finder.client(set, Waiter { pid, tid, look: session, watch, workers: &self.workers })
    }
}
