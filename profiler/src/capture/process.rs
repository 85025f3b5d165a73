//! Handles to the processes that the user named, and what `/proc` says about a process.

use std::{
    fs,
    os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd},
};

use anyhow::{Result, anyhow, ensure};
use nix::{
    errno::Errno,
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};

use crate::{machine, model::name_from_bytes};

/// A pidfd, which keeps referring to the same process even if its PID is reused.
pub struct Process(OwnedFd);

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        let process = pidfd_open(pid).map(Self).map_err(|error| {
            match (error, machine::status(pid).ok().flatten().map(|status| status.tgid as u32)) {
                (Errno::ESRCH, _) => anyhow!("no process has PID {pid}"),
                (_, Some(process)) if process != pid => {
                    anyhow!("{pid} is a thread of process {process}, not a process; use -p {process} --by thread")
                }
                (error, _) => anyhow!("cannot open process {pid}: {}", std::io::Error::from(error)),
            }
        })?;
        ensure!(!process.has_exited(), "process {pid} has already exited");
        Ok(process)
    }

    /// Whether all of the process's threads have ended.
    pub fn has_exited(&self) -> bool {
        poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn pidfd_open(pid: u32) -> nix::Result<OwnedFd> {
    let pid = libc::pid_t::try_from(pid).ok().filter(|&pid| pid != 0).ok_or(Errno::ESRCH)?;
    // SAFETY: `pidfd_open` takes only integers, so it touches none of this process's memory.
    let descriptor = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
    // SAFETY: the kernel has just opened the descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}

/// The name of a thread, or an empty string if the thread has exited.
pub(super) fn thread_name(tid: u32) -> String {
    let name = fs::read(format!("/proc/{tid}/comm")).unwrap_or_default();
    name_from_bytes(name.strip_suffix(b"\n").unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_with_a_name_that_is_not_utf8_is_traced_to_its_process() {
        let open_own_thread = || {
            fs::write("/proc/thread-self/comm", b"a:\xff").unwrap();
            let tid = nix::unistd::gettid().as_raw() as u32;
            assert_eq!(thread_name(tid), "a:\\xff");
            Process::open(tid).err().unwrap().to_string()
        };
        let message = std::thread::spawn(open_own_thread).join().unwrap();
        assert!(
            message.contains(&format!("a thread of process {}", std::process::id())),
            "{message}"
        );
    }
}
