//! What the thread sampler saw: which thread waited on what, when, and behind whom.
//!
//! The sampler looks at every target thread about ten times a second. Each look yields a [`Sample`], and the
//! time since the previous look is charged to it. A [`Period`] of about a second sums equal samples, and
//! [`Samples`] holds the periods in time order. Equal samples in different periods share one allocation.

#[cfg(test)]
pub mod arbitrary;
mod condense;
mod draw;
mod limits;
mod merge;
mod object;
mod period;
mod session;
mod status;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

pub use self::{
    limits::{MAX_ENTRIES, MAX_PERIODS},
    object::{Object, ObjectKind, Relation, RelationId, without_numbers},
    period::Period,
    session::{Audience, OldestSnapshot, Session, SessionState, SessionStatus, Statement},
    status::{Actor, ActorKind, Chain, ChainEnd, Sample, State, Status},
};

/// Text that many samples share. It can come from a traced program, so every output escapes it.
pub type Text = Arc<str>;

/// All thread samples of a profile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples {
    /// The periods, from the earliest to the latest.
    pub periods: Vec<Period>,
    /// Each statement's text with its literals and comments replaced. Read it through [`Self::text`].
    pub texts: BTreeMap<Statement, Text>,
    /// Whether the user asked for `texts` to be kept in files and served over HTTP.
    pub keeps_texts: bool,
    /// Query ids by fingerprint, for statements whose texts were not saved. Read it through [`Self::query_ids`].
    pub saved_query_ids: BTreeMap<Statement, Statement>,
    /// The names of the relations that have been looked up, with their schemas.
    pub relation_names: BTreeMap<Relation, Text>,
    /// The names of databases, by their server's PID and their OID.
    pub database_names: BTreeMap<(u32, u32), Text>,
    /// To keep within the limit on size, old samples with less than this time were replaced by a random few,
    /// each of which then has up to this time. It is zero if all samples were kept.
    pub resolution_ns: u64,
}

impl Samples {
    pub fn is_empty(&self) -> bool {
        self.periods.is_empty()
    }

    /// The wall-clock time for which threads were sampled.
    pub fn covered_ns(&self) -> u64 {
        self.periods.iter().map(|period| period.duration_ns).sum()
    }

    /// The mean number of looks at each thread in a second.
    pub fn frequency_hz(&self) -> f64 {
        let passes: u64 = self.periods.iter().map(|period| period.passes).sum();
        passes as f64 * 1e9 / self.covered_ns().max(1) as f64
    }

    /// A statement's text without its literals and comments, if it is known and the audience may see it.
    pub fn text(&self, statement: Statement, audience: Audience) -> Option<&str> {
        let text = self.texts.get(&statement)?;
        (audience != Audience::Stored || self.keeps_texts).then_some(text)
    }

    /// The query id of each statement that also has a fingerprint, as it does until the server has parsed it.
    pub fn query_ids(&self) -> BTreeMap<Statement, Statement> {
        let (ids, fingerprints): (Vec<_>, Vec<_>) =
            self.texts.iter().partition(|(it, _)| matches!(it, Statement::Id(_)));
        let ids: BTreeMap<_, _> = ids.into_iter().map(|(&id, text)| (text, id)).collect();
        let by_text =
            fingerprints.into_iter().filter_map(|(&it, text)| Some((it, *ids.get(text)?)));
        self.saved_query_ids.clone().into_iter().chain(by_text).collect()
    }

    /// Adds a period. The texts and names that it refers to must have been added already.
    pub fn push(&mut self, period: Period) {
        self.insert(period);
        self.make_room();
    }

    fn insert(&mut self, period: Period) {
        let place =
            self.periods.partition_point(|known| known.start_unix_ns <= period.start_unix_ns);
        self.periods.insert(place, period);
        if let [.., superseded, _] = &mut self.periods[..] {
            superseded.drop_idle_sessions();
        }
    }

    /// Adds the samples of a later profile.
    pub fn add(&mut self, later: &Self) {
        self.add_names(later);
        later.periods.iter().for_each(|period| self.insert(period.clone()));
        self.make_room();
    }

    /// Adds everything but the periods.
    fn add_names(&mut self, later: &Self) {
        self.texts.extend(later.texts.clone());
        self.keeps_texts |= later.keeps_texts;
        self.saved_query_ids.extend(&later.saved_query_ids);
        self.relation_names.extend(later.relation_names.clone());
        self.database_names.extend(later.database_names.clone());
        self.resolution_ns = self.resolution_ns.max(later.resolution_ns);
    }

    /// Forgets the periods that ended before a moment, in nanoseconds since the Unix epoch.
    pub fn forget_before(&mut self, unix_ns: u64) {
        self.periods.retain(|period| period.end_unix_ns() > unix_ns);
    }

    /// Forgets all time outside a span, in nanoseconds since the Unix epoch.
    pub fn keep_span(&mut self, unix_ns: &Range<u64>) {
        self.periods.retain_mut(|period| period.cut_to(unix_ns));
    }

    /// A copy with other periods, which refer to the same texts and names.
    pub fn with_periods(&self, periods: Vec<Period>) -> Self {
        let mut copy = Self { periods, ..Self::default() };
        copy.add_names(self);
        copy
    }

    /// The sum of every count and time.
    pub(super) fn magnitude(&self) -> u128 {
        self.periods.iter().map(Period::magnitude).sum::<u128>() + u128::from(self.resolution_ns)
    }
}
