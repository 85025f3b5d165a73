//! Reads what `/proc` says of another process's file descriptor.
//!
//! Nothing here opens the file or asks its file system, which could hang or have side effects. The `procfs`
//! crate is not used, because it calls `stat` on the descriptor's link and does not parse `fdinfo`.

use std::{fs, os::unix::ffi::OsStringExt, str::FromStr};

use nix::libc::{O_ACCMODE, O_PATH, O_RDONLY, O_WRONLY};

use super::finding::Direction;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Descriptor {
    /// A process or one of its threads.
    pub task: u32,
    pub number: u32,
}

impl Descriptor {
    pub fn path(self) -> String {
        format!("/proc/{}/fd/{}", self.task, self.number)
    }

    /// The path of the open file in its own mount namespace, or a text such as `pipe:[1234]`.
    pub fn link(self) -> Option<Vec<u8>> {
        Some(fs::read_link(self.path()).ok()?.into_os_string().into_vec())
    }

    /// The link, provided that the descriptor still refers to the given inode after the link has been read.
    pub fn link_to(self, inode: u64) -> Option<Vec<u8>> {
        self.link().filter(|_| self.info().and_then(|info| info.field("ino:")) == Some(inode))
    }

    pub fn info(self) -> Option<Info> {
        let bytes = fs::read(format!("/proc/{}/fdinfo/{}", self.task, self.number)).ok()?;
        Some(Info(String::from_utf8_lossy(&bytes).into_owned()))
    }
}

/// The text of a file in `/proc/PID/fdinfo`.
pub struct Info(pub String);

impl Info {
    /// The rest of each line that starts with `name`.
    pub fn lines(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(move |line| Some(line.strip_prefix(name)?.trim()))
    }

    pub fn field<T: FromStr>(&self, name: &'static str) -> Option<T> {
        self.lines(name).next()?.parse().ok()
    }

    /// Whether the file was opened for reading or for writing.
    pub fn allows(&self, direction: Direction) -> bool {
        let flags = self.lines("flags:").next().and_then(|it| i32::from_str_radix(it, 8).ok());
        let only_the_other = if direction == Direction::Read { O_WRONLY } else { O_RDONLY };
        flags.is_some_and(|flags| flags & O_PATH == 0 && flags & O_ACCMODE != only_the_other)
    }
}

/// The descriptors that a process has open, in ascending order.
pub fn all_of(task: u32) -> impl Iterator<Item = Descriptor> {
    numbers_in(&format!("/proc/{task}/fd")).map(move |number| Descriptor { task, number })
}

/// The names in a folder of `/proc` that are numbers.
pub fn numbers_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The inode in a link such as `socket:[1234]`, if the link is of that kind.
pub fn inode_in(link: &[u8], kind: &str) -> Option<u64> {
    let rest = str::from_utf8(link).ok()?.strip_prefix(kind)?;
    rest.strip_prefix(":[")?.strip_suffix(']')?.parse().ok()
}
