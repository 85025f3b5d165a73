//! The trigger for a blocker that has held others up for some seconds.

use std::sync::Arc;

use super::Cause;
use crate::{
    model::samples::Actor,
    watch::recent::Block,
    words::{self, counted},
};

pub const ID: &str = "blocker";
/// How long a block must last to fire the trigger, in nanoseconds.
const LONG_NS: u64 = 5_000_000_000;
/// The least time between two firings, in nanoseconds. A block that becomes long in that time fires after it.
const PAUSE_NS: u64 = 10_000_000_000;

#[derive(Default)]
pub struct LongBlocks {
    /// The root and the start of each current block that has fired the trigger.
    reported: Vec<(Arc<Actor>, u64)>,
    paused_until_unix_ns: u64,
}

impl LongBlocks {
    /// Takes the current blocks, the costliest first. Each fires the trigger once, however long it lasts.
    pub fn observe(&mut self, blocks: &[Block]) -> Option<Cause> {
        let key = |block: &Block| (Arc::clone(&block.root), block.since_unix_ns);
        self.reported.retain(|known| blocks.iter().any(|block| key(block) == *known));
        let is_due = |block: &&Block| {
            block.length_ns() >= LONG_NS
                && block.seen_unix_ns >= self.paused_until_unix_ns
                && !self.reported.contains(&key(block))
        };
        let due: Vec<_> = blocks.iter().filter(is_due).collect();
        let (first, others) = due.split_first()?;
        self.reported.extend(due.iter().copied().map(key));
        self.paused_until_unix_ns = first.seen_unix_ns.saturating_add(PAUSE_NS);
        let symptom = format!(
            "a blocker has held up {} for {}",
            counted(first.waiters as u64, "thread", "threads"),
            words::age(first.length_ns())
        );
        let more = match others.len() as u64 {
            0 => String::new(),
            count => format!("; and {}", counted(count, "more blocker", "more blockers")),
        };
        Some(Cause::new(ID, symptom, Some(format!("{}{more}", first.description))))
    }
}
