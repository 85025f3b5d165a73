//! Translates the ids that a process uses in its own PID namespace into those that the profiler sees.

use std::fs;

use foldhash::HashMap;

use super::descriptor::numbers_in;
use crate::machine;

/// The most threads that are searched for one id, and the most translations that are remembered.
const MAX_THREADS: usize = 4096;

/// A thread's id in each PID namespace, from the profiler's to its own. It is empty if the thread has exited.
pub fn ids(tid: u32) -> Vec<u32> {
    let ids = machine::status(tid).ok().flatten().and_then(|status| status.nspid);
    ids.into_iter().flatten().map(i32::cast_unsigned).collect()
}

/// Earlier translations, by the process that used the id and the id.
#[derive(Default)]
pub struct ThreadIds(HashMap<(u32, u32), u32>);

impl ThreadIds {
    /// The live thread that the process `pid` knows as `inner`, if that thread is in the same namespace.
    pub fn translate(&mut self, pid: u32, inner: u32) -> Option<u32> {
        let depth = ids(pid).len();
        let namespace = |task: u32| fs::read_link(format!("/proc/{task}/ns/pid")).ok();
        let own = Some(namespace(pid)?);
        let is_match = |&tid: &u32| ids(tid).last() == Some(&inner) && namespace(tid) == own;
        let guess = if depth == 1 { Some(inner) } else { self.0.get(&(pid, inner)).copied() };
        if let found @ Some(_) = guess.filter(is_match) {
            return found;
        }
        (depth > 1).then_some(())?;
        let neighbours =
            numbers_in("/proc").filter(|&other| other != pid && namespace(other) == own);
        let threads = |process| numbers_in(&format!("/proc/{process}/task"));
        let tid = [pid]
            .into_iter()
            .chain(neighbours)
            .flat_map(threads)
            .take(MAX_THREADS)
            .find(is_match)?;
        if self.0.len() >= MAX_THREADS {
            self.0.clear();
        }
        self.0.insert((pid, inner), tid);
        Some(tid)
    }
}
