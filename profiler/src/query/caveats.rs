//! The sentences on what a profile leaves out, which the tables and JSON share.

use super::Query;
use crate::{
    model::{
        Profile,
        counter::{SUMMARISED, THINNED, UNTIMED_INTERRUPTS},
        families::HARDIRQS,
    },
    words,
};

/// Interrupts that could not be timed are mentioned only if they are at least one in this many hardirqs.
const UNTIMED_DIVISOR: u64 = 100;

/// The notes that were made at capture time, followed by those that depend on the measurements.
pub fn notes(profile: &Profile) -> Vec<String> {
    let added = thinned(profile).into_iter().chain(untimed_interrupts(profile));
    profile.context.notes.iter().cloned().chain(added).collect()
}

fn thinned(profile: &Profile) -> Option<String> {
    let text = match [SUMMARISED, THINNED].map(|name| profile.counter(name)) {
        [0, 0] => return None,
        [0, _] => {
            "recordings over 48 hours old keep their totals, but only a sample of their stacks and no separate processes"
        }
        _ => {
            "this span is read from summaries, which keep the totals but only a sample of the stacks and processes; a span under two hours has more"
        }
    };
    Some(text.to_owned())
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
