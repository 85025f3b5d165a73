//! What a capture is to collect.

use std::sync::Arc;

use super::{COLLECTORS, Collector, Grouping, postgres, stacks};
use crate::{
    model::{Mode, Target, collector as names},
    postgres::Servers,
};

#[derive(Clone, Default)]
pub struct Options {
    pub collectors: Vec<&'static Collector>,
    pub target: Target,
    pub grouping: Grouping,
    /// The syscalls to time; all, if empty.
    pub syscalls: Vec<String>,
    /// Cells in each half of the table; by default it grows with the number of CPUs.
    pub map_entries: Option<u32>,
    pub stacks: stacks::Options,
    pub servers: Arc<Servers>,
    /// Whether it is to be paused and resumed, with stacks sampled throughout.
    pub in_windows: bool,
    /// Whether its results will list the settings. Some of those take time to measure.
    pub lists_settings: bool,
}

impl Options {
    /// Adds every collector that the ledger draws on.
    pub fn with_ledger(self) -> Self {
        // The kinds of faults are no part of it, and their kprobes would add to its cost.
        self.with(|name| {
            ![names::FAULT_KINDS, names::STACKS, names::USER_STACKS, names::MAPPINGS]
                .contains(&name)
        })
    }

    /// Adds stacks, and the ledger that they are scaled to.
    pub fn with_stacks(mut self, mode: Mode) -> Self {
        self.stacks.mode = mode;
        self.with(|name| ![names::FAULT_KINDS, names::COMPACTION_SPAN].contains(&name))
    }

    /// Adds what can be read of the PostgreSQL servers among the targets.
    pub fn with_servers(mut self) -> Self {
        self.servers = Arc::new(Servers::find(&self.target));
        self.collectors.retain(|collector| collector.name != names::POSTGRES);
        self.collectors.extend((self.servers.layouts().len() != 0).then_some(&postgres::COLLECTOR));
        self
    }

    pub fn has(&self, name: &str) -> bool {
        self.collectors.iter().any(|collector| collector.name == name)
    }

    fn with(self, is_added: impl Fn(&str) -> bool) -> Self {
        let wanted = COLLECTORS
            .iter()
            .filter(|collector| is_added(collector.name) || self.has(collector.name));
        Self { collectors: wanted.copied().collect(), ..self }
    }
}
