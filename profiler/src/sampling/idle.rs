//! Decides whether a sampled thread is waiting for work.
//!
//! The table of syscalls that the ledger uses gives the first answer, and a traced application can replace
//! that with its own. What only a sample knows, such as a lock's holder, has the last word.

use profiler_common::sampler::{Details, flag};

use super::decode::Syscall;
use crate::{
    capture::look::Look,
    model::{family::Idleness, samples::State},
};

/// A thread that sleeps in a syscall whose name starts with one of these is stuck with something to deliver.
const DELIVERIES: [&str; 4] = ["write", "send", "connect", "mq_timedsend"];

/// Judges a thread by the kernel's state alone. `sleeps_often` says whether its recent sleeps were as brief
/// as waits for a lock are.
pub fn by_syscall(details: &Details, syscall: Option<&Syscall>, sleeps_often: bool) -> bool {
    let Some(Syscall { name, idleness, .. }) = syscall else {
        // A kernel worker sleeps between its jobs. Any other thread is held up in a page fault.
        return details.flags & flag::STAYS_IN_KERNEL != 0;
    };
    match idleness {
        Idleness::Never | Idleness::LikeItsSyscall => false,
        Idleness::Usually => true,
        Idleness::Sometimes => !DELIVERIES.iter().any(|start| name.starts_with(start)),
        Idleness::UnlessBrief => !sleeps_often || has_timeout(name, &details.arguments),
    }
}

/// Whether a wait on a futex or a semaphore has a timeout, as that of a thread which looks for work
/// periodically does.
fn has_timeout(syscall: &str, arguments: &[u64; 6]) -> bool {
    match syscall {
        "semop" => false,
        "futex_wait" => arguments[4] != 0,
        _ => arguments[3] != 0,
    }
}

/// Corrects the verdict on a thread that cannot be idle, whatever its syscall or its application says.
pub fn overrule(look: &mut Look) {
    let status = &mut look.status;
    let is_behind_lock = !look.holders.is_empty()
        && status.object.as_ref().is_some_and(|object| object.kind.is_lock());
    status.is_idle &= status.state == State::Asleep && !is_behind_lock;
}
