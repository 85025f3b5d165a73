//! The interface through which the thread sampler learns what a traced application says of its threads.

use super::look::Look;
use crate::model::samples::{Period, Samples};

/// Adds an application's own state, such as PostgreSQL's sessions and locks, to the sampler's looks.
///
/// Every method runs on the sampler's thread and must return promptly. An implementation reads a process's
/// memory only on threads of its own, and gives up on a reading that is late. The names of those
/// threads start with `waits`, which gives them the sampler's priority and counts them in its budget.
pub trait Application: Send {
    /// Called just before each pass of the task iterator, so that the application's state can be read at
    /// nearly the same moment as the kernel's.
    fn before_pass(&mut self) {}

    /// Whether a thread that has not run needs to be described again, for example because it waits for a lock
    /// whose holders can change. The sampler reuses its earlier description of any other such thread.
    fn may_change(&self, look: &Look) -> bool;

    /// Fills in the role, wait event, idleness, session, statement, object and holders of those of the threads
    /// that belong to the application. It is called once for each pass, with the target threads that have run
    /// or may have changed, and then for any holders that are not targets.
    fn describe(&mut self, looks: &mut [&mut Look]);

    /// Refines the object that the kernel's state gave for a wait, for example by adding a file's relation.
    fn refine_object(&mut self, _look: &mut Look) {}

    /// Adds the sessions and the oldest snapshots to a period that is about to be appended to `samples`, and
    /// adds the texts and names that the period refers to.
    fn end_period(&mut self, period: &mut Period, samples: &mut Samples);

    /// Completes the samples of an interval or, with `is_last`, of the capture, and returns the caveats that hold
    /// only for those samples. This method may wait: briefly after an interval, and for a second at the end.
    fn end_profile(&mut self, _samples: &mut Samples, _is_last: bool) -> Vec<String> {
        Vec::new()
    }

    /// Takes the caveats that have arisen since the previous call, such as why something could not be read.
    fn take_notes(&mut self) -> Vec<String>;
}
