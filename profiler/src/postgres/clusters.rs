//! Finds the running clusters, by their processes.

use std::{
    collections::BTreeMap,
    fs, iter,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};

use crate::machine::stat::{self, Field};
use crate::{machine, model::Target};

/// Older packages start the server through a link with the second name.
const NAMES: [&[u8]; 2] = [b"postgres", b"postmaster"];

pub struct Cluster {
    pub postmaster: u32,
    /// Its data directory.
    pub folder: PathBuf,
    /// Whether the target takes in all of its processes.
    pub is_whole: bool,
}

fn parent(pid: u32) -> Option<u32> {
    stat::read(pid, [Field::Parent]).map(|[parent]| parent as u32).filter(|&parent| parent != 0)
}

/// The processes of each cluster, by its postmaster.
fn families() -> BTreeMap<u32, Vec<u32>> {
    let all = machine::processes_named(Path::new("/proc"), &NAMES);
    let mut families: BTreeMap<_, Vec<_>> = BTreeMap::new();
    // One that has exited has no code.
    for &pid in all
        .iter()
        .filter(|&&pid| stat::read(pid, [Field::CodeStart]).is_some_and(|[start]| start != 0))
    {
        let postmaster = parent(pid).filter(|parent| all.binary_search(parent).is_ok());
        families.entry(postmaster.unwrap_or(pid)).or_default().push(pid);
    }
    families
}

pub fn folder(postmaster: u32) -> PathBuf {
    fs::read_link(format!("/proc/{postmaster}/cwd")).unwrap_or_else(|_| "(unknown)".into())
}

/// Those that have a process in the target, in the order of their folders.
pub fn among(target: &Target) -> Vec<Cluster> {
    let is_traced = |pid: u32| {
        let line =
            iter::successors(Some(pid), |&pid| parent(pid).filter(|_| target.children)).take(64);
        let name = || fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        let cgroup = |named: Option<&Path>| {
            machine::cgroups::folder(Path::new("/"), Some(pid), named).map(PathBuf::from)
        };
        let is_within = |named: &PathBuf| {
            cgroup(None).zip(cgroup(Some(named))).is_some_and(|(own, named)| own.starts_with(named))
        };
        target.is_whole_machine()
            || (!target.pids.is_empty() && line.into_iter().any(|pid| target.pids.contains(&pid)))
            || target.names.iter().any(|wanted| name().strip_suffix(b"\n") == Some(wanted))
            || target.cgroups.iter().any(is_within)
    };
    let cluster = |(postmaster, members): (u32, Vec<u32>)| {
        let is_whole =
            is_traced(postmaster) && (target.children || !target.pids.contains(&postmaster));
        (is_whole || members.into_iter().any(is_traced)).then(|| Cluster {
            postmaster,
            folder: folder(postmaster),
            is_whole,
        })
    };
    let mut clusters: Vec<_> = families().into_iter().filter_map(cluster).collect();
    clusters.sort_by(|a, b| a.folder.cmp(&b.folder));
    clusters
}

/// The postmaster of the one in this data directory.
pub fn in_folder(wanted: &Path) -> Option<u32> {
    families().into_keys().find(|&postmaster| folder(postmaster) == wanted)
}

/// The postmaster of the only one.
pub fn only() -> Result<u32> {
    match families().into_keys().collect::<Vec<_>>()[..] {
        [postmaster] => Ok(postmaster),
        [] => bail!("no PostgreSQL server is running"),
        ref several => {
            let choices: Vec<_> = several
                .iter()
                .map(|&pid| format!("-p {pid} for {}", folder(pid).display()))
                .collect();
            bail!(
                "{} PostgreSQL clusters are running; use {}",
                several.len(),
                choices.join(", or ")
            )
        }
    }
}
