//! The sentences on what a profile leaves out, which the tables and JSON share.

use super::Query;
use crate::{
    model::{Profile, counter::UNTIMED_INTERRUPTS, families::HARDIRQS},
    words,
};

/// Interrupts that could not be timed are mentioned only if they are at least one in this many hardirqs.
const UNTIMED_DIVISOR: u64 = 100;

/// The notes that were made at capture time, followed by those that depend on the measurements.
pub fn notes(profile: &Profile) -> Vec<String> {
    profile.context.notes.iter().cloned().chain(untimed_interrupts(profile)).collect()
}

fn untimed_interrupts(profile: &Profile) -> Option<String> {
    let counters = profile.counters.iter();
    let kinds: Vec<_> = counters
        .filter_map(|(name, &count)| Some((name.strip_prefix(UNTIMED_INTERRUPTS)?, count)))
        .collect();
    let untimed = kinds.iter().fold(0, |sum, (_, count)| count.saturating_add(sum));
    let all = untimed.saturating_add(Query::cpus(profile).list(&HARDIRQS).count());
    let list = kinds.iter().map(|(name, count)| format!("{name}: {}", words::count(*count)));
    (untimed != 0 && untimed.saturating_mul(UNTIMED_DIVISOR) >= all).then(|| {
        format!(
            "{} of hardirqs cannot be timed ({}); their time counts as that of whatever they interrupted",
            words::percent(untimed, all),
            list.collect::<Vec<_>>().join(", ")
        )
    })
}
