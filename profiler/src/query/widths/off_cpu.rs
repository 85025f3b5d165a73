//! Divides some threads' time off a CPU.
//!
//! The windows see many more waits than the thread sampler does, but only for a moment, and can miss a long one. So
//! sleep is divided as in the windows, except for a kind of wait to which the sampler gives a clearly different share.

use std::collections::BTreeMap;

use super::{Frames, Share, Threads, Weights, total};
use crate::model::{Activity, Node, Origin};

/// By how many of its standard errors the sampler's share of a wait must differ from the windows' to replace it.
const CLEAR_DIFFERENCE: f64 = 2.5;

/// `look_ns` is the time between two of the sampler's looks at a thread.
pub(super) fn divide(threads: &mut Threads, frames: &Frames, look_ns: f64) -> Vec<Share> {
    let queued =
        Share::new(Activity::RunQueue, threads.queued_ns, threads.take(Activity::RunQueue));
    let (blocked, asleep_ns) = (threads.take(Activity::Blocked), threads.asleep_ns.values().sum());
    let traced_ns = total(&blocked);
    let mut by_wait = BTreeMap::<_, Weights>::new();
    for (node, ns) in blocked {
        by_wait.entry(wait_of(node, threads, frames)).or_default().insert(node, ns);
    }
    // Without the kernel's symbols, no stack can be matched with what the sampler saw.
    let has_names = by_wait.keys().any(Option::is_some)
        || (by_wait.values().flatten())
            .any(|(&node, _)| frames.named(node, Origin::Kernel).any(|it| !it.starts_with('[')));
    for &wait in threads.asleep_ns.keys().filter(|_| has_names || traced_ns == 0) {
        by_wait.entry(wait).or_default();
    }

    let (mut shares, mut rest) =
        (vec![queued], Share::new(Activity::Blocked, asleep_ns, <_>::default()));
    let looks = (asleep_ns as f64 / look_ns).max(1.0);
    let kinds = by_wait.len();
    for (wait, stacks) in by_wait {
        let sampled_ns = threads.asleep_ns.get(&wait).copied().unwrap_or(0);
        let sampled = sampled_ns as f64 / asleep_ns.max(1) as f64;
        let traced = total(&stacks) as f64 / traced_ns.max(1) as f64;
        let variance = |share: f64| share * (1.0 - share) / looks;
        let error = variance(sampled).max(variance(traced)).sqrt();
        if stacks.is_empty() || (kinds > 1 && (sampled - traced).abs() > CLEAR_DIFFERENCE * error) {
            rest.ns -= sampled_ns;
            let label = wait.map(|wait| format!("[{wait}]"));
            shares.push(Share { label, ..Share::new(Activity::Blocked, sampled_ns, stacks) });
        } else {
            rest.stacks.extend(stacks);
        }
    }
    shares.push(rest);
    shares
}

/// The wait event of a blocked stack, or else its syscall. The sampler may know no wait events where the probes do.
fn wait_of<'a>(node: Node, threads: &Threads, frames: &Frames<'a>) -> Option<&'a str> {
    let labels = frames.named(node, Origin::Label);
    let event =
        labels.filter_map(|it| it.strip_prefix('[')?.strip_suffix(']')).find(|it| it.contains(':'));
    let is_seen = |wait: &&str| threads.asleep_ns.contains_key(&Some(*wait));
    let syscall = frames.syscall(node);
    event.filter(is_seen).or(syscall.filter(is_seen)).or(event).or(syscall)
}
