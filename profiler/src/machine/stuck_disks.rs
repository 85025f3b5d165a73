//! Finds the disks that hold requests and complete none, from `/proc/diskstats`.
//!
//! A request that is older than a capture, and that outlasts it, causes no event that a probe could see.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use procfs::{DiskStats, FromRead};

/// The least time without a completion after which a disk counts as stuck.
const LEAST_TIME: Duration = Duration::from_millis(500);

pub struct StuckDisks {
    root: PathBuf,
    read_at: Instant,
    /// For each device that had requests in flight at the last reading, the number that it had completed.
    busy: BTreeMap<String, u64>,
}

impl StuckDisks {
    /// `root` is `/` except in tests.
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), read_at: Instant::now(), busy: BTreeMap::new() }
    }

    /// Reads the counters, and returns a note on each disk that has been stuck since the last reading.
    pub fn read(&mut self) -> Vec<String> {
        let disks =
            DiskStats::from_file(self.root.join("proc/diskstats")).map_or(Vec::new(), |it| it.0);
        let busy = disks.into_iter().filter(|disk| disk.in_progress != 0).map(|disk| {
            let counts = [Some(disk.reads), Some(disk.writes), disk.discards, disk.flushes];
            (disk.name, counts.into_iter().flatten().fold(0, u64::wrapping_add))
        });
        let before = std::mem::replace(&mut self.busy, busy.collect());
        let is_long = std::mem::replace(&mut self.read_at, Instant::now()).elapsed() >= LEAST_TIME;
        let is_whole = |name: &str| self.root.join("sys/block").join(name).exists();
        let stuck = self.busy.iter().filter(|&(name, completed)| {
            is_long && before.get(name) == Some(completed) && is_whole(name)
        });
        stuck
            .map(|(name, _)| {
                format!("{name} had requests in flight and completed none, so it may hang")
            })
            .collect()
    }
}
