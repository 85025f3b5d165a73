//! Finds who holds the `flock`, POSIX or open file description lock that a thread waits for.
//!
//! `/proc/locks` lists the locks and the requests. Its PID is only that of the process that took a lock, which
//! may have exited and left the lock to others, so a holder counts only if its own `fdinfo` shows the lock too.
//! The `procfs` crate is not used, because it does not tell a request from a lock that has been granted.

use std::fs;

use foldhash::HashMap;
use nix::sys::stat::makedev;

use super::{
    budget::SECOND_NS,
    caches::Caches,
    descriptor::{self, Descriptor},
    finding::Reason,
    lookups::Question,
};
use crate::{
    capture::look::{Holder, OpenFile},
    model::samples::Text,
};

/// The most granted locks of one file whose holders are looked for.
const MAX_GRANTED: usize = 32;
/// The most descriptors that are searched in the process that took a lock.
const MAX_DESCRIPTORS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LockKind {
    Flock,
    Posix,
    /// A byte-range lock that belongs to an open file description and not to a process.
    Description,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Lock {
    kind: LockKind,
    is_exclusive: bool,
    /// The device and the inode.
    file: (u64, u64),
    first_byte: u64,
    last_byte: u64,
}

impl Lock {
    fn conflicts_with(&self, other: &Self) -> bool {
        (self.kind == LockKind::Flock) == (other.kind == LockKind::Flock)
            && (self.is_exclusive || other.is_exclusive)
            && self.first_byte <= other.last_byte
            && other.first_byte <= self.last_byte
    }
}

#[derive(Debug, PartialEq)]
struct Line {
    lock: Lock,
    is_request: bool,
    /// The process that took or wants the lock. An open file description lock has none.
    pid: Option<u32>,
}

/// Parses a line such as `1: -> POSIX  ADVISORY  WRITE 812 fe:01:77 0 EOF`.
fn parse(line: &str) -> Option<Line> {
    let mut words = line.split_whitespace().skip(1).peekable();
    let is_request = words.next_if_eq(&"->").is_some();
    let kind = match words.next()? {
        "FLOCK" => LockKind::Flock,
        "POSIX" => LockKind::Posix,
        "OFDLCK" => LockKind::Description,
        _ => return None,
    };
    let (is_exclusive, pid) = (words.nth(1)? == "WRITE", words.next()?.parse().ok());
    let mut file = words.next()?.split(':');
    let mut hex = || u64::from_str_radix(file.next()?, 16).ok();
    let file = (makedev(hex()?, hex()?), file.next()?.parse().ok()?);
    let mut byte =
        || words.next().and_then(|it| if it == "EOF" { Some(u64::MAX) } else { it.parse().ok() });
    let lock = Lock { kind, is_exclusive, file, first_byte: byte()?, last_byte: byte()? };
    Some(Line { lock, is_request, pid })
}

/// The locks on one file. All who wait for that file share the answer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LockedFile {
    pub file: (u64, u64),
    pub path: Text,
}

#[derive(Default)]
pub struct Locks {
    granted: Vec<(Lock, Result<Vec<Descriptor>, Reason>)>,
    requests: HashMap<(LockKind, Option<u32>), Vec<Lock>>,
}

impl Question for LockedFile {
    type Answer = Locks;

