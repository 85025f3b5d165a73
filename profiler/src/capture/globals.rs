//! The values that the loader writes into the probes' read-only globals before the verifier runs.

use bytemuck::Pod;
use profiler_common::config::Config;

/// The core probes' options, and the globals that individual probe modules declare for themselves.
pub struct Globals {
    pub config: Config,
    pub(super) named: Vec<(&'static str, Vec<u8>)>,
}

impl Globals {
    pub(super) fn new(config: Config) -> Self {
        Self { config, named: Vec::new() }
    }

    /// Sets the global with the given name. Loading fails unless the probes declare one of the same size.
    pub fn set(&mut self, name: &'static str, value: &impl Pod) {
        self.named.push((name, bytemuck::bytes_of(value).to_vec()));
    }
}
