//! Finds the child that a thread waits for in `wait4`, `waitid` or `vfork`.

use std::fs;

use super::{
    budget::SECOND_NS,
    caches::Caches,
    descriptor::{Descriptor, numbers_in},
    finding::Reason,
    lookups::Question,
    namespaces,
};

/// The most threads of a parent, and the most children, that are searched.
const MAX_TASKS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Which {
    Any,
    /// The child's PID in the parent's namespace.
    Pid(u32),
    /// The number of the parent's pidfd for the child.
    Pidfd(u32),
    /// The child that the thread has just made, and that is to call `execve` or exit.
    Newest,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AwaitedChild {
    pub pid: u32,
    pub tid: u32,
    pub which: Which,
}

impl Question for AwaitedChild {
    /// The child's PID, or `None` if any of several children would end the wait.
    type Answer = Result<Option<u32>, Reason>;

    fn answer(&self, _: &mut Caches) -> Self::Answer {
        let of_thread = |tid: u32| -> Vec<u32> {
            let list = fs::read_to_string(format!("/proc/{}/task/{tid}/children", self.pid));
            list.unwrap_or_default().split(' ').filter_map(|pid| pid.parse().ok()).collect()
        };
        // A thread can wait for the children of any thread of its process.
        let others = numbers_in(&format!("/proc/{}/task", self.pid)).filter(|&tid| tid != self.tid);
        let threads = [self.tid].into_iter().chain(others).take(MAX_TASKS);
        let mut children = threads.flat_map(of_thread).take(MAX_TASKS);
        let child = match self.which {
            Which::Any => match (children.next(), children.next()) {
                (_, Some(_)) => return Ok(None),
                (only, None) => only,
            },
            Which::Pid(inner) => match namespaces::ids(self.tid).len() {
                0 | 1 => children.find(|&child| child == inner),
                depth => children.find(|&it| namespaces::ids(it).get(depth - 1) == Some(&inner)),
            },
            Which::Pidfd(number) => {
                Descriptor { task: self.tid, number }.info().and_then(|info| info.field("Pid:"))
            }
            Which::Newest => of_thread(self.tid).pop(),
        };
        child.map(Some).ok_or("the kernel does not list the child")
    }

    fn lifetime_ns(_: &Self::Answer) -> u64 {
        30 * SECOND_NS
    }
}
