//! Finds the owner that a futex's lock has recorded, and the name of the variable that holds the futex.
//!
//! To the kernel a futex is only a word. Threads wait in the same call for locks, condition variables and
//! semaphores, and only some locks record an owner. One is named only if the call is the one that such a lock
//! makes, the memory around the word has that lock's layout in two readings, and the owner is a live thread
//! that shares the memory.

use nix::libc::{
    FUTEX_CMD_MASK, FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_PRIVATE_FLAG, FUTEX_TID_MASK, FUTEX_WAIT,
    FUTEX_WAIT_BITSET, FUTEX_WAITERS,
};

use super::{budget::SECOND_NS, caches::Caches, finding::Reason, lookups::Question, memory};
use crate::{
    arch::pthread::{Mutex, RwLock},
    machine,
    model::samples::Text,
    stacks,
};

pub const NO_OWNER: Reason = "the futex records no owner";
pub const OWNER_GONE: Reason = "the lock's recorded owner has exited, or does not share its memory";
/// The highest id that Linux gives a thread.
const MAX_TID: u32 = 1 << 22;

/// The bits of a glibc mutex's kind, beside those that select elision.
mod kind {
    pub const TYPE: u32 = 3;
    pub const RECURSIVE: u32 = 1;
    pub const ROBUST: u32 = 16;
    pub const PROTECTS_PRIORITY: u32 = 64;
    pub const SHARED: u32 = 128;
    pub const ELISION: u32 = 256 | 512;
}

/// The bits of a mutex's word that hold its priority ceiling, if it has one.
const CEILING: u32 = 0xfff8_0000;
/// The word of a mutex that is locked and has waiters.
const CONTENDED: u32 = 2;
/// The word of a read-write lock's futex while a writer has the lock and others wait.
const WRITE_LOCKED: u32 = 3;

/// A kind of lock that records its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lock {
    Mutex,
    RobustMutex,
    /// The kernel itself defines the word of a priority-inheriting futex as its owner's id.
    Inheriting,
    ReadWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Futex {
    pub address: u64,
    pub is_private: bool,
    /// The only kind of lock with an owner that makes a call with these arguments.
    pub lock: Option<Lock>,
}

impl Futex {
    /// Interprets the arguments of a `futex` call that waits.
    pub fn awaited_by([address, operation, value, timeout, ..]: [u64; 6]) -> Self {
        let (command, value) = (operation as i32 & FUTEX_CMD_MASK, value as u32);
        // glibc waits for a mutex with a bit set only if it has a timeout. Rust's mutex always does, and has none.
        let is_like_mutex = command == if timeout == 0 { FUTEX_WAIT } else { FUTEX_WAIT_BITSET };
        let lock = match command {
            FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => Some(Lock::Inheriting),
            FUTEX_WAIT_BITSET if value == WRITE_LOCKED => Some(Lock::ReadWrite),
            FUTEX_WAIT | FUTEX_WAIT_BITSET if value & FUTEX_WAITERS != 0 => Some(Lock::RobustMutex),
            _ => (is_like_mutex && value & !CEILING == CONTENDED).then_some(Lock::Mutex),
        };
        Self { address, is_private: operation as i32 & FUTEX_PRIVATE_FLAG != 0, lock }
    }

    /// The owner's id in the waiter's PID namespace.
    fn recorded_owner(self, pid: u32) -> Result<u32, Reason> {
        // The two futexes of a read-write lock are the halves of its second eight bytes.
        let aligned = self.address & !7;
        let owner = match self.lock {
            Some(Lock::Inheriting) => {
                Some(memory::read::<u32>(pid, self.address, 1)?[0] & FUTEX_TID_MASK)
            }
            Some(Lock::ReadWrite) => {
                self.writer(&memory::read(pid, aligned.wrapping_sub(8), 1)?[0])
            }
            Some(Lock::Mutex | Lock::RobustMutex) if aligned == self.address => {
                self.mutex_owner(&memory::read(pid, self.address, 1)?[0])
            }
            Some(Lock::Mutex | Lock::RobustMutex) | None => None,
        };
        owner.filter(|owner| (1..=MAX_TID).contains(owner)).ok_or(NO_OWNER)
    }

