//! The options that only `watch` has. What to trace and which probes to run are in the recorder's `Plan`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use super::{history::Limits, metrics::MetricSet};
use crate::{machine::servers::ServerFinder, model::Target};

pub struct Options {
    /// The share of the machine's CPU time that profiling may use, from 0 to 1.
    pub budget: f64,
    /// The folder that holds the history of recordings.
    pub folder: PathBuf,
    pub limits: Limits,
    /// The address of the HTTP server, or `None` for no server.
    pub address: Option<SocketAddr>,
    /// The file with the token for the page over the history, or `None` to serve no such page.
    pub token_file: Option<PathBuf>,
    pub metrics: MetricSet,
    /// The least time between the full captures that incidents trigger, or `None` to turn the triggers off.
    pub cooldown: Option<Duration>,
    /// Finds the servers, such as PostgreSQL, among the traced processes, since the probes must be
    /// reloaded when one restarts.
    pub servers: &'static dyn ServerFinder,
    /// If every server is traced, including those that start later, the targets that the user gave besides them.
    /// An empty one here stands for nothing, and not for the whole machine.
    pub besides_servers: Option<Target>,
    /// Whether to return the sum of all recordings at the end. That sum grows for as long as
    /// `watch` runs.
    pub is_summed: bool,
}
