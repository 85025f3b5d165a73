//! Keeps `watch` tracing a server, such as PostgreSQL, or a cgroup when it restarts.
//!
//! The probes identify a cgroup by its id, a server by its main process, and a server's variables
//! by their addresses. A restart can change any of those, so the probes must then be loaded again.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::{
    capture::{Process, cgroup_id},
    machine::servers::ServerFinder,
    model::Target,
};

/// How often to scan all processes for new servers, such as PostgreSQL, while a restart seems to be
/// under way.
const FAST_SCAN_INTERVAL: Duration = Duration::from_secs(2);
/// How often to scan all processes for new servers, such as PostgreSQL, when no restart seems to be
/// under way.
const SLOW_SCAN_INTERVAL: Duration = Duration::from_secs(60);
/// How long `/proc` is scanned at the faster rate after a traced server or cgroup has disappeared.
const RESTART_TIMEOUT: Duration = Duration::from_secs(900);

pub struct Follower {
    /// What to trace, as the user specified it.
    target: Target,
    finder: &'static dyn ServerFinder,
    /// The processes that were given by PID, other than the server that is followed across restarts.
    roots: BTreeMap<u32, Process>,
    /// The data folder of the traced server, such as PostgreSQL, by which it is found again after a restart.
    server_folder: Option<PathBuf>,
    traced: Traced,
    scanned_at: Instant,
    scan_fast_until: Instant,
    has_ended: bool,
}

/// The cgroups and servers that the probes were loaded for, less any that have since disappeared.
struct Traced {
    cgroup_ids: Vec<u64>,
    /// The main process of each traced server, such as PostgreSQL's postmaster.
    servers: BTreeMap<u32, Process>,
}

impl Traced {
    fn find(target: &Target, finder: &dyn ServerFinder) -> Self {
        Self { cgroup_ids: cgroup_ids(target), servers: open_all(finder.among(target)) }
    }

    /// Forgets the traced cgroups and servers that have disappeared, and returns whether there were any.
    fn prune(&mut self, live_cgroup_ids: &[u64]) -> bool {
        let before = self.servers.len() + self.cgroup_ids.len();
        self.servers.retain(|_, server| !server.has_exited());
        self.cgroup_ids.retain(|id| live_cgroup_ids.contains(id));
        self.servers.len() + self.cgroup_ids.len() != before
    }
}

/// Opens a pidfd for each process that is still running, so that a reused PID is not mistaken for
/// it.
fn open_all(pids: impl IntoIterator<Item = u32>) -> BTreeMap<u32, Process> {
    pids.into_iter().filter_map(|pid| Some((pid, Process::open(pid).ok()?))).collect()
}

fn cgroup_ids(target: &Target) -> Vec<u64> {
    target.cgroups.iter().filter_map(|path| cgroup_id(path).ok()).collect()
}

impl Follower {
    /// `server` is the PID in the target that stands for a server to follow across restarts.
    pub fn new(target: &Target, finder: &'static dyn ServerFinder, server: Option<u32>) -> Self {
        Self {
            target: target.clone(),
            finder,
            roots: open_all(target.pids.iter().copied().filter(|&pid| Some(pid) != server)),
            server_folder: server.map(|pid| finder.folder(pid)),
            traced: Traced::find(target, finder),
            scanned_at: Instant::now(),
            scan_fast_until: Instant::now(),
            has_ended: false,
        }
    }

    /// Adds the command that `watch` has started, so that it is still traced after the probes are reloaded.
    pub fn add_command(&mut self, pid: Option<u32>) {
        self.roots.extend(open_all(pid));
    }

    /// Checks whether the traced processes are gone for good. That is possible only if all were
    /// given by PID, since a name, a cgroup or a server can come back. `have_exited` says whether
    /// those processes and their descendants have exited.
    pub fn detect_end(&mut self, have_exited: impl FnOnce() -> bool) {
        let Target { pids, names, cgroups, command, .. } = &self.target;
        self.has_ended = !pids.is_empty()
            && names.is_empty()
            && cgroups.is_empty()
            && command.is_none()
            && self.server_folder.is_none()
            && have_exited();
    }

    /// Whether the last [`Self::detect_end`] found the traced processes gone for good.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether every traced cgroup exists, and the server that is followed across restarts is running.
    pub fn is_target_up(&self) -> bool {
        self.traced.cgroup_ids.len() == self.target.cgroups.len()
            && (self.server_folder.is_none() || !self.traced.servers.is_empty())
    }

    /// Returns the target to reload the probes for, if a new server or cgroup has appeared. Call
    /// this once a second.
    pub fn detect_restart(&mut self) -> Option<Target> {
        let (now, live_cgroup_ids) = (Instant::now(), cgroup_ids(&self.target));
        if self.traced.prune(&live_cgroup_ids) {
            self.scan_fast_until = now + RESTART_TIMEOUT;
        }
        let has_new_cgroup = live_cgroup_ids != self.traced.cgroup_ids;
        let is_restarting = has_new_cgroup || now < self.scan_fast_until;
        let interval = if is_restarting { FAST_SCAN_INTERVAL } else { SLOW_SCAN_INTERVAL };
        if now - self.scanned_at < interval {
            return None;
        }
        self.scanned_at = now;
        let target = self.current_target()?;
        let is_new = |pid: &u32| !self.traced.servers.contains_key(pid);
        (has_new_cgroup || self.finder.among(&target).iter().any(is_new)).then_some(target)
    }

    /// Notes that the probes have been reloaded for this target.
    pub fn note_reload(&mut self, target: &Target) {
        let servers_before = self.traced.servers.len();
        self.traced = Traced::find(target, self.finder);
        if self.traced.servers.len() > servers_before {
            self.scan_fast_until = Instant::now();
        }
    }

    /// Those of the processes and cgroups to be traced that exist now, or `None` if none does.
    fn current_target(&mut self) -> Option<Target> {
        self.roots.retain(|_, root| !root.has_exited());
        let server = self.server_folder.as_deref().and_then(|folder| self.finder.in_folder(folder));
        let mut target = self.target.clone();
        target.pids = self.roots.keys().copied().chain(server).collect();
        target.cgroups.retain(|path| cgroup_id(path).is_ok());
        // An empty target means the whole machine, which must not be traced unless it was asked
        // for.
        (target.is_whole_machine() == self.target.is_whole_machine()).then_some(target)
    }
}
