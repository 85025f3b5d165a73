//! Finds the processes that have a pipe, a socket or a file open.
//!
//! The kernel keeps no list of them, so every descriptor on the machine has to be read. One such scan makes an
//! index that serves many lookups. The index only suggests descriptors, and each is read again before it is used.

use std::{hash::BuildHasher, process, time::Duration};

use foldhash::{HashMap, fast::FixedState};

use super::{
    budget::{Allowance, SECOND_NS, now_ns, thread_cpu_ns},
    descriptor::{self, Descriptor},
    finding::Reason,
};
use crate::{capture::look::Holder, machine};

/// The most descriptors that one scan reads.
const MAX_DESCRIPTORS: usize = 100_000;
/// How many descriptors of every process are read before the rest of any. Pipes and sockets tend to come first.
const FIRST_DESCRIPTORS: usize = 32;
/// The most descriptors that are read again for one lookup.
const MAX_CANDIDATES: usize = 256;
/// The most processes at the other end of a pipe or a socket that are compared.
const MAX_SHARERS: usize = 8;
/// The most names whose last outcome is remembered.
const MAX_OUTCOMES: usize = 4096;
/// The age at which the index is made again even for a name whose outcome has not changed.
const MAX_AGE_NS: u64 = 30 * SECOND_NS;

pub struct Openers {
    /// Every descriptor with the hash of its name, sorted.
    index: Vec<(u32, Descriptor)>,
    scanned_ns: u64,
    /// Whether each name that has been looked up was found.
    outcomes: HashMap<u32, bool>,
    allowance: Allowance,
}

impl Default for Openers {
    fn default() -> Self {
        let allowance = Allowance::new(0.0025, Duration::from_millis(400));
        Self { index: Vec::new(), scanned_ns: 0, outcomes: HashMap::default(), allowance }
    }
}

impl Openers {
    /// The descriptors whose link ends in the same name as `link`, and that `is_wanted` accepts.
    pub fn find(
        &mut self,
        link: &[u8],
        is_wanted: impl Fn(Descriptor) -> bool,
    ) -> Result<Vec<Descriptor>, Reason> {
        let key = key(link);
        let search = |index: &[(u32, Descriptor)]| -> Vec<_> {
            let entries = index[index.partition_point(|entry| entry.0 < key)..].iter();
            let candidates = entries.take_while(|entry| entry.0 == key).take(MAX_CANDIDATES);
            let is_same = |it: Descriptor| it.link().is_some_and(|it| name(&it) == name(link));
            candidates.map(|entry| entry.1).filter(|&it| is_same(it) && is_wanted(it)).collect()
        };
        let mut found = search(&self.index);
        let age_ns = now_ns().saturating_sub(self.scanned_ns);
        let is_outdated = match (self.outcomes.get(&key), found.is_empty()) {
            (None | Some(true), true) => true,
            // A process that was forked after the scan can share a pipe or a file, but seldom shares a socket.
            (_, false) if link.starts_with(b"socket:") => false,
            (None, false) => age_ns > SECOND_NS,
            (Some(_), _) => age_ns > MAX_AGE_NS,
        };
        if is_outdated && self.allowance.has_time() {
            self.scan();
            found = search(&self.index);
        } else if is_outdated && found.is_empty() {
            return Err("searching every process's descriptors again would cost too much");
        }
        if self.outcomes.len() >= MAX_OUTCOMES {
            self.outcomes.clear();
        }
        self.outcomes.insert(key, !found.is_empty());
        match (found.is_empty(), self.index.len()) {
            (false, _) => Ok(found),
            (true, MAX_DESCRIPTORS) => Err("the machine has too many open files to search"),
            (true, _) => Err("no process that the profiler can see has it open"),
        }
    }

    fn scan(&mut self) {
        let start_ns = thread_cpu_ns();
        let mut pids: Vec<_> = descriptor::numbers_in("/proc").collect();
        pids.retain(|&pid| pid != process::id());
        let entry = |it: Descriptor| Some((key(&it.link()?), it));
        let mut crowded = Vec::new();
        self.index.clear();
        for pid in pids {
            let room = FIRST_DESCRIPTORS.min(MAX_DESCRIPTORS - self.index.len());
            let first: Vec<_> = descriptor::all_of(pid).take(room).collect();
            crowded.extend((first.len() == FIRST_DESCRIPTORS).then_some(pid));
            self.index.extend(first.into_iter().filter_map(entry));
        }
        let rest =
            crowded.into_iter().flat_map(|pid| descriptor::all_of(pid).skip(FIRST_DESCRIPTORS));
        self.index.extend(rest.filter_map(entry).take(MAX_DESCRIPTORS - self.index.len()));
        self.index.sort_unstable();
        self.scanned_ns = now_ns();
        self.allowance.spend(thread_cpu_ns().saturating_sub(start_ns));
    }
}

/// The last part of a link. Unlike the whole path, it is the same in every mount namespace.
fn name(link: &[u8]) -> &[u8] {
    link.rsplit(|&byte| byte == b'/').next().unwrap_or(link)
}

fn key(link: &[u8]) -> u32 {
    FixedState::default().hash_one(name(link)) as u32
}

/// Picks the holders among those who have the other end of a pipe or a socket open, for a waiter in `own_pid`.
///
/// A descriptor is often inherited and never used, and nothing shows which process is meant to use it. Of
/// several processes, only those that are stopped are therefore named. The waiter's own process is one of the
/// several if it has another thread.
pub fn other_end(descriptors: &[Descriptor], own_pid: u32) -> Result<Vec<Holder>, Reason> {
    let mut pids: Vec<_> = descriptors.iter().map(|descriptor| descriptor.task).collect();
    pids.dedup();
    let is_alone = || machine::status(own_pid).ok().flatten().is_some_and(|it| it.threads == 1);
    if pids.len() > 1 && pids.contains(&own_pid) && is_alone() {
        pids.retain(|&pid| pid != own_pid);
    }
    if (2..=MAX_SHARERS).contains(&pids.len()) {
        let state = |pid| Some(machine::status(pid).ok()??.state);
        pids.retain(|&pid| state(pid).is_some_and(|state| state.starts_with(['T', 't'])));
    }
    match pids.len() {
        1..=MAX_SHARERS => Ok(pids.into_iter().map(Holder::Process).collect()),
        _ => Err("several processes share the other end"),
    }
}

#[cfg(test)]
mod tests {
    use std::{process::Command, sync::mpsc, thread};

    use super::*;

    #[test]
    fn a_child_that_inherited_an_end_is_not_blamed_for_a_thread_of_the_waiters_own_process() {
        let (_keep, receiver) = mpsc::channel::<()>();
        thread::spawn(move || receiver.recv());
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let (own, other) = (process::id(), child.id());
        let ends = [own, other].map(|task| Descriptor { task, number: 0 });
        let found = [own, other].map(|waiter| other_end(&ends, waiter).ok());
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(found == [None, Some(vec![Holder::Process(own)])]);
    }
}
