//! The usual choices of collectors, which commands add to their capture's options.
//!
//! No collector is named here. Each collector's own declaration says which presets include it.

use crate::{
    capture::{Options, Preset},
    model::Mode,
    registry,
};

impl Options {
    /// Adds every collector that is needed to divide thread time into categories (the ledger).
    pub fn with_ledger(self) -> Self {
        self.with_preset(Preset::Ledger)
    }

    /// Adds stack sampling, and the measurement of thread time that the samples are scaled to.
    pub fn with_stacks(mut self, mode: Mode) -> Self {
        self.stacks.mode = mode;
        self.with_preset(Preset::Stacks)
    }

    /// Adds a predefined set of collectors, and puts all collectors in the order in which they are attached.
    pub fn with_preset(self, preset: Preset) -> Self {
        let mut collectors = registry::collectors();
        collectors
            .retain(|collector| collector.presets.contains(&preset) || self.has(collector.name));
        Self { collectors, ..self }
    }

    /// Looks for a supported application (PostgreSQL) among the processes to trace, and runs its
    /// collector only if it is there. Call this again whenever those processes have changed.
    pub fn with_enricher(mut self) -> Self {
        let collector = registry::ENRICHER_COLLECTOR;
        self.enricher = registry::find_enricher(&self.target);
        self.collectors.retain(|other| other.name != collector.name);
        if !self.only_samples() {
            self.collectors.extend(self.enricher.collector().map(|_| collector));
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::collector::*;

    #[test]
    fn only_faults_runs_the_kprobes_for_the_kinds_of_faults() {
        let faults = Options::default().with_preset(Preset::Faults);
        assert!([FAULTS, FAULT_KINDS, STALLS, COMPACTION_SPAN].iter().all(|name| faults.has(name)));
        assert!(!faults.has(SCHEDULER));
        assert!(!Options::default().with_ledger().with_stacks(Mode::Wall).has(FAULT_KINDS));
    }
}