    fn mutex_owner(self, mutex: &Mutex) -> Option<u32> {
        let is_recursive = mutex.kind & kind::TYPE == kind::RECURSIVE;
        let flags = mutex.kind & !(kind::TYPE | kind::ELISION | kind::SHARED);
        let is_valid = if self.lock == Some(Lock::RobustMutex) {
            // A robust mutex is on its owner's list, and its futex is never private.
            (flags, self.is_private) == (kind::ROBUST, false)
                && mutex.word == FUTEX_WAITERS | mutex.owner
                && mutex.list.iter().all(|&link| link != 0)
        } else {
            let has_ceiling = flags == kind::PROTECTS_PRIORITY;
            (flags == 0 || has_ceiling)
                && mutex.word & if has_ceiling { !CEILING } else { !0 } == CONTENDED
                && (mutex.kind & kind::SHARED == 0) == self.is_private
                && (mutex.count != 0) == (is_recursive || has_ceiling)
                && mutex.list == [0; 2]
        };
        (is_valid && (1..=MAX_TID).contains(&mutex.users)).then_some(mutex.owner)
    }

    fn writer(self, lock: &RwLock) -> Option<u32> {
        let is_valid = lock.readers & WRITE_LOCKED == WRITE_LOCKED
            && lock.futexes[usize::from(self.address & 4 != 0)] == WRITE_LOCKED
            && lock.futexes.iter().all(|&word| word | 2 == WRITE_LOCKED)
            && lock.padding == [0; 2]
            && lock.reserved == 0
            && lock.is_shared == u32::from(!self.is_private)
            && lock.preference <= 2;
        is_valid.then_some(lock.writer)
    }
}

/// Which thread owns a futex in the process `pid`. All who wait for that futex share the answer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FutexOwner {
    pub pid: u32,
    pub futex: Futex,
}

impl Question for FutexOwner {
    type Answer = Result<u32, Reason>;

    fn hangs_with(&self) -> Option<u32> {
        Some(self.pid)
    }

    fn answer(&self, caches: &mut Caches) -> Self::Answer {
        let Self { pid, futex } = *self;
        let inner = futex.recorded_owner(pid)?;
        let shares_memory = |&tid: &u32| {
            machine::status(tid).ok().flatten().is_some_and(|status| status.tgid as u32 == pid)
                || (!futex.is_private && memory::is_shared_with(pid, futex.address, tid))
        };
        let owner = caches.thread_ids.translate(pid, inner).filter(shares_memory);
        match futex.recorded_owner(pid) == Ok(inner) {
            true => owner.ok_or(OWNER_GONE),
            false => Err("the lock changed hands while it was being read"),
        }
    }

    fn lifetime_ns(answer: &Self::Answer) -> u64 {
        if *answer == Err(NO_OWNER) { SECOND_NS } else { SECOND_NS / 4 }
    }
}

/// The name of the global variable at an address.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Variable {
    pub pid: u32,
    /// When the process started, which tells it from an earlier one with the same PID.
    pub started_ns: u64,
    pub address: u64,
}

impl Question for Variable {
    type Answer = Option<Text>;

    fn hangs_with(&self) -> Option<u32> {
        Some(self.pid)
    }

    fn answer(&self, _: &mut Caches) -> Self::Answer {
        stacks::variable_at(self.pid, self.address).map(Text::from)
    }

    fn lifetime_ns(_: &Self::Answer) -> u64 {
        60 * SECOND_NS
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::UnsafeCell, fs, process, sync::Condvar, thread};

    use nix::{libc, unistd::gettid};

    use super::*;

