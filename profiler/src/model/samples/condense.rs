//! Condenses each second of samples to the size at which `watch` can keep days of them. No periods are merged.

use std::{slice, sync::Arc};

use foldhash::HashSet;

use super::{Period, Samples, SessionState, SessionStatus, draw::threshold_ns};

/// About how many samples that are not idle a period keeps, besides its lasting waits.
const SAMPLES: usize = 50;
/// The most lasting waits that a period keeps whole. A wait that goes on takes a few bytes in each further period.
const LASTING_WAITS: usize = 200;
/// The most sessions that a period keeps only because their transactions or statements are old.
const OLD_SESSIONS: usize = 16;
/// A transaction or a statement is old from this age, in nanoseconds.
const OLD_NS: u64 = 1_000_000_000;

impl Samples {
    /// Draws from each period's light samples, rounds its times to three digits, and keeps only those of its
    /// sessions that wait long, hold others up or have an old transaction.
    pub fn condense(&mut self) {
        for period in &mut self.periods {
            let threshold_ns = threshold_ns(slice::from_ref(period), SAMPLES);
            if period.draw(threshold_ns, LASTING_WAITS) {
                self.resolution_ns = self.resolution_ns.max(threshold_ns);
            }
            period.keep_lasting_sessions();
            period.times.iter_mut().for_each(|(_, ns)| *ns = three_digits(*ns));
        }
        self.forget_unused_names();
    }
}

fn three_digits(number: u64) -> u64 {
    let unit = 10_u64.pow(number.max(1).ilog10().saturating_sub(2));
    number.saturating_add(unit / 2) / unit * unit
}

impl Period {
    fn keep_lasting_sessions(&mut self) {
        let lasting = self.lasting_waits();
        let statuses = lasting.iter().take(LASTING_WAITS).flat_map(|wait| wait.sample.statuses());
        let mut kept: HashSet<_> = statuses.map(|status| status.actor.pid).collect();
        let began = |it: &Arc<SessionStatus>| {
            // The server gives no start for a transaction that has failed.
            let is_open = !matches!(it.state, None | Some(SessionState::Idle));
            it.transaction_start_unix_ns
                .or(it.statement_start_unix_ns.filter(|_| is_open))
                .unwrap_or(u64::MAX)
        };
        let old_from = self.end_unix_ns().saturating_sub(OLD_NS);
        self.sessions.sort_by_key(began);
        let old = self.sessions.iter().take(OLD_SESSIONS).filter(|it| began(it) <= old_from);
        for pid in old.map(|session| session.actor.pid) {
            // One waiter is enough to confirm that a session still blocks, even if each gives up soon.
            let is_waiter = |it: &&Arc<SessionStatus>| it.blocked_by.iter().any(|it| it.pid == pid);
            kept.extend(self.sessions.iter().find(is_waiter).map(|waiter| waiter.actor.pid));
            kept.insert(pid);
        }
        self.sessions.retain(|session| kept.contains(&session.actor.pid));
        self.sessions.shrink_to_fit();
    }
}
