//! Holds the lines that are logged while the view covers the terminal, where printing them would garble it.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// The most lines that are held. Earlier ones are dropped.
const MAX_LINES: usize = 100;

/// The latest logged lines. Clones share them.
#[derive(Clone, Default)]
pub struct Messages(Arc<Mutex<VecDeque<String>>>);

impl Messages {
    fn lock(&self) -> MutexGuard<'_, VecDeque<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a line, and drops any earlier copy of it.
    pub fn push(&self, line: &str) {
        let mut lines = self.lock();
        lines.retain(|known| known != line);
        if lines.len() == MAX_LINES {
            lines.pop_front();
        }
        lines.push_back(line.to_owned());
    }

    /// The lines, from the earliest to the latest.
    pub fn lines(&self) -> Vec<String> {
        self.lock().iter().cloned().collect()
    }
}
