//! Keeps a process's wait event in step with the sleep that the kernel found it in.
//!
//! The event is read a fraction of a millisecond after the kernel's state, and a busy backend can wake up in
//! between. Taken at face value, its wait for its client would then count as a stall without an event. The syscall
//! gives such a reading away, because PostgreSQL sleeps in a different one for each kind of event. The
//! previous event of the right kind then stands in, and the next pass reads the process again.

use super::{
    description::{Description, Event},
    unknown::Unknown,
};
use crate::{
    capture::look::Look,
    model::samples::State,
    postgres::{
        events::{Access, Meaning},
        families::BACKENDS,
    },
};

/// The ways in which a PostgreSQL process sleeps under a wait event.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Latch,
    Semaphore,
    Read,
    Write,
    Sync,
}

impl Kind {
    fn of_syscall(name: &str) -> Option<Self> {
        Some(match name {
            "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => Self::Latch,
            "futex" | "semop" | "semtimedop" => Self::Semaphore,
            "pread64" | "preadv" => Self::Read,
            "pwrite64" | "pwritev" => Self::Write,
            "fsync" | "fdatasync" => Self::Sync,
            _ => return None,
        })
    }

    fn of_event(Event { name, meaning }: &Event) -> Self {
        match meaning {
            _ if name.starts_with("LWLock:") || name.ends_with("GroupUpdate") => Self::Semaphore,
            Meaning::Io(_, Access::Read) => Self::Read,
            Meaning::Io(_, Access::Write) if name.contains("Sync") => Self::Sync,
            Meaning::Io(_, Access::Write) => Self::Write,
            _ => Self::Latch,
        }
    }
}

/// The latest event of each [`Kind`] that one process or several were seen to sleep under.
#[derive(Default)]
pub struct Sleeps([Option<Event>; 5]);

impl Sleeps {
    /// Corrects a description whose wait event cannot be that of the look's sleep. `peers` has the latest events
    /// of all of the cluster's backends, which stand in for the brief sleeps of I/O and lightweight locks.
    pub fn reconcile(&mut self, description: &mut Description, look: &Look, peers: &mut Self) {
        // A process that has not run for a whole pass is believed, so an unusual sleep is mistaken only once.
        let is_fresh_sleep =
            look.has_run && matches!(look.status.state, State::Asleep | State::Uninterruptible);
        if !is_fresh_sleep || !description.reports_events {
            return;
        }
        let event = description.event.as_ref();
        let expected = look.status.syscall.as_deref().and_then(Kind::of_syscall);
        let is_backend = description.role.as_deref().is_some_and(|role| BACKENDS.contains(&role));
        let latest = if is_backend && expected != Some(Kind::Latch) { peers } else { self };
        let replacement = match (expected, event.map(Kind::of_event)) {
            (Some(kind), found) if found == Some(kind) => {
                latest.0[kind as usize] = event.cloned();
                return;
            }
            (Some(kind), _) => latest.0[kind as usize].clone(),
            // I/O and pauses use many other syscalls, and a backend can be stuck in any of them without an event.
            (None, Some(Kind::Latch | Kind::Semaphore))
                if event.is_some_and(|it| !it.name.starts_with("Timeout:")) =>
            {
                None
            }
            (None, _) => return,
        };
        let is_lock = replacement.as_ref().is_some_and(|event| event.name.starts_with("Lock:"));
        *description = Description {
            reports_events: replacement.is_some(),
            event: replacement,
            object: None,
            holders: Vec::new(),
            unknown: is_lock.then_some(Unknown::Changing),
            may_change: true,
            ..std::mem::take(description)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::samples::Status;

    #[test]
    fn an_event_that_cannot_be_that_of_the_sleep_gives_way_to_the_previous_one_that_can() {
        let mut sleeps = Sleeps::default();
        for (syscall, has_run, read, expected) in [
            ("epoll_wait", true, Some("IO:WalSync"), None),
            ("epoll_wait", true, Some("Client:ClientRead"), Some("Client:ClientRead")),
            ("fdatasync", true, Some("IO:WalSync"), Some("IO:WalSync")),
            ("epoll_wait", true, None, Some("Client:ClientRead")),
            ("fdatasync", true, Some("IO:DataFileRead"), Some("IO:WalSync")),
            ("write", true, Some("Client:ClientRead"), None),
            ("clock_nanosleep", true, Some("Timeout:SpinDelay"), Some("Timeout:SpinDelay")),
            ("epoll_wait", false, None, None),
        ] {
            let status =
                Status { state: State::Asleep, syscall: Some(syscall.into()), ..Status::default() };
            let event = read.map(|name| Event { name: name.into(), meaning: Meaning::of(name) });
            let mut description =
                Description { event, reports_events: true, ..Description::default() };
            sleeps.reconcile(
                &mut description,
                &Look { status, has_run, ..Look::default() },
                &mut Sleeps::default(),
            );
            assert_eq!(
                description.event.as_ref().map(|event| &*event.name),
                expected,
                "{read:?} in {syscall}"
            );
            assert_eq!(description.may_change, read != expected);
        }
    }
}
