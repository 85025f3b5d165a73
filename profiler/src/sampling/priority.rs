//! Keeps the sampler on time when the CPUs are saturated, and measures what its threads cost.
//!
//! A sampler that waits its turn for a CPU tends to get one just when a target has gone to sleep, which would
//! bias what it sees. So its threads keep the highest nice value, and take the lowest real-time priority
//! while no CPU is free. They do little work, which the budget in `pace` bounds.

use std::time::Duration;

use foldhash::HashMap;

use super::tasks::{Changes, Tasks};
use crate::machine::{self, priority};

/// The name of the sampler's thread. Every thread that works for it has a name that starts with this.
pub const THREAD_NAME: &str = "waits";

/// The sampler's own thread and its helper threads.
pub struct OwnThreads {
    pid: u32,
    sampler_tid: u32,
    cpus: usize,
    /// A moving average of the number of tasks that are running or runnable.
    runnable: f64,
    /// Whether each thread has been given a real-time priority, by its id.
    is_real_time: HashMap<u32, bool>,
}

impl OwnThreads {
    /// Call this on the sampler's thread.
    pub fn new() -> Self {
        priority::keep_raised(0, false);
        Self {
            pid: std::process::id(),
            sampler_tid: nix::unistd::gettid().as_raw() as u32,
            cpus: machine::host().cpus,
            runnable: 0.0,
            is_real_time: HashMap::default(),
        }
    }

    /// Adapts the threads' priorities to the load that a pass found, and returns the CPU time that they
    /// have used since the previous pass.
    pub fn update(&mut self, changes: &Changes, tasks: &Tasks) -> Duration {
        // The sampler itself is one of the tasks that it finds running.
        self.runnable += (changes.runnable.saturating_sub(1) as f64 - self.runnable) / 4.0;
        self.is_real_time.retain(|&tid, _| tasks.get(tid).is_some());
        let mut cost_ns = 0;
        for turn in &changes.turns {
            let Some(task) = tasks.get(turn.tid).filter(|it| it.details.pid == self.pid) else {
                continue;
            };
            if !bytemuck::bytes_of(&task.details.thread_name).starts_with(THREAD_NAME.as_bytes()) {
                continue;
            }
            cost_ns += turn.ran_ns;
            // A helper can work for longer at a stretch, so it waits its turn unless that takes very long.
            let load = self.runnable / self.cpus as f64;
            let is_needed = load > if turn.tid == self.sampler_tid { 0.75 } else { 4.0 };
            if self.is_real_time.insert(turn.tid, is_needed) != Some(is_needed) {
                priority::keep_raised(turn.tid, is_needed);
            }
        }
        Duration::from_nanos(cost_ns)
    }
}
