//! Threads sleep while others hold locks.

use super::{Found, Rule, facts::*};
use crate::{
    model::collector,
    report::{postgres, words::*},
};

pub const RULE: Rule = Rule {
    id: "lock-contention",
    title: "Threads wait for each other's locks",
    needs: &[collector::FUTEX],
    settings: &[],
    check,
};

/// Its holder is flushing WAL, so waiting for it is a part of committing.
pub fn is_wal_flush(lock: &str) -> bool {
    postgres::starts_with(lock, "LWLock:WALWrite")
}

fn check(facts: &Facts) -> Option<Found> {
    let locks: Vec<_> = facts.locks.iter().filter(|lock| !is_wal_flush(&lock.0)).collect();
    let (cost_ns, top) = (locks.iter().map(|lock| lock.1).sum(), &locks.first()?.0);
    let is_replay =
        reaches(own_ns(&waits(&facts.roles(&["startup"]), &["Lock:", "BufferPin:"])), 50, cost_ns);
    let advice = match top.split_once(':') {
        _ if is_replay => {
            "Replay on this standby is stalled behind a reader. End that query, or lower max_standby_streaming_delay."
        }
        Some(("Lock", _)) => {
            "Transactions want the same rows or tables. pg_blocking_pids() names the holders: keep them short, and spread hot rows."
        }
        Some(("LWLock" | "BufferPin", _)) => {
            "Look the event up under \"Wait Events\" in PostgreSQL's manual. Fewer active connections usually help."
        }
        _ => {
            "`profiler futex` names the thread that wakes them, and `profiler flame --mode offcpu` where they wait. A pool that is waiting for work looks the same."
        }
    };
    let longest: Vec<_> =
        locks.iter().take(3).map(|(name, ns)| format!("{name} for {}", duration(*ns))).collect();
    reaches(cost_ns, 20, facts.busy_ns).then(|| Found {
        cost_ns,
        evidence: format!(
            "Asleep until woken, not counting the wait for a CPU: {}.",
            longest.join(", ")
        ),
        advice: advice.to_owned(),
    })
}
