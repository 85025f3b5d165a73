//! Keeps thread samples within a fixed size, however long the capture runs.
//!
//! Similar periods are [merged](super::merge) into longer ones, and a few of their light samples are
//! [drawn](super::draw) to stand for the rest.

use std::{cmp::Reverse, mem, slice};

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::{
    Period, Samples, Statement,
    draw::{kind, threshold_ns},
    merge::merged,
};

/// The most entries in one profile. An entry is one sample's time in one period, and takes 16 bytes if the
/// sample also occurs elsewhere, or about 300 if not.
pub const MAX_ENTRIES: usize = 60_000;
/// The most periods in one profile.
pub const MAX_PERIODS: usize = 900;
/// How many entries a session's status counts as. It can hold the text of a statement.
const SESSION_ENTRIES: usize = 2;
/// How many sessions an old period keeps besides the holders. They are those with the oldest transactions.
const OLD_SESSIONS: usize = 4;
/// The most bytes of the texts of statements in one profile.
const MAX_TEXT_BYTES: usize = 4 << 20;
/// The most names of relations, and of databases, in one profile, beyond those that its samples refer to.
const MAX_NAMES: usize = 10_000;

impl Samples {
    /// Shrinks the samples if they have passed a limit. Otherwise this costs next to nothing.
    pub(super) fn make_room(&mut self) {
        if self.periods.len() > MAX_PERIODS || entries(&self.periods) > MAX_ENTRIES {
            // The latest periods stay as they are, because a live view shows them in the most detail.
            let mut room = MAX_ENTRIES / 3;
            let fits = |period: &&Period| {
                room.checked_sub(period.entries()).map(|rest| room = rest).is_some()
            };
            let recent = self.periods.iter().rev().take(MAX_PERIODS / 3).take_while(fits).count();
            self.shrink(self.periods.len() - recent, MAX_ENTRIES / 2, MAX_PERIODS / 2);
        }
        let names = self.relation_names.len().max(self.database_names.len());
        if names > MAX_NAMES || self.text_bytes() > MAX_TEXT_BYTES {
            self.forget_unused_names();
        }
    }

    /// Reduces the samples to about this many entries in at most this many periods, besides the sessions of the
    /// latest period.
    pub fn shrink_to(&mut self, most_entries: usize, most_periods: usize) {
        if entries(&self.periods) > most_entries || self.periods.len() > most_periods {
            self.shrink(self.periods.len(), most_entries, most_periods);
        }
    }

    /// Reduces the first `count` periods to about `most_entries` entries in at most `most_periods` periods.
    fn shrink(&mut self, count: usize, most_entries: usize, most_periods: usize) {
        let recent = self.periods.split_off(count);
        let mut old = mem::take(&mut self.periods);
        let last_sessions =
            old.last_mut().filter(|_| recent.is_empty()).map(|last| mem::take(&mut last.sessions));
        // A period keeps an entry for each kind of wait, so those must leave room for the others.
        let mut most_periods = most_periods.min(old.len());
        loop {
            old = merged(old, most_periods);
            old.iter_mut().for_each(|period| period.keep_notable_sessions(OLD_SESSIONS));
            if most_periods <= 1
                || old.iter().map(Period::least_entries).sum::<usize>() <= most_entries / 2
            {
                break;
            }
            most_periods = most_periods * 2 / 3;
        }
        if entries(&old) > most_entries {
            let least: usize = old.iter().map(Period::least_entries).sum();
            // Half of the room goes by time. Each period has an equal claim on the rest, so that a brief
            // outage keeps its detail beside long calm periods.
            let room = most_entries.saturating_sub(least) / 2;
            let (shared_ns, own_room) = (threshold_ns(&old, room), room / old.len() / 2);
            for period in &mut old {
                let threshold_ns = shared_ns.min(threshold_ns(slice::from_ref(period), own_room));
                if period.draw(threshold_ns, own_room.max(1)) {
                    self.resolution_ns = self.resolution_ns.max(threshold_ns);
                }
            }
        }
        if let Some((last, sessions)) = old.last_mut().zip(last_sessions) {
            last.sessions = sessions;
        }
        self.periods = old;
        self.periods.extend(recent);
        self.forget_unused_names();
    }

    fn text_bytes(&self) -> usize {
        self.texts.values().map(|text| text.len()).sum()
    }

    /// Forgets the texts and the names of relations that no period refers to, and then the texts of the
    /// statements with the least time, as far as their limit demands.
    pub fn forget_unused_names(&mut self) {
        let (mut weights, mut relations) =
            (HashMap::<Statement, u64>::default(), HashSet::default());
        for period in &self.periods {
            for (sample, ns) in &period.times {
                for status in sample.statuses() {
                    relations.extend(status.object.as_ref().and_then(|object| object.relation));
                    if let Some(weight) = status.statement.map(|id| weights.entry(id).or_default())
                    {
                        *weight = weight.saturating_add(*ns);
                    }
                }
            }
            for session in &period.sessions {
                relations.extend(session.wants.as_ref().and_then(|object| object.relation));
                session.statement.map(|id| weights.entry(id).or_default());
            }
        }
        self.relation_names.retain(|relation, _| relations.contains(relation));
        if self.database_names.len() > MAX_NAMES {
            let used: HashSet<_> = relations.iter().map(|it| (it.server, it.database)).collect();
            self.database_names.retain(|database, _| used.contains(database));
        }
        self.saved_query_ids.retain(|_, id| weights.contains_key(id));
        self.texts.retain(|statement, _| weights.contains_key(statement));
        if self.text_bytes() > MAX_TEXT_BYTES * 3 / 4 {
            let mut ranked: Vec<_> = mem::take(&mut self.texts).into_iter().collect();
            ranked.sort_by_key(|(statement, _)| Reverse(weights.get(statement)));
            let mut room = MAX_TEXT_BYTES * 3 / 4;
            ranked
                .retain(|(_, text)| room.checked_sub(text.len()).map(|rest| room = rest).is_some());
            self.texts = ranked.into_iter().collect();
        }
    }
}

fn entries(periods: &[Period]) -> usize {
    periods.iter().map(Period::entries).sum()
}

impl Period {
    fn entries(&self) -> usize {
        self.times.len() + SESSION_ENTRIES * self.sessions.len()
    }

    /// The number of entries that [`Self::draw`] keeps at any threshold.
    fn least_entries(&self) -> usize {
        let kinds: HashSet<_> = self.times.iter().map(|(sample, _)| kind(sample)).collect();
        kinds.len() + SESSION_ENTRIES * self.sessions.len()
    }

    /// Keeps the sessions of the heaviest root holders and those with the oldest transactions, `count` of each.
    fn keep_notable_sessions(&mut self, count: usize) {
        let mut roots = IndexMap::<u32, u64>::new();
        for (sample, ns) in &self.times {
            for pid in sample.chains.iter().filter_map(|chain| chain.links.last()?.actor.pid) {
                *roots.entry(pid).or_default() += ns;
            }
        }
        roots.sort_by_key(|_, &ns| Reverse(ns));
        roots.truncate(count);
        self.sessions.sort_by_key(|status| status.transaction_start_unix_ns.unwrap_or(u64::MAX));
        let mut ranks = 0..;
        self.sessions.retain(|status| {
            ranks.next() < Some(count)
                || status.actor.pid.is_some_and(|pid| roots.contains_key(&pid))
        });
        self.sessions.shrink_to_fit();
    }
}
