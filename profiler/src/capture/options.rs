//! The options of a capture: which collectors run, on which processes, and how results are grouped.

use std::sync::Arc;

use super::{
    collector::Collector,
    enricher::{Enricher, NoEnricher},
    facilities::LIFECYCLE_HOOKS,
    functions,
    grouping::Grouping,
    hook::Hook,
    stacks,
};
use crate::model::{Profile, Target, collector, redact::Redactor};

/// Everything that a command decides about a capture. `crate::presets` fills in the usual choices.
#[derive(Clone)]
pub struct Options {
    pub collectors: Vec<&'static Collector>,
    /// Hooks that belong to no collector because they were made at run time. The capture fails if a required one cannot be attached.
    pub hooks: Vec<Hook>,
    /// The collector that the command exists for, if it is one that other commands can do without.
    pub required: Option<&'static str>,
    pub functions: functions::Options,
    pub target: Target,
    pub grouping: Grouping,
    /// The names of the syscalls to time. If the list is empty, all are timed.
    pub syscalls: Vec<String>,
    /// How many histogram entries each half of the probes' double-buffered table holds. The default
    /// grows with the number of CPUs.
    pub map_entries: Option<u32>,
    pub stacks: stacks::Options,
    pub enricher: Arc<dyn Enricher>,
    /// Whether the capture will be paused and resumed, with stacks sampled throughout.
    pub in_windows: bool,
    /// Whether the capture runs for weeks, and so takes less memory and less detail in each stack sample.
    pub is_continuous: bool,
    /// Whether any output will list the machine's settings, some of which take time to measure.
    pub lists_settings: bool,
    /// Whether files and JSON keep the text of queries, without its literals and comments.
    pub keeps_query_text: bool,
    /// The connection string through which the names of relations are looked up, if the user asked for
    /// that. An empty one stands for the traced server's own socket. It is never recorded.
    pub connect: Option<String>,
    /// What replaces the names, paths and addresses in every result, if the user asked for that.
    pub redactor: Option<Redactor>,
}

impl Options {
    /// Whether the collector (set of probes) with this name is requested.
    pub fn has(&self, name: &str) -> bool {
        self.collectors.iter().any(|collector| collector.name == name)
    }

    /// Returns a finished profile as it may leave the capture, which is redacted if the user asked for that.
    pub fn release(&self, mut profile: Profile) -> Profile {
        self.redactor.iter().for_each(|redactor| redactor.redact(&mut profile));
        profile
    }

    /// Whether the capture only samples threads, so that it counts no events.
    pub fn only_samples(&self) -> bool {
        matches!(self.collectors[..], [only] if only.name == collector::WAITS)
            && self.hooks.is_empty()
    }

    /// The hooks that keep track of the targets. The sampler compares names and cgroups itself, but only a
    /// hook on forks can follow a child whose parent exits before the next pass.
    pub(super) fn lifecycle_hooks(&self) -> &'static [Hook] {
        match (&self.target.command, &self.target.pids[..]) {
            (None, []) if self.only_samples() => &[],
            (None, _) if self.only_samples() => &LIFECYCLE_HOOKS[..1],
            _ => LIFECYCLE_HOOKS,
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            collectors: Vec::new(),
            hooks: Vec::new(),
            required: None,
            functions: <_>::default(),
            target: Target::default(),
            grouping: Grouping::default(),
            syscalls: Vec::new(),
            map_entries: None,
            stacks: stacks::Options::default(),
            enricher: Arc::new(NoEnricher),
            in_windows: false,
            is_continuous: false,
            lists_settings: false,
            keeps_query_text: false,
            connect: None,
            redactor: None,
        }
    }
}
