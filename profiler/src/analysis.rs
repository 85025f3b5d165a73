//! Pairs a profile with the application-specific code ("enrichers") that interprets it.
//!
//! An enricher knows one server application, such as PostgreSQL. It adds rules to the diagnosis, tables
//! to the output and fields to the JSON report, and none of those needs to know which enrichers exist.

pub use crate::explain::Advice;
use crate::{
    diff::Diff,
    document::Block,
    explain::{self, Branch, Diagnosis, Reader, RuleSet, episodes},
    model::{
        Profile, collector,
        samples::{Audience, Status},
    },
    query::{
        Process, Query,
        cost::Breakdown,
        samples::{
            Class, Dimension, Persistence, SampleQuery, blockers::Blocker, episodes::Stretch,
        },
    },
};

/// What the support for one application, such as PostgreSQL, adds to the output after a capture has
/// ended. Its work during a capture is `capture::Enricher`.
pub struct Enrichment {
    pub rules: &'static RuleSet,
    /// The heading above the application-specific tables on the HTML page.
    pub heading: &'static str,
    /// Builds the application-specific tables for some threads, with at most the given number of rows in each.
    pub tables: fn(&Query, usize, Audience) -> Vec<Block>,
    /// The application's own ways of dividing time, such as by query, for `diff` to compare.
    pub breakdowns: &'static [Breakdown],
    /// Returns the fields to add to one process in the JSON report.
    pub json_fields: fn(&Process) -> serde_json::Map<String, serde_json::Value>,
    /// Says how to make a root that still blocks others let go, if it is a part of the application.
    pub advice: fn(&Blocker, &SampleQuery) -> Option<Advice>,
    /// The class of one of the application's wait events, if it belongs to one.
    pub event_class: fn(&str) -> Option<Class>,
}

/// A profile, ready to be diagnosed and shown. `registry::analyse` makes one that knows every supported
/// application.
#[derive(Clone, Copy)]
pub struct Analysis<'a> {
    pub profile: &'a Profile,
    pub enrichments: &'static [Enrichment],
    /// The labels by which the user asked to divide sampled time. If there are none, each output has its own.
    pub by: &'a [Dimension],
    /// Whether the profile was captured a moment ago, so that its PIDs still name the same processes.
    pub is_live: bool,
}

impl<'a> Analysis<'a> {
    /// Explains the profile for anyone who may come to read it, as in JSON or a log.
    pub fn diagnose(self) -> Diagnosis {
        self.diagnose_for(Audience::Stored)
    }

    /// Explains the profile as a whole, with as much of each statement's text as the audience may see.
    pub fn diagnose_for(self, audience: Audience) -> Diagnosis {
        let profile = self.profile.without_lead_in();
        self.with_reader(audience, |reader| Diagnosis::new(&profile, &self.rule_sets(), reader))
    }

    /// Explains the profile as a whole, and each of its episodes.
    pub fn diagnose_over_time(self, audience: Audience) -> Diagnosis {
        let episodes = self.with_reader(audience, |reader| {
            episodes::diagnose(self.profile, &self.rises(), &self.rule_sets(), reader)
        });
        self.diagnose_for(audience).with_episodes(episodes)
    }

    /// The stretches of time that may be episodes, the largest first.
    pub fn rises(self) -> Vec<Stretch> {
        match self.profile.context.has(collector::TIME) {
            true => episodes::rises(self.profile, |status| self.class(status)),
            false => Vec::new(),
        }
    }

    fn with_reader<T>(self, audience: Audience, work: impl FnOnce(Reader) -> T) -> T {
        let advice = &|root: &Blocker, query: &SampleQuery| self.advice(root, query);
        work(Reader { audience, is_live: self.is_live, advice })
    }

    /// The tree of the time that a comparison's new profile has more of. It is empty if all of that is noise.
    pub fn explain_change(self, diff: &Diff, audience: Audience) -> Vec<Branch> {
        let has_ledgers =
            diff.profiles.iter().all(|profile| profile.covered_ns(collector::TIME) != 0);
        let reader = Reader { audience, is_live: false, advice: &|_, _| None };
        match has_ledgers && diff.has_added_time() {
            true => explain::explain_change(diff.profiles, diff.units, &self.rule_sets(), reader),
            false => Vec::new(),
        }
    }

    fn rule_sets(self) -> Vec<&'static RuleSet> {
        self.enrichments.iter().map(|added| added.rules).collect()
    }

    /// The diagnosis, or `None` if the capture lacks the thread time by category that problems are
    /// judged against.
    pub fn diagnosis(self) -> Option<Diagnosis> {
        self.profile.context.has(collector::TIME).then(|| self.diagnose_over_time(Audience::Stored))
    }

    /// Every application's own ways of dividing time, for `diff` to compare.
    pub fn breakdowns(self) -> impl Iterator<Item = &'static Breakdown> {
        self.enrichments.iter().flat_map(|added| added.breakdowns)
    }

    /// Selects all traced threads.
    pub fn threads(self) -> Query<'a> {
        Query::threads(self.profile)
    }

    /// Selects the sampled thread time that is not idle, if the capture sampled threads.
    pub fn samples(self) -> Option<SampleQuery<'a>> {
        self.profile.has_samples().then(|| SampleQuery::new(&self.profile.samples))
    }

    /// The class of what a thread did, going by its application's wait event where it has one.
    pub fn class(self, status: &Status) -> Class {
        Class::of(status, |event| self.enrichments.iter().find_map(|it| (it.event_class)(event)))
    }

    /// What to do about one of the roots of `query`. There is advice only for a lasting root that still blocked
    /// at the end of the selection.
    pub fn advice(self, root: &Blocker, query: &SampleQuery) -> Option<Advice> {
        if root.course.persistence != Persistence::Ongoing {
            return None;
        }
        let mut advice = self.enrichments.iter().find_map(|added| (added.advice)(root, query))?;
        if advice.statement.is_some() && self.profile.has_sequel {
            let remark = "It still blocked when this span ended. Report on the time since, to see whether it has let go.";
            return Some(Advice { statement: None, remark: remark.to_owned() });
        }
        if advice.statement.is_some() && !self.is_live {
            advice.remark += match root.tree.status.actor.pid {
                Some(_) => {
                    " Check first that it is still the same session: its PID may have been reused since this was recorded."
                }
                None => {
                    " Check first that it is still the same transaction: its name may have been reused since this was recorded."
                }
            };
        }
        Some(advice)
    }

    /// All application-specific tables, such as PostgreSQL's, with at most `top` rows in each.
    pub fn enricher_tables(self, top: usize, audience: Audience) -> Vec<Block> {
        let threads = self.threads();
        self.enrichments.iter().flat_map(|added| (added.tables)(&threads, top, audience)).collect()
    }
}