    fn answer(&self, caches: &mut Caches) -> Locks {
        let table = fs::read_to_string("/proc/locks").unwrap_or_default();
        let lines = table.lines().filter_map(parse).filter(|line| line.lock.file == self.file);
        let (requests, granted): (Vec<_>, Vec<_>) = lines.partition(|line| line.is_request);
        let is_wanted = |line: &&Line| requests.iter().any(|it| it.lock.conflicts_with(&line.lock));
        let mut locks = Locks::default();
        for &Line { lock, pid, .. } in granted.iter().filter(is_wanted).take(MAX_GRANTED) {
            let shows_lock = |descriptor: Descriptor| {
                let info = descriptor.info();
                info.is_some_and(|it| it.lines("lock:").filter_map(parse).any(|it| it.lock == lock))
            };
            let is_file = |it: &Descriptor| it.link().is_some_and(|link| link.starts_with(b"/"));
            let takers = pid.into_iter().flat_map(descriptor::all_of).take(MAX_DESCRIPTORS);
            let holders = match takers.filter(is_file).find(|&descriptor| shows_lock(descriptor)) {
                Some(descriptor) => Ok(vec![descriptor]),
                None => caches.openers.find(self.path.as_bytes(), shows_lock),
            };
            locks.granted.push((lock, holders));
        }
        for Line { lock, pid, .. } in requests {
            let known = locks.requests.entry((lock.kind, pid)).or_default();
            known.extend((known.last() != Some(&lock)).then_some(lock));
        }
        locks
    }

    fn lifetime_ns(_: &Locks) -> u64 {
        SECOND_NS / 2
    }
}

impl Locks {
    /// The requests that can be a given thread's. The kernel does not say which thread made a request.
    fn requests_of(&self, pid: u32, kind: LockKind) -> &[Lock] {
        let pid = (kind != LockKind::Description).then_some(pid);
        self.requests.get(&(kind, pid)).map_or(&[], Vec::as_slice)
    }

    /// Whether a thread wants the lock to itself, if all requests that can be its own agree.
    pub fn wants_exclusive(&self, pid: u32, kind: LockKind) -> Option<bool> {
        let (first, others) = self.requests_of(pid, kind).split_first()?;
        others.iter().all(|it| it.is_exclusive == first.is_exclusive).then_some(first.is_exclusive)
    }

    /// The holders of the locks that conflict with every request that can be a thread's.
    pub fn holders(&self, pid: u32, kind: LockKind, file: OpenFile) -> Result<Vec<Holder>, Reason> {
        let requests = self.requests_of(pid, kind);
        let mut reason = "the kernel's list of locks does not show who holds it";
        let mut pids = Vec::new();
        for (lock, descriptors) in &self.granted {
            // A request never waits for a lock of its own process, or of its own open file.
            let is_own = |it: &Descriptor| {
                (it.task, lock.kind) == (pid, kind)
                    && (kind == LockKind::Posix || it.number == file.descriptor)
            };
            match descriptors {
                _ if requests.is_empty() || !requests.iter().all(|it| it.conflicts_with(lock)) => {}
                Ok(all) if all.iter().any(is_own) => {}
                Ok(all) => pids.extend(all.iter().map(|descriptor| descriptor.task)),
                Err(error) => reason = error,
            }
        }
        pids.sort_unstable();
        pids.dedup();
        if pids.is_empty() {
            Err(reason)
        } else {
            Ok(pids.into_iter().map(Holder::Process).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINES: [&str; 3] = [
        "1: FLOCK  ADVISORY  WRITE 812 fe:01:77 0 EOF",
        "2:  -> POSIX  ADVISORY  READ 9 103:1a:77 5 10",
        "3: OFDLCK ADVISORY  WRITE -1 00:2f:77 10 EOF",
    ];

    #[test]
    fn only_locks_of_one_family_that_overlap_conflict() {
        let [flock, request, description] = LINES.map(|line| parse(line).unwrap());
        assert_eq!((request.is_request, request.lock.file), (true, (makedev(259, 26), 77)));
        assert_eq!([flock.pid, description.pid], [Some(812), None]);
        assert!(request.lock.conflicts_with(&description.lock));
        assert!(!request.lock.conflicts_with(&flock.lock));
        assert!(!request.lock.conflicts_with(&request.lock));
        assert!(!Lock { last_byte: 9, ..request.lock }.conflicts_with(&description.lock));
    }

    #[test]
    fn fuzz_the_list_of_locks() {
        crate::fuzz::run(&LINES, 1, |bytes| parse(&String::from_utf8_lossy(bytes)).is_some());
    }
}
