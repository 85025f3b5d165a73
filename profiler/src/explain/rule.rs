//! How a diagnosis rule is declared, and how application-specific rules, such as PostgreSQL's, are added.

use super::{facts::Facts, notes::RiskySetting, server::Server, time::Time};
use crate::model::{Profile, Settings};

/// A diagnosis rule: a check for one cause of slowness.
pub struct Rule {
    /// The id of the diagnosed problem in JSON and metrics. It never changes once it is released.
    pub id: &'static str,
    pub title: &'static str,
    pub level: Level,
    /// Whether the problem is one at any load. Otherwise it is ordinary work, of which there can be too much.
    pub is_fault: bool,
    /// What a capture must contain for this diagnosis rule to be checked.
    pub needs: &'static [Need],
    /// Name prefixes of the machine or server settings to list with the diagnosed problem.
    pub settings: &'static [&'static str],
    /// The problems of which this one is a symptom on a condition of their own, whatever their levels and claims.
    pub explained_by: &'static [Cause],
    /// Returns the details of the problem, or `None` if the profile does not show it.
    pub check: fn(&Facts) -> Option<Found>,
}

/// How far a finding gets towards the cause. One that claims much of the time of a later level explains it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Someone or something outside the work itself, such as a blocker, a neighbour or a limit.
    Cause,
    /// Work that need not be done, or not so slowly, such as scans or spills.
    Work,
    /// A resource that the work runs short of, such as buffers.
    Resource,
    /// Where the time goes, such as to one query or one syscall.
    Location,
    /// What is known of time that no other finding explains. It is dropped if one does.
    Fallback,
    /// What any heavy load brings, such as full CPUs.
    Symptom,
}

/// What a diagnosis rule reports when it finds its problem.
#[derive(Default)]
pub struct Found {
    pub cost_ns: u64,
    /// A more exact title than that of the rule.
    pub title: Option<String>,
    /// The level, if the evidence gives the problem another one than its rule has.
    pub level: Option<Level>,
    /// The sentence that names the problem in the summary. If it is empty, the rule's title does.
    pub verdict: String,
    pub evidence: String,
    pub advice: String,
    pub commands: Vec<String>,
    /// The settings to list besides those of the rule.
    pub settings: Settings,
    /// Whether the problem is a finding however little it costs, as when a setting far from its default bears it out.
    pub is_certain: bool,
    /// Whether the problem is a finding only beside another.
    pub is_minor: bool,
    /// The places of the pieces of time that the problem explains.
    pub claims: Vec<usize>,
}

impl Found {
    /// A result that explains some time and costs as much, and has no words yet.
    pub fn claiming(facts: &Facts, time: &Time) -> Self {
        Self { cost_ns: facts.cost_of(time), claims: time.places().to_vec(), ..Self::default() }
    }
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
    /// Thread samples.
    Samples,
    /// Stack samples.
    Stacks,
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
    pub(super) fn unmet(&self, profile: &Profile) -> Option<&'static str> {
        let context = &profile.context;
        match *self {
            Self::Samples => profile.samples.is_empty().then_some("no threads were sampled"),
            Self::Stacks => {
                profile.stacks.iter().next().is_none().then_some("no stacks were sampled")
            }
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
    /// Adds what the application knows to any rule's result, such as the settings that would explain its time.
    /// It returns `None` for a result that is no problem in this application.
    pub amend: fn(&Facts, &Rule, Found) -> Option<Found>,
    pub risky_settings: &'static [RiskySetting],
    /// Returns remarks on measured time that is no problem, given the ids of the findings.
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