    /// Blocks a new thread for good in `wait`, and returns the owner that is found for its futex.
    fn owner_seen_by(wait: impl FnOnce() + Send + 'static) -> Result<u32, Reason> {
        let (sender, tid) = std::sync::mpsc::channel();
        thread::spawn(move || (sender.send(gettid()), wait()));
        let path = format!("/proc/self/task/{}/syscall", tid.recv().unwrap());
        let arguments = loop {
            let call = fs::read_to_string(&path).unwrap();
            if let Some(rest) = call.strip_prefix(&format!("{} ", libc::SYS_futex)) {
                let mut words =
                    rest.split(' ').map(|it| u64::from_str_radix(&it[2..], 16).unwrap());
                break [(); 6].map(|()| words.next().unwrap());
            }
            thread::yield_now();
        };
        FutexOwner { pid: process::id(), futex: Futex::awaited_by(arguments) }
            .answer(&mut <_>::default())
    }

    /// The address of zeroed memory that is never freed.
    fn leaked() -> usize {
        Box::leak(Box::new(UnsafeCell::new([0_u64; 16]))).get() as usize
    }

    #[test]
    fn every_kind_of_mutex_and_a_write_lock_name_their_owner() {
        let me = Ok(gettid().as_raw() as u32);
        // SAFETY: each object is in leaked memory that is large enough, and is initialised before it is used.
        unsafe {
            for choice in 0..32 {
                let (mutex, attributes) = (leaked(), leaked() as *mut _);
                libc::pthread_mutexattr_init(attributes);
                libc::pthread_mutexattr_settype(attributes, choice & 3);
                libc::pthread_mutexattr_setpshared(attributes, choice >> 2 & 1);
                libc::pthread_mutexattr_setrobust(attributes, choice >> 3 & 1);
                libc::pthread_mutexattr_setprotocol(attributes, choice >> 4 & 1);
                assert_eq!(libc::pthread_mutex_init(mutex as _, attributes), 0);
                libc::pthread_mutex_lock(mutex as _);
                let owner = owner_seen_by(move || _ = libc::pthread_mutex_lock(mutex as _));
                libc::pthread_mutex_unlock(mutex as _);
                assert_eq!(owner, me, "{choice}");
            }
            let lock = leaked();
            libc::pthread_rwlock_wrlock(lock as _);
            assert_eq!(owner_seen_by(move || _ = libc::pthread_rwlock_rdlock(lock as _)), me);
            assert_eq!(owner_seen_by(move || _ = libc::pthread_rwlock_wrlock(lock as _)), me);
        }
    }

    #[test]
    fn nothing_else_is_taken_for_a_lock_with_an_owner() {
        // The mutex is followed by what would be a glibc mutex's count, owner and users.
        #[repr(C, align(8))]
        struct Lookalike(std::sync::Mutex<()>, [u32; 8]);
        let words = [gettid().as_raw() as u32, 1, 0, 0, 0, 0, 0, 0];
        let rust = &*Box::leak(Box::new(Lookalike(().into(), words)));
        std::mem::forget(rust.0.lock());
        assert_eq!(owner_seen_by(|| drop(rust.0.lock())), Err(NO_OWNER));
        let (condition, mutex) = (Condvar::new(), std::sync::Mutex::new(()));
        assert_eq!(
            owner_seen_by(move || drop(condition.wait(mutex.lock().unwrap()))),
            Err(NO_OWNER)
        );

        let [condition, mutex, semaphore, lock] = [(); 4].map(|()| leaked());
        // SAFETY: zeroed memory is a valid condition variable, mutex, semaphore and read-write lock.
        let owners = unsafe {
            libc::pthread_rwlock_rdlock(lock as _);
            [
                owner_seen_by(move || {
                    libc::pthread_mutex_lock(mutex as _);
                    libc::pthread_cond_wait(condition as _, mutex as _);
                }),
                owner_seen_by(move || _ = libc::sem_wait(semaphore as _)),
                owner_seen_by(move || _ = libc::pthread_rwlock_wrlock(lock as _)),
            ]
        };
        assert_eq!(owners, [Err(NO_OWNER); 3]);
    }
}
