//! What a profile lacks, in words.

use super::text;
use crate::profile::{Loss, MAX_ROWS, Profile};

pub fn sentences(profile: &Profile) -> impl Iterator<Item = String> {
    profile.losses().into_iter().map(|(loss, count)| {
        let count = text::count(count);
        match loss {
            Loss::MapFull => {
                format!("{count} calls are under [other]: the map was full; raise --map-entries")
            }
            Loss::RowLimit => format!(
                "{count} calls are under [other]: over {} rows; use --by name or -i",
                text::count(MAX_ROWS as u64)
            ),
            Loss::ThreadState => {
                format!("calls may be missing: a thread's state was out of reach {count} times")
            }
            Loss::Unpaired => {
                format!("{count} calls are missing: only their entry or their exit was seen")
            }
            Loss::SkippedProbes => {
                format!("calls may be missing: the kernel skipped a probe {count} times")
            }
        }
    })
}
