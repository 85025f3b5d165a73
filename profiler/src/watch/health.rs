//! The health of `watch` itself: whether tracing windows can be captured and recordings can be written.
//!
//! The health is published once a second, for `/healthz` and as gauges in `/metrics`.

use std::time::Instant;

use anyhow::Result;

use super::{
    history::Writer,
    metrics::definitions::{BUDGET, DROPPED, HISTORY, TARGET, WAITING},
    published::Published,
};

/// The disk counts as unresponsive when more than this many recordings are waiting to be written.
const MAX_WAITING_RECORDINGS: usize = 3;

pub struct Health<'a> {
    /// Why the last tracing window failed, if it did.
    window_error: Option<String>,
    history: &'a Writer,
    published: &'a Published,
}

impl<'a> Health<'a> {
    pub fn new(history: &'a Writer, published: &'a Published) -> Self {
        Self { window_error: None, history, published }
    }

    /// Records the outcome of a tracing window. A failure loses only that window, and is logged
    /// unless the window before it failed in the same way.
    pub fn note_window(&mut self, outcome: Result<()>) {
        let error = outcome.err().map(|error| format!("cannot capture a window: {error:#}"));
        if error != self.window_error
            && let Some(error) = &error
        {
            log::warn!("{error}");
        }
        self.window_error = error;
    }

    /// Updates the Prometheus gauges of `watch`'s health, and the answer of `/healthz`.
    pub fn publish(&self, budget_share: f64, is_target_up: bool) {
        let (history, mut state) = (self.history.status(), self.published.state());
        for (family, value) in [
            (BUDGET, budget_share),
            (TARGET, is_target_up.into()),
            (HISTORY, history.bytes as f64),
            (WAITING, history.waiting as f64),
            (DROPPED, history.dropped as f64),
        ] {
            state.metrics.registry.set(family, Vec::new(), value);
        }
        let backlog = (history.waiting > MAX_WAITING_RECORDINGS)
            .then(|| "the disk that holds the history is not responding".to_owned());
        state.updated_at = Instant::now();
        state.problem = self.window_error.clone().or(history.error).or(backlog);
    }
}
