//! The application-specific data that travels with the probes' generic state and records.
//!
//! An *enricher* labels measurements with what a traced application says about itself. The core of
//! the probes and of the capture only stores and copies these types; their fields are read by the
//! enricher alone. This module is the one place that says which application that is.

use crate::postgres;

/// What the enricher knows about a process. All zeroes means that it has not looked yet.
pub type Process = postgres::ServerProcess;
/// What a process said it was doing when its stack was sampled.
pub type Status = postgres::Status;
/// The enricher's working state for one thread.
pub type ThreadState = postgres::ThreadState;
/// The enricher's part of the snapshot that a task scan takes of one thread.
pub type Snapshot = postgres::Snapshot;
