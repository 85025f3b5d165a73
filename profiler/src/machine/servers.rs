//! The interface through which `watch` follows a traced server, such as PostgreSQL, across restarts.
//!
//! A restart changes a server's PIDs but not its data folder, so the folder identifies the server.

use std::path::{Path, PathBuf};

use crate::model::Target;

/// Finds the running servers of one kind, such as PostgreSQL. A server is given by the PID of its
/// main process.
pub trait ServerFinder {
    /// The main PID of each server, such as a PostgreSQL cluster, that has at least one traced process.
    fn among(&self, target: &Target) -> Vec<u32>;

    /// The data folder of a running server, such as PostgreSQL's data directory.
    fn folder(&self, server: u32) -> PathBuf;

    /// The main PID of the server, such as a PostgreSQL cluster, that now uses this data folder, if
    /// there is one.
    fn in_folder(&self, folder: &Path) -> Option<u32>;
}
