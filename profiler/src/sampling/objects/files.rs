//! Names the files that threads read, write and sync, and the block devices that hold them.
//!
//! Most such waits are over before a worker thread could look, so this runs on the sampler's own thread. It
//! reads only links that the kernel makes from its caches, and only a few in each pass.

use std::{fs, num::NonZeroUsize};

use foldhash::HashMap;
use lru::LruCache;
use nix::sys::stat::{major, minor};

use super::{
    budget::SECOND_NS,
    descriptor::Descriptor,
    finding::{CLOSED, Reason},
};
use crate::{
    capture::look::OpenFile,
    model::{
        name_from_bytes,
        samples::{Object, ObjectKind, Text},
    },
};

/// The most paths that are read in one pass.
const MAX_READS: u32 = 16;
/// The most paths that are remembered.
const MAX_PATHS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(1023);
/// The age at which a path is read again, since a file can be renamed and its inode's number reused.
const LIFETIME_NS: u64 = 2 * SECOND_NS;

pub struct Files {
    /// The path of each device and inode, and when it was read.
    paths: LruCache<(u64, u64), (Text, u64)>,
    devices: HashMap<u64, Option<Text>>,
    reads: u32,
}

impl Default for Files {
    fn default() -> Self {
        Self { paths: LruCache::new(MAX_PATHS), devices: HashMap::default(), reads: 0 }
    }
}

impl Files {
    pub fn start_pass(&mut self) {
        self.reads = 0;
    }

    /// An object that is named after a thread's open file.
    pub fn object(
        &mut self,
        kind: ObjectKind,
        tid: u32,
        file: OpenFile,
        now_ns: u64,
    ) -> Result<Object, Reason> {
        let key = (file.device, file.inode);
        let known = self.paths.get(&key).cloned();
        let path = match known {
            Some((path, read_ns)) if now_ns < read_ns + LIFETIME_NS => path,
            _ if self.reads < MAX_READS => {
                self.reads += 1;
                let link = Descriptor { task: tid, number: file.descriptor }.link_to(file.inode);
                let path = Text::from(name_from_bytes(&link.ok_or(CLOSED)?));
                self.paths.put(key, (path.clone(), now_ns));
                path
            }
            Some((path, read_ns)) if now_ns < read_ns + 5 * LIFETIME_NS => path,
            _ => return Err("too many different files were waited on at once"),
        };
        let device = (kind == ObjectKind::File).then(|| self.device(file.device)).flatten();
        Ok(Object { device, ..Object::new(kind, path) })
    }

    /// The name of a block device. A file system without one, such as NFS or Btrfs, has the major number zero.
    fn device(&mut self, device: u64) -> Option<Text> {
        let name = || {
            let link = fs::read_link(format!("/sys/dev/block/{}:{}", major(device), minor(device)));
            Some(link.ok()?.file_name()?.to_str()?.into())
        };
        (major(device) != 0).then(|| self.devices.entry(device).or_insert_with(name).clone())?
    }
}

#[cfg(test)]
mod tests {
    use std::os::{fd::AsRawFd, unix::fs::MetadataExt};

    use super::*;

    #[test]
    fn a_path_is_given_only_for_the_inode_that_was_waited_on() {
        let (file, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
        let (deleted, about) = (format!("{} (deleted)", path.display()), file.metadata().unwrap());
        drop(path);
        let name = |inode| {
            let file = OpenFile {
                descriptor: file.as_raw_fd() as u32,
                device: about.dev(),
                inode,
                mode: 0,
            };
            Files::default().object(ObjectKind::File, std::process::id(), file, 0).map(|it| it.name)
        };
        assert_eq!(name(about.ino()), Ok(deleted.into()));
        assert_eq!(name(about.ino() + 1), Err(CLOSED));
    }
}
