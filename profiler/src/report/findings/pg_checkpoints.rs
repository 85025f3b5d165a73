//! Checkpoints come in bursts, or without pause.

use super::{Found, Rule, facts::*};
use crate::{profile::collector, report::words::*};

pub const RULE: Rule = Rule {
    id: "pg-checkpoints",
    title: "Checkpoints run flat out",
    needs: &[collector::POSTGRES],
    settings: &["postgres.max_wal_size", "postgres.checkpoint_"],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let (checkpointer, span_ns) = (facts.roles(&["checkpointer"]), facts.profile.duration_ns);
    let (cost_ns, paced_ns) = (active_ns(&checkpointer), waits(&checkpointer, &["Timeout:CheckpointWriteDelay"]).time_ns());
    // One that keeps to its schedule sleeps between its writes.
    (reaches(cost_ns, 5, span_ns) && paced_ns < cost_ns).then(|| Found {
        cost_ns,
        evidence: format!(
            "The checkpointer worked for {} of the time, and paused between writes for {}. It wrote {} pages a second, and made {}.",
            percent(cost_ns, span_ns),
            percent(paced_ns, span_ns),
            facts.rate(waits(&checkpointer, &["IO:DataFileWrite"]).latency.count()),
            counted(syscalls(&checkpointer, &["fsync", "fdatasync", "sync_file_range"]).latency.count(), "flush", "flushes")
        ),
        advice: "Raise max_wal_size until checkpoints come by time (see log_checkpoints), and set \
                 checkpoint_completion_target to 0.9. That takes more disk, and lengthens recovery after a crash."
            .to_owned(),
    })
}
