//! The interface through which `watch` follows a server across restarts, whatever kind of server it
//! is.
//!
//! A restart changes a server's PIDs but not its data folder, so the folder identifies the server.

use std::path::{Path, PathBuf};

use crate::model::Target;

/// Finds the running servers of one kind. A server is given by the PID of its main process.
pub trait ServerFinder {
    /// The servers that have at least one process in the target.
    fn among(&self, target: &Target) -> Vec<u32>;

    /// The data folder of a running server.
    fn folder(&self, server: u32) -> PathBuf;

    /// The server that is running in this data folder now, if there is one.
    fn in_folder(&self, folder: &Path) -> Option<u32>;
}
