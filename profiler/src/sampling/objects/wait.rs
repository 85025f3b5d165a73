//! Decides from a look alone what kind of thing its thread waits on.

use nix::libc::{CLONE_VFORK, F_OFD_SETLKW, F_SETLKW, P_PID, P_PIDFD, S_IFIFO, S_IFMT, S_IFSOCK};

use super::{
    children::Which, file_locks::LockKind, finding::Direction, futexes::Futex, kernel_locks,
    polled::Set,
};
use crate::{
    capture::look::{Look, OpenFile},
    model::samples::State,
};

/// The command of `fcntl64` that waits for a POSIX lock.
const F_SETLKW64: i32 = 14;

pub enum Wait {
    /// An open file, and what is done to it.
    File(OpenFile, &'static str),
    /// A major page fault, and what it reads from.
    Fault(&'static str),
    FileLock(OpenFile, LockKind),
    Pipe(OpenFile, Direction),
    Socket(OpenFile, Direction),
    Polled(Set),
    Futex(Futex),
    KernelLock(&'static str),
    Child(Which),
}

impl Wait {
    pub fn of(look: &Look) -> Option<Self> {
        let status = &look.status;
        // An application knows best what its threads wait on, and whether they are idle.
        if status.object.is_some()
            || look.awaits_client
            || (status.is_idle && status.event.is_some())
        {
            return None;
        }
        let stack = status.stack.as_deref().unwrap_or_default();
        let call = status.syscall.as_deref().unwrap_or_default();
        match status.state {
            State::Uninterruptible => (kernel_locks::faulted_file(stack).map(Self::Fault))
                .or_else(|| kernel_locks::kind(stack).map(Self::KernelLock))
                .or_else(|| vfork(call, look))
                .or_else(|| on_file(call, look).filter(|wait| matches!(wait, Self::File(..)))),
            State::Asleep => (kernel_locks::faulted_file(stack).map(Self::Fault))
                .or_else(|| on_file(call, look))
                .or_else(|| in_call(call, look)),
            State::Running
            | State::Runnable
            | State::Throttled
            | State::Stopped
            | State::Frozen
            | State::Unknown => None,
        }
    }
}

fn vfork(call: &str, look: &Look) -> Option<Wait> {
    let innermost = look.status.stack.as_ref().and_then(|stack| stack.last());
    let is_vfork = match call {
        "vfork" => true,
        "clone" => look.arguments[0] & CLONE_VFORK as u64 != 0,
        // The flags of `clone3` are in the process's memory.
        "clone3" => {
            innermost.is_some_and(|it| ["kernel_clone", "wait_for_vfork_done"].contains(&&**it))
        }
        _ => false,
    };
    is_vfork.then_some(Wait::Child(Which::Newest))
}

/// The wait of a syscall whose first argument is a descriptor.
fn on_file(call: &str, look: &Look) -> Option<Wait> {
    let file = look.file?;
    let direction = match call {
        "read" | "readv" | "pread64" | "preadv" | "preadv2" | "recvfrom" | "recvmsg"
        | "recvmmsg" => Direction::Read,
        "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendto" | "sendmsg"
        | "sendmmsg" | "sendfile" | "connect" => Direction::Write,
        "fsync" | "fdatasync" | "sync_file_range" | "syncfs" => {
            return Some(Wait::File(file, "sync"));
        }
        "ftruncate" | "fallocate" => return Some(Wait::File(file, "resize")),
        "getdents64" | "readahead" | "fadvise64" | "copy_file_range" => {
            return Some(Wait::File(file, "read"));
        }
        "flock" => return Some(Wait::FileLock(file, LockKind::Flock)),
        "fcntl" | "fcntl64" => {
            return match look.arguments[1] as i32 {
                F_SETLKW | F_SETLKW64 => Some(Wait::FileLock(file, LockKind::Posix)),
                F_OFD_SETLKW => Some(Wait::FileLock(file, LockKind::Description)),
                _ => None,
            };
        }
        _ => return None,
    };
    Some(match file.mode & S_IFMT {
        S_IFIFO => Wait::Pipe(file, direction),
        S_IFSOCK => Wait::Socket(file, direction),
        _ => Wait::File(file, direction.name()),
    })
}

fn in_call(call: &str, look: &Look) -> Option<Wait> {
    let [first, second, ..] = look.arguments;
    match call {
        "futex" | "futex_time64" => Some(Wait::Futex(Futex::awaited_by(look.arguments))),
        "wait4" | "waitpid" if first as i32 > 0 => Some(Wait::Child(Which::Pid(first as u32))),
        "wait4" | "waitpid" => Some(Wait::Child(Which::Any)),
        "waitid" => Some(Wait::Child(match first as u32 {
            P_PID => Which::Pid(second as u32),
            P_PIDFD => Which::Pidfd(second as u32),
            _ => Which::Any,
        })),
        _ => polled_set(look).map(Wait::Polled),
    }
}

/// The descriptors that a thread waits for, if it is in a call that takes several.
pub fn polled_set(look: &Look) -> Option<Set> {
    let [first, second, third, ..] = look.arguments;
    let count = |argument: u64| u64::from(argument as u32);
    match look.status.syscall.as_deref()? {
        "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => {
            Some(Set::Epoll { descriptor: first as u32 })
        }
        "poll" | "ppoll" if count(second) != 0 => {
            Some(Set::Poll { address: first, count: count(second) })
        }
        "select" | "pselect6" if count(first) != 0 => {
            Some(Set::Select { readers: second, writers: third, count: count(first) })
        }
        _ => None,
    }
}
