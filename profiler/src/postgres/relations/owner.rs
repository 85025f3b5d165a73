//! Acts as the user who runs a PostgreSQL server, inside that server's view of the file system.
//!
//! The owner controls every path that the server reports, so the profiler opens those paths only with the owner's
//! rights. Peer authentication also goes by the user who connected the socket.
//!
//! The kernel keeps credentials for each thread, though the C library changes them for all threads at once. The
//! raw syscalls here change them only in a short-lived thread. That thread keeps its real and saved user ids, so
//! that the owner can neither signal nor trace it.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
    sync::{Mutex, PoisonError},
    thread,
};

use anyhow::{Context, Result, anyhow};
use nix::{
    errno::Errno,
    fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2},
    libc,
    sys::{prctl, stat::Mode},
    unistd::{self, Uid},
};

/// The most bytes that are read of a file that the owner controls.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// The argument of `setresuid` and `setresgid` that leaves an id as it is.
const UNCHANGED: u32 = u32::MAX;

/// How many threads act as an owner, and whether the process was dumpable before the first of them. The kernel
/// makes the whole process undumpable when any thread changes its user.
static ACTING: Mutex<(usize, bool)> = Mutex::new((0, false));

pub struct Owner {
    postmaster: u32,
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    folders: Folders,
}

/// The root and the data directory of a server, which may be in a container.
pub struct Folders {
    root: OwnedFd,
    data: OwnedFd,
}

impl Folders {
    pub fn of(postmaster: u32) -> io::Result<Self> {
        let folder = |name| {
            let path = format!("/proc/{postmaster}/{name}");
            open(path.as_str(), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
        };
        Ok(Self { root: folder("root")?, data: folder("cwd")? })
    }

    /// Finds a file as the server would, without opening it for reading or writing. No link leads out of the
    /// server's root, nor out of the data directory if the path is relative.
    pub fn find(&self, path: &Path) -> io::Result<OwnedFd> {
        let (start, confinement) = match path.is_absolute() {
            true => (&self.root, ResolveFlag::RESOLVE_IN_ROOT),
            false => (&self.data, ResolveFlag::RESOLVE_BENEATH),
        };
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
        Ok(openat2(start, path, how.resolve(confinement | ResolveFlag::RESOLVE_NO_MAGICLINKS))?)
    }

    /// Reads a regular file. A device or a pipe in its place is never opened.
    pub fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let found = self.find(Path::new(path))?;
        if !fs::metadata(path_of(&found))?.is_file() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = Vec::new();
        File::open(path_of(&found))?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// A path that leads to what a descriptor refers to.
pub fn path_of(descriptor: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(descriptor))
}

impl Owner {
    pub fn of(postmaster: u32) -> Result<Self> {
        let status = procfs::process::Process::new(postmaster as i32).and_then(|it| it.status());
        let status = status.ok().context("the server has stopped")?;
        let folders = Folders::of(postmaster).context("cannot find the server's data directory")?;
        Ok(Self { postmaster, uid: status.euid, gid: status.egid, groups: status.groups, folders })
    }

    /// Runs `work` with the owner's user and groups, and with no capability.
    pub fn act<T: Send>(&self, work: impl FnOnce(&Folders) -> Result<T> + Send) -> Result<T> {
        let acting = || ACTING.lock().unwrap_or_else(PoisonError::into_inner);
        {
            let (count, was_dumpable) = &mut *acting();
            *was_dumpable |= *count == 0 && prctl::get_dumpable() == Ok(true);
            *count += 1;
        }
        let result = thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, || {
                self.become_owner().ok().context(
                    "cannot act as the server's owner without CAP_SETUID and CAP_SETGID; \
                     give --connect a host and a user",
                )?;
                work(&self.folders)
            });
            thread?.join().map_err(|_| anyhow!("the thread that connects has failed"))?
        });
        let (count, was_dumpable) = &mut *acting();
        *count -= 1;
        if *count == 0 && std::mem::take(was_dumpable) {
            let _ = prctl::set_dumpable(true);
        }
        result
    }

    fn become_owner(&self) -> nix::Result<()> {
        /// The version of `capset` that takes two words for each of the three sets.
        const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
        let (mut header, no_capabilities) = ([CAPABILITY_VERSION_3, 0], [0_u32; 6]);
        // SAFETY: the calls take integers, and pointers to arrays of the expected sizes that outlive them.
        unsafe {
            if unistd::geteuid().as_raw() != self.uid {
                let groups = &self.groups;
                Errno::result(libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()))?;
                Errno::result(libc::syscall(libc::SYS_setresgid, UNCHANGED, self.gid, UNCHANGED))?;
                Errno::result(libc::syscall(libc::SYS_setresuid, UNCHANGED, self.uid, UNCHANGED))?;
            }
            Errno::result(libc::syscall(
                libc::SYS_capset,
                &raw mut header,
                &raw const no_capabilities,
            ))?;
        }
        Ok(())
    }

    /// The owner's name as the server knows it, which is what peer authentication expects as the role.
    pub fn name(&self) -> Option<String> {
        let map = fs::read_to_string(format!("/proc/{}/uid_map", self.postmaster));
        let uid = map.ok().and_then(|map| inner_uid(&map, self.uid)).unwrap_or(self.uid);
        let passwd = self.act(|folders| Ok(folders.read("/etc/passwd")?)).unwrap_or_default();
        // A directory service, such as LDAP, can define a user whom the file lacks.
        let from_host = || Some(unistd::User::from_uid(Uid::from_raw(self.uid)).ok()??.name);
        name_in(&passwd, uid).or_else(from_host)
    }
}

/// Translates a user id into a user namespace, given that namespace's `uid_map`.
fn inner_uid(map: &str, uid: u32) -> Option<u32> {
    map.lines().find_map(|line| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let (inner, outer, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        inner.checked_add(uid.checked_sub(outer).filter(|&offset| offset < count)?)
    })
}

fn name_in(passwd: &[u8], uid: u32) -> Option<String> {
    String::from_utf8_lossy(passwd).lines().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        (fields.nth(1)?.parse() == Ok(uid)).then(|| name.to_owned())
    })
}

/// The folder of the server's first Unix socket, which is empty if it has none, and its port.
pub fn parse_pid_file(file: &[u8]) -> Option<(&Path, u16)> {
    let mut lines = file.split(|&byte| byte == b'\n');
    let port = str::from_utf8(lines.nth(3)?).ok()?.parse().ok()?;
    Some((Path::new(std::ffi::OsStr::from_bytes(lines.next()?)), port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_is_named_by_their_id_inside_the_container() {
        let uid = inner_uid("0 1000 1\n         1     100000      65536\n", 100_069);
        let passwd = b"root:x:0:70::/:/bin/sh\npostgres:x:70:70::/:/bin/sh\n";
        assert_eq!(name_in(passwd, uid.unwrap()).as_deref(), Some("postgres"));
    }

    #[test]
    fn fuzz_the_files_of_the_owner() {
        let seeds = ["7\n/data\n1700000000\n5433\n/run/a b\n*\n", "0 1000 1\na:x:1:1"];
        crate::fuzz::run(&seeds, 1, |bytes| {
            let uid = inner_uid(&String::from_utf8_lossy(bytes), 1000);
            let is_pid_file = parse_pid_file(bytes) == Some((Path::new("/run/a b"), 5433));
            is_pid_file || (uid == Some(0) && name_in(bytes, 1).is_some())
        });
    }
}
