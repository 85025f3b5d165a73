//! What the capture shares with the server.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tokio::sync::broadcast;

use super::metrics::Metrics;
use crate::model::Profile;

/// The capture has hung if it has not been heard of for this long.
const SILENCE: Duration = Duration::from_secs(30);

pub struct Published {
    state: Mutex<State>,
    /// Each second's stacks.
    pub slices: broadcast::Sender<Arc<Profile>>,
}

pub struct State {
    pub metrics: Metrics,
    pub heard: Instant,
    /// Why windows cannot be captured, or recordings written.
    pub trouble: Option<String>,
}

impl Published {
    pub fn new() -> Self {
        let state = State {
            metrics: Metrics::new(),
            heard: Instant::now(),
            trouble: Some("starting".to_owned()),
        };
        Self { state: Mutex::new(state), slices: broadcast::channel(8).0 }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn trouble(&self) -> Option<String> {
        let state = self.state();
        state.trouble.clone().or_else(|| {
            (state.heard.elapsed() > SILENCE).then(|| "the capture has stalled".to_owned())
        })
    }
}
