//! The state that the capture thread shares with the HTTP server: metrics, health and sampled
//! stacks.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tokio::sync::broadcast;

use super::metrics::{MetricSet, Metrics};
use crate::model::Profile;

/// The capture thread counts as stalled when it has not published its health for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Published {
    state: Mutex<State>,
    /// Batches of sampled stacks for pprof requests. Each batch covers about one second.
    pub stack_batches: broadcast::Sender<Arc<Profile>>,
}

pub struct State {
    pub metrics: Metrics,
    /// When the capture thread last published its health.
    pub updated_at: Instant,
    /// Why tracing windows cannot be captured or recordings cannot be written, if either is so.
    pub problem: Option<String>,
}

impl Published {
    pub fn new(metrics: MetricSet) -> Self {
        let state = State {
            metrics: Metrics::new(metrics),
            updated_at: Instant::now(),
            problem: Some("starting".to_owned()),
        };
        Self { state: Mutex::new(state), stack_batches: broadcast::channel(8).0 }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Why `watch` is unhealthy, or `None` if it is healthy.
    pub fn problem(&self) -> Option<String> {
        let state = self.state();
        state.problem.clone().or_else(|| {
            let has_stalled = state.updated_at.elapsed() > STALL_TIMEOUT;
            has_stalled.then(|| "the capture has stalled".to_owned())
        })
    }
}
