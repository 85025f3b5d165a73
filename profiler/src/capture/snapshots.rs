//! Adds the results of a scan of all tasks to the profile of a reporting interval that has just ended.
//!
//! The probes' table holds only operations that have ended. A scan supplies the rest: each live
//! thread's time by category, and the operations of any kind that it is still in.

use profiler_common::scan::{OpenOperation, Snapshot};

use super::{
    enricher::{IntervalEnd, Progress},
    labeler::Labeler,
    stream::RowId,
};
use crate::model::Profile;

/// Adds what a scan of all tasks reported about one thread to a profile. With `is_enriched`, the
/// application's own operations in progress are added too.
pub fn add(
    mut snapshot: Snapshot,
    end: IntervalEnd,
    is_enriched: bool,
    labeler: &mut Labeler,
    profile: &mut Profile,
) {
    let (id, names) = labeler.group(&mut snapshot.identity);
    profile.groups.add_time(&id, &names, &snapshot.identity.time);
    profile.groups.rename(&id, &names);
    let enriched =
        if is_enriched { labeler.enricher.open_operations(&snapshot, end) } else { Vec::new() };
    let probed = snapshot.open.iter().filter_map(|open| {
        let progress = progress(open, end)?;
        Some((labeler.row(open.stream, open.subject, 0)?, progress))
    });
    for (RowId { key, part }, progress) in probed.chain(enriched) {
        match progress {
            Progress::Finished { elapsed_ns } => {
                profile.groups.update(&id, &names, key, |row| row.add_one(part, elapsed_ns));
            }
            Progress::Running { since_ns } if (1..=end.end_ns).contains(&since_ns) => {
                profile.groups.update(&id, &names, key, |row| {
                    let sum = if end.is_last { &mut row.unfinished } else { &mut row.in_progress };
                    sum.add(1, end.elapsed_ns(since_ns));
                });
            }
            Progress::Running { .. } => {}
        }
    }
}

/// How to count an operation that a scan of all tasks found in progress, or `None` if it is not to be
/// counted.
fn progress(open: &OpenOperation, end: IntervalEnd) -> Option<Progress> {
    let OpenOperation { since_ns, ended_ns, .. } = *open;
    match ended_ns {
        _ if !(1..=end.end_ns).contains(&since_ns) => None,
        0 => Some(Progress::Running { since_ns }),
        // An operation whose end was presumed rather than seen, and which began before the capture, is
        // left out.
        _ if since_ns < end.capture_start_ns => None,
        _ => Some(Progress::Finished {
            elapsed_ns: ended_ns.min(end.end_ns).saturating_sub(since_ns),
        }),
    }
}
