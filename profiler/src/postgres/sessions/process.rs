//! What the sampler's thread remembers of one process that has the name of a PostgreSQL server.

use std::sync::Arc;

use super::{description::Description, sleeps::Sleeps};
use crate::{capture::look::Look, model::samples::Actor};

#[derive(Default)]
pub struct Process {
    pub started_ns: u64,
    /// The PID of the process's postmaster, if its parent is one.
    pub postmaster: Option<u32>,
    pub description: Description,
    /// The number of the latest period in which the process was asked about.
    pub last_period: u64,
    /// The actor that the sampler gave for the process, and the same actor with its role.
    actors: Option<[Arc<Actor>; 2]>,
    sleeps: Sleeps,
}

impl Process {
    pub fn new(started_ns: u64, postmaster: Option<u32>) -> Self {
        Self { started_ns, postmaster, ..Self::default() }
    }

    /// Puts the latest description into the look of one of the process's threads.
    pub fn apply(&mut self, look: &mut Look, peers: &mut Sleeps) {
        self.add_role(look);
        // The server's wait event describes only its main thread, and not one that an extension has started.
        if look.status.actor.tid == look.status.actor.pid {
            if look.has_run {
                self.description.forget_outdated_wait();
            }
            self.sleeps.reconcile(&mut self.description, look, peers);
            self.description.apply(look);
        }
    }

    /// Gives a look's actor the process's role and cluster. Looks share the result, so that equal samples are
    /// cheap to sum.
    fn add_role(&mut self, look: &mut Look) {
        let (actor, description) = (&mut look.status.actor, &self.description);
        match &self.actors {
            _ if description.is_in(actor) => {}
            Some([given, named]) if given == actor && description.is_in(named) => {
                *actor = named.clone()
            }
            _ => {
                let named = description.added_to(actor);
                self.actors = Some([std::mem::replace(actor, named.clone()), named]);
            }
        }
    }
}
