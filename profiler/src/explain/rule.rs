//! How a diagnosis rule is declared, and how application-specific rules, such as PostgreSQL's, are added.

use super::{facts::Facts, server::Server};
use crate::model::Context;

/// A diagnosis rule: a check for one cause of slowness.
pub struct Rule {
    /// The id of the diagnosed problem in JSON and metrics. It never changes once it is released.
    pub id: &'static str,
    pub title: &'static str,
    /// What a capture must contain for this diagnosis rule to be checked.
    pub needs: &'static [Need],
    /// Name prefixes of the machine or server settings to list with the diagnosed problem.
    pub settings: &'static [&'static str],
    /// The diagnosed problems of which this one can be a symptom. A symptom ranks after its cause,
    /// whatever time each costs.
    pub explained_by: &'static [Cause],
    /// Returns the details of the problem, or `None` if the profile does not show it.
    pub check: fn(&Facts) -> Option<Found>,
}

/// What a diagnosis rule reports when it finds its problem.
pub struct Found {
    pub cost_ns: u64,
    pub evidence: String,
    pub advice: String,
}

/// A diagnosed problem that can explain another.
pub struct Cause {
    pub id: &'static str,
    /// A further condition for one diagnosed problem to explain the other, once both have been found.
    pub applies: fn(&Facts) -> bool,
}

/// Data that a diagnosis rule needs, and the reason that the user is given when a capture lacks it.
pub enum Need {
    Collector {
        name: &'static str,
        reason: &'static str,
    },
    /// A part of a collector, which has run with that collector unless the capture lists it as missing.
    Part {
        name: &'static str,
        reason: &'static str,
    },
    Setting {
        name: &'static str,
        reason: &'static str,
    },
    AnySetting {
        names: &'static [&'static str],
        reason: &'static str,
    },
}

const NOT_RUNNING: &str = "a collector was not running";

impl Need {
    pub const fn collector(name: &'static str) -> Self {
        Self::Collector { name, reason: NOT_RUNNING }
    }

    pub const fn part(name: &'static str) -> Self {
        Self::Part { name, reason: NOT_RUNNING }
    }

    /// The reason why the diagnosis rule cannot be checked, if the capture lacks the data that it needs.
    pub(super) fn unmet(&self, context: &Context) -> Option<&'static str> {
        match *self {
            Self::Collector { name, reason } => (!context.has(name)).then_some(reason),
            Self::Part { name, reason } => context.lacks(name).then_some(reason),
            Self::Setting { name, reason } => context.setting(name).is_none().then_some(reason),
            Self::AnySetting { names, reason } => {
                names.iter().all(|name| context.setting(name).is_none()).then_some(reason)
            }
        }
    }
}

/// Everything that the support for one application, such as PostgreSQL, adds to the diagnosis.
pub struct RuleSet {
    pub server: &'static dyn Server,
    pub rules: &'static [Rule],
    pub additions: &'static [Addition],
    /// Returns advisory remarks that have no measured time cost, given the ids of the problems already
    /// reported.
    pub notes: fn(&Facts, &[&str]) -> Vec<String>,
}

/// Application-specific settings and advice to show when a general diagnosis rule finds its problem.
pub struct Addition {
    /// The id of the general diagnosis rule that is extended.
    pub rule: &'static str,
    /// Name prefixes of further settings to list with the diagnosed problem.
    pub settings: &'static [&'static str],
    /// A sentence to append to the advice on the diagnosed problem.
    pub advice: Option<&'static str>,
}
