//! How a rule is declared, and how an enricher supplies rules of its own.

use super::{facts::Facts, server::Server};
use crate::model::Context;

/// A test for one cause of slowness.
pub struct Rule {
    /// The finding's id in JSON and metrics. It never changes once it is released.
    pub id: &'static str,
    pub title: &'static str,
    /// What a capture must contain for the rule to be checked.
    pub needs: &'static [Need],
    /// Prefixes of the names of the settings that the finding lists.
    pub settings: &'static [&'static str],
    /// The findings of which this one can be a symptom. A symptom ranks after its cause, whatever
    /// their costs are.
    pub explained_by: &'static [Cause],
    /// Returns the finding's details, or `None` if the cause is absent.
    pub check: fn(&Facts) -> Option<Found>,
}

/// What a rule reports when its cause is present.
pub struct Found {
    pub cost_ns: u64,
    pub evidence: String,
    pub advice: String,
}

/// A finding that can explain another.
pub struct Cause {
    pub id: &'static str,
    /// A further condition for the cause to explain the symptom, once both have been found.
    pub applies: fn(&Facts) -> bool,
}

/// Something that a rule needs, and the reason that is given when a capture lacks it.
pub enum Need {
    Collector { name: &'static str, reason: &'static str },
    Setting { name: &'static str, reason: &'static str },
}

impl Need {
    pub const fn collector(name: &'static str) -> Self {
        Self::Collector { name, reason: "a collector was not running" }
    }

    /// The reason why the rule cannot be checked, if the capture lacks what is needed.
    pub(super) fn unmet(&self, context: &Context) -> Option<&'static str> {
        match *self {
            Self::Collector { name, reason } => (!context.has(name)).then_some(reason),
            Self::Setting { name, reason } => context.setting(name).is_none().then_some(reason),
        }
    }
}

/// Everything that one enricher adds to the diagnosis.
pub struct RuleSet {
    pub server: &'static dyn Server,
    pub rules: &'static [Rule],
    pub additions: &'static [Addition],
    /// Returns remarks that have no measured cost, given the ids of the findings that were made.
    pub notes: fn(&Facts, &[&str]) -> Vec<String>,
}

/// A server's settings and advice that belong with one of the general rules.
pub struct Addition {
    /// The id of the general rule.
    pub rule: &'static str,
    /// Prefixes of the names of further settings for the finding to list.
    pub settings: &'static [&'static str],
    /// A sentence to append to the finding's advice.
    pub advice: Option<&'static str>,
}
