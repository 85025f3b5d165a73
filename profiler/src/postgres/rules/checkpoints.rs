//! Finds PostgreSQL checkpoints that write at full speed instead of spreading their writes over time.

use super::shared::{SERVER, has_role, is_under, roles};
use crate::{
    explain::{
        Facts, Found, Level, Rule,
        facts::{active_ns, reaches, syscalls},
    },
    postgres::waits::waits,
    words::{counted, percent},
};

pub const RULE: Rule = Rule {
    id: "pg-checkpoints",
    title: "Checkpoints run flat out",
    level: Level::Work,
    is_fault: false,
    needs: &[SERVER],
    settings: &["postgres.max_wal_size", "postgres.checkpoint_"],
    explained_by: &[],
    check,
};

fn check(facts: &Facts) -> Option<Found> {
    let (checkpointer, span_ns) = (roles(facts, &["checkpointer"]), facts.profile.duration_ns);
    let (cost_ns, paced_ns) = (
        active_ns(&checkpointer),
        waits(&checkpointer, &["Timeout:CheckpointWriteDelay"]).time_ns(),
    );
    // A checkpoint that keeps to its schedule sleeps between its writes. It never sleeps between the syncs
    // at its end, so a capture that saw no writes proves nothing.
    let writes = waits(&checkpointer, &["IO:DataFileWrite"]).latency.count();
    (reaches(cost_ns, 5, span_ns) && writes != 0 && paced_ns < cost_ns).then(|| Found {
        cost_ns,
        evidence: format!(
            "The checkpointer worked for {} of the time, and paused between writes for {}. It wrote {} pages a second, and made {}.",
            percent(cost_ns, span_ns),
            percent(paced_ns, span_ns),
            facts.rate(writes),
            counted(
                syscalls(&checkpointer, &["fsync", "fdatasync", "sync_file_range"]).latency.count(),
                "flush",
                "flushes"
            )
        ),
        advice: match waits(&facts.threads, &["IPC:CheckpointStart", "IPC:CheckpointDone"])
            .time_ns()
        {
            1.. => "A session asked for it, with CHECKPOINT, a fast base backup, or DROP or CREATE DATABASE. Move that to a quiet time.",
            0 => "Raise max_wal_size until checkpoints come by time (see log_checkpoints), and keep checkpoint_completion_target near 0.9. That takes more disk, and lengthens recovery after a crash.",
        }
        .to_owned(),
        ..Found::claiming(
            facts,
            &facts.time().only(|piece| {
                has_role(piece, &["checkpointer"]) || is_under(piece, &["IPC:Checkpoint"])
            }),
        )
    })
}
