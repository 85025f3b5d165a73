//! Incidents: the full captures that `watch` takes when one of the kernel's counters jumps.
//!
//! [`Trigger`] detects the jump. This module applies the cooldown, and saves and logs the capture.

use std::time::{Duration, Instant};

use super::{
    history::{Kind, Writer},
    metrics::families::INCIDENTS,
    published::Published,
    trigger::Trigger,
};
use crate::{
    machine::load::Load,
    model::{Profile, Stacks},
    registry,
    view::findings,
    words,
};

pub struct Incidents<'a> {
    trigger: Trigger,
    /// The least time between full captures, or `None` to take no full captures.
    cooldown: Option<Duration>,
    last_started_at: Option<Instant>,
    history: &'a Writer,
    published: &'a Published,
}

impl<'a> Incidents<'a> {
    pub fn new(cooldown: Option<Duration>, history: &'a Writer, published: &'a Published) -> Self {
        Self { trigger: Trigger::default(), cooldown, last_started_at: None, history, published }
    }

    pub fn cooldown(&self) -> Duration {
        self.cooldown.unwrap_or_default()
    }

    /// Takes one reading of the counters. If a full capture is called for, returns the reason in
    /// words.
    pub fn observe(&mut self, increase: &Load, elapsed: Duration) -> Option<String> {
        // The trigger needs every reading, including those during a cooldown.
        let reason = self.trigger.observe(increase, elapsed.as_nanos() as u64)?;
        let cooldown = self.cooldown?;
        self.last_started_at.is_none_or(|then| then.elapsed() >= cooldown).then_some(reason)
    }

    /// Notes that a full capture starts now, and returns that time.
    pub fn start_cooldown(&mut self) -> Instant {
        *self.last_started_at.insert(Instant::now())
    }

    /// Saves a full capture and logs its findings. Then prepares the capture to be added to the
    /// open recording: it gets a note that points to the file, and loses its stacks, which that
    /// recording already has.
    pub fn save(&self, capture: &mut Profile, reason: &str) {
        capture.context.notes.push(format!("taken because {reason}"));
        let path = self.history.save(capture, Kind::Incident);
        log::info!(
            "Saved {} of full capture as {}",
            words::duration(capture.duration_ns),
            path.display()
        );
        findings::log_lines(&registry::analyse(capture).diagnose())
            .iter()
            .for_each(|line| log::info!("{line}"));
        let name = path.file_name().unwrap_or_default().display();
        capture.context.notes.pop();
        capture.context.notes.push(format!(
            "{reason}: {name} is a full capture of that, and weighs heavily among these windows"
        ));
        capture.stacks = Stacks::default();
        self.published.state().metrics.registry.add(INCIDENTS, Vec::new(), 1.0);
    }
}
