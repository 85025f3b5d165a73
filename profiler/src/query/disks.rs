//! Selects block requests by their device, and divides the blocked time of syncs and writes by its cause.

use std::{cmp::Reverse, collections::BTreeSet};

use super::selection::{Process, Query};
use crate::model::{
    Family, Label, Mount, Profile, Row,
    families::{DEVICE_WAITS, DISK_READS, SYNC_WAITS, amount},
};

/// The requests to one block device.
pub struct Device<'a> {
    pub name: &'a Label,
    pub mounts: &'a [Mount],
    pub targets: Query<'a>,
    pub neighbours: Query<'a>,
}

impl<'a> Device<'a> {
    /// Every device that had any requests, with those that the targets waited longest for first.
    pub fn all(profile: &'a Profile) -> Vec<Self> {
        let owners = [Query::threads(profile), Query::neighbours(profile)]
            .map(|query| query.list(&DISK_READS));
        let names: BTreeSet<_> =
            owners.iter().flat_map(Query::rows).map(|(key, _)| &key.label).collect();
        let device = |name: &'a Label| {
            let [targets, neighbours] =
                owners.each_ref().map(|query| query.matching(move |key| key.label == *name));
            Self {
                name,
                mounts: profile.devices.get(name.name()).map_or(&[], Vec::as_slice),
                targets,
                neighbours,
            }
        };
        let mut devices: Vec<_> = names.into_iter().map(device).collect();
        devices.sort_by_cached_key(|device| {
            Reverse([&device.targets, &device.neighbours].map(|it| it.sum(Row::time_ns)))
        });
        devices
    }

    /// The sum of one figure over everyone's requests.
    pub fn sum(&self, figure: impl Fn(&Row) -> u64) -> u64 {
        self.targets.sum(&figure).saturating_add(self.neighbours.sum(&figure))
    }

    /// The mean number of requests that were queued or on the device, and the mean number on the device. The
    /// second is unknown if over a tenth of the time is in unfinished requests, whose time is not divided.
    pub fn depths(&self) -> (f64, Option<f64>) {
        let profile = self.targets.profile;
        let duration_ns = profile.covered_ns(DISK_READS.collector).max(1);
        // A request that outlasts an interval has only a part of its time inside it.
        let all_ns = |row: &Row| {
            row.latency.total_ns
                + row.unfinished.time_ns
                + row.in_progress.time_within_ns(duration_ns)
        };
        let (all_ns, finished_ns) = (self.sum(all_ns), self.sum(|row| row.latency.total_ns));
        let depth = all_ns as f64 / duration_ns as f64;
        let on_device =
            self.sum(|row| row.amount(amount::DEVICE_NS)) as f64 / finished_ns.max(1) as f64;
        (depth, (finished_ns >= all_ns - all_ns / 10).then_some(depth * on_device))
    }

    /// The processes other than the targets that used the device, with the one whose requests took longest first.
    pub fn ranked_neighbours(&self) -> Vec<Process<'a>> {
        self.neighbours.ranked_processes(|process| process.sum(Row::time_ns))
    }
}

/// The time that one syscall, or several, spent in uninterruptible sleep, by its cause.
pub struct SyncSplit {
    pub sleeps: u64,
    /// The time for each of [`SYNC_WAITS`].
    pub causes_ns: [u64; SYNC_WAITS.len()],
    /// The time from the wake-ups until the threads had a CPU.
    pub runqueue_after_ns: u64,
}

impl SyncSplit {
    pub fn of(threads: &Query) -> Self {
        let of_cause = |family: &'static Family| {
            threads.matching(move |key| key.family == family).sum(Row::time_ns)
        };
        let sleeps = threads
            .list(&DEVICE_WAITS)
            .sum(|row| row.latency.count() + row.unfinished.count + row.in_progress.count);
        let runqueue_after_ns =
            threads.list(&DEVICE_WAITS).sum(|row| row.amount(amount::RUNQUEUE_AFTER_NS));
        Self { sleeps, causes_ns: SYNC_WAITS.map(of_cause), runqueue_after_ns }
    }

    /// The split for each syscall, with the one that was blocked longest first.
    pub fn by_syscall<'a>(threads: &Query<'a>) -> Vec<(&'a Label, Self)> {
        let calls: BTreeSet<_> =
            threads.list(&DEVICE_WAITS).rows().map(|(key, _)| &key.label).collect();
        let split =
            |call: &'a Label| (call, Self::of(&threads.matching(move |key| key.label == *call)));
        let mut splits: Vec<_> = calls.into_iter().map(split).collect();
        splits.sort_by_key(|(_, split)| Reverse(split.total_ns()));
        splits
    }

    pub fn total_ns(&self) -> u64 {
        self.causes_ns.iter().sum()
    }

    /// A sentence on the waits for a CPU after the sleeps, with a space before it, or nothing if they are minor.
    pub fn remark_on_runqueue(&self) -> String {
        match self.runqueue_after_ns {
            ns if ns <= self.total_ns() / 4 => String::new(),
            ns => format!(
                " Waiting for a CPU after the wake-ups took another {}.",
                crate::words::duration(ns)
            ),
        }
    }

    /// Says how the time divides, as in "90.0% for the device, 10.0% for the journal". Causes under 1% are left out.
    pub fn shares(&self) -> String {
        let causes =
            ["for the device", "for the journal", "in dirty throttling", "for something else"];
        let mut shares: Vec<_> = self
            .causes_ns
            .into_iter()
            .zip(causes)
            .filter(|(ns, _)| *ns > self.total_ns() / 100)
            .collect();
        shares.sort_by_key(|&(ns, _)| Reverse(ns));
        let share = |(ns, cause)| format!("{} {cause}", crate::words::percent(ns, self.total_ns()));
        shares.into_iter().map(share).collect::<Vec<_>>().join(", ")
    }
}
