//! Follows the targets across a restart.
//!
//! The probes know a cgroup by its id, a cluster by its postmaster and a server's variables by their
//! places. A restart can change each of those, and the probes are then loaded again.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::{
    capture::{Process, cgroup_id},
    model::Target,
    postgres::clusters,
};

/// How often to look through all processes: while a restart seems to be under way, and otherwise.
const EAGER: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(60);
/// How long a restart is waited for eagerly.
const RESTART: Duration = Duration::from_secs(900);

pub struct Follower {
    /// As it was given.
    target: Target,
    /// The processes that were named by their PIDs, other than the cluster's postmaster.
    roots: BTreeMap<u32, Process>,
    /// The data directory of the cluster that `--postgres` found.
    cluster: Option<PathBuf>,
    /// What the probes were loaded for.
    cgroup_ids: Vec<u64>,
    postmasters: BTreeMap<u32, Process>,
    last_look: Instant,
    eager_until: Instant,
}

fn hold(pids: impl IntoIterator<Item = u32>) -> BTreeMap<u32, Process> {
    pids.into_iter().filter_map(|pid| Some((pid, Process::open(pid).ok()?))).collect()
}

fn postmasters(target: &Target) -> impl Iterator<Item = u32> {
    clusters::among(target).into_iter().map(|cluster| cluster.postmaster)
}

fn cgroup_ids(target: &Target) -> Vec<u64> {
    target.cgroups.iter().filter_map(|path| cgroup_id(path).ok()).collect()
}

impl Follower {
    /// `postmaster` is the PID that stands for `--postgres` in the target.
    pub fn new(target: &Target, postmaster: Option<u32>) -> Self {
        Self {
            target: target.clone(),
            roots: hold(target.pids.iter().copied().filter(|&pid| Some(pid) != postmaster)),
            cluster: postmaster.map(clusters::folder),
            cgroup_ids: cgroup_ids(target),
            postmasters: hold(postmasters(target)),
            last_look: Instant::now(),
            eager_until: Instant::now(),
        }
    }

    /// Keeps a command that has been started among the targets.
    pub fn adopt(&mut self, pid: Option<u32>) {
        self.roots.extend(hold(pid));
    }

    /// Whether the targets, once gone, are gone for good.
    pub fn can_end(&self) -> bool {
        let Target { pids, names, cgroups, command, .. } = &self.target;
        !pids.is_empty()
            && names.is_empty()
            && cgroups.is_empty()
            && command.is_none()
            && self.cluster.is_none()
    }

    /// Whether the cluster and every cgroup that were asked for are there.
    pub fn is_whole(&self) -> bool {
        self.cgroup_ids.len() == self.target.cgroups.len()
            && (self.cluster.is_none() || !self.postmasters.is_empty())
    }

    /// Call this every second. Returns the target to load the probes for, if there is a new one.
    pub fn look(&mut self) -> Option<Target> {
        let (now, ids, known) = (
            Instant::now(),
            cgroup_ids(&self.target),
            self.postmasters.len() + self.cgroup_ids.len(),
        );
        self.postmasters.retain(|_, postmaster| !postmaster.has_exited());
        self.cgroup_ids.retain(|id| ids.contains(id));
        if self.postmasters.len() + self.cgroup_ids.len() != known {
            self.eager_until = now + RESTART;
        }
        let has_new_cgroup = ids != self.cgroup_ids;
        if now - self.last_look
            < if has_new_cgroup || now < self.eager_until { EAGER } else { IDLE }
        {
            return None;
        }
        self.last_look = now;
        let target = self.resolve()?;
        (has_new_cgroup || postmasters(&target).any(|pid| !self.postmasters.contains_key(&pid)))
            .then_some(target)
    }

    /// The probes have been loaded for this target.
    pub fn settle(&mut self, target: &Target) {
        let before = self.postmasters.len();
        (self.cgroup_ids, self.postmasters) = (cgroup_ids(target), hold(postmasters(target)));
        if self.postmasters.len() > before {
            self.eager_until = Instant::now();
        }
    }

    /// The parts of the target that exist now.
    fn resolve(&mut self) -> Option<Target> {
        self.roots.retain(|_, root| !root.has_exited());
        let mut target = self.target.clone();
        target.pids = self
            .roots
            .keys()
            .copied()
            .chain(self.cluster.as_deref().and_then(clusters::in_folder))
            .collect();
        target.cgroups.retain(|path| cgroup_id(path).is_ok());
        // With no part left, it would mean the whole machine.
        (target.is_whole_machine() == self.target.is_whole_machine()).then_some(target)
    }
}
