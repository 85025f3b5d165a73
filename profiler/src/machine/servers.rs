//! The interface through which `watch` follows servers, such as PostgreSQL, as they start and restart.

use crate::model::Target;

/// Finds the running servers of one kind, such as PostgreSQL. A server is given by the PID of its
/// main process.
pub trait ServerFinder {
    /// The main PID of each server, such as a PostgreSQL cluster, that has at least one traced process.
    fn among(&self, target: &Target) -> Vec<u32>;

    /// The main PID of every server on the machine. This looks at every process.
    fn all(&self) -> Vec<u32>;

    /// Whether a process seems to belong to a server other than the known ones. This looks only at that process.
    fn is_of_another(&self, pid: u32, is_known: &dyn Fn(u32) -> bool) -> bool;

    /// The name that a server's processes have.
    fn process_name(&self) -> &'static [u8];

    /// Adds every running server to a target. A target with nothing in it would stand for the whole machine, so while
    /// there is no server it gets the name of their processes instead.
    fn add_all(&self, target: &mut Target) {
        target.pids.extend(self.all());
        target.pids.sort_unstable();
        target.pids.dedup();
        if target.is_whole_machine() {
            target.names.push(self.process_name().to_vec());
        }
    }
}
