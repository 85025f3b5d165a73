//! Interprets a PostgreSQL server's main segment of shared memory.
//!
//! The server changes that memory while it is read, and the profiler takes none of its locks. So every pointer
//! is checked before it is followed, every walk is bounded, and whatever names a culprit is read twice. A process
//! is identified here by its *slot*, which is its index in the server's array of `PGPROC` structures, and by its
//! PID in the server's own PID namespace.

mod activity;
mod horizon;
mod index;
pub mod layout;
mod lock_reading;
mod lock_tag;
mod locks;
mod prepared;
mod segment;
#[cfg(test)]
mod tests;

pub use self::{
    activity::Activity,
    horizon::Keeper,
    lock_reading::Blocker,
    locks::{LockTables, LockWait},
    segment::{Globals, Proc, Segment},
};
