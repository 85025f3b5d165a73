//! Thins a profile out to a chosen size, for the older parts and the summaries of `watch`'s history.
//!
//! Every total by name, role, operation and kind of wait stays exact. What is given up is the separate rows of the less
//! busy processes, rare stacks, and the seconds in which nothing changed.

use super::profile::Profile;

/// How much of each kind of detail a thinned profile keeps, roughly.
#[derive(Clone, Copy)]
pub struct Extent {
    /// The rows of separate processes. The other processes are summed by name and role.
    pub process_rows: usize,
    pub stacks: usize,
    /// The entries of thread samples, and the periods that they are in.
    pub samples: usize,
    pub periods: usize,
}

impl Profile {
    pub fn thin(&mut self, extent: Extent) {
        self.fold_rows(extent.process_rows);
        self.stacks.draw(extent.stacks);
        self.samples.shrink_to(extent.samples, extent.periods);
    }
}
