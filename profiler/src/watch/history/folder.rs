//! The file operations on the folder of `watch`'s recordings: locking it, writing a recording
//! atomically, and deleting the recordings that exceed the limits of age and size. After the folder
//! is opened, only the writer's thread uses it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use nix::fcntl::OFlag;

use super::{
    name::{Name, list},
    retention::{Excess, Limits},
};
use crate::words::{counted, timestamp};

/// The file that a recording is written to before it is renamed. Only the holder of the folder's
/// lock writes it, so one fixed name is enough, and a killed process leaves at most one such file
/// behind.
const TEMPORARY_FILE: &str = ".watch-draft";
/// How often the folder of recordings is listed again, to notice files that other programs have
/// added or removed.
const RELIST_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Folder {
    path: PathBuf,
    /// The open folder of recordings, which is locked to keep out a second `watch`. Such a lock
    /// needs no disk space, and ends with the process.
    lock: File,
    limits: Limits,
    sizes: BTreeMap<Name, u64>,
    listed_at: Instant,
    /// The recordings that were in the folder at start-up, if they are exempt from the age limit.
    existing: BTreeSet<Name>,
    /// True until the first recording is written. Deletions are logged during that time, because
    /// new limits of age or size can delete many of the existing recordings.
    is_starting: bool,
}

impl Folder {
    /// Creates the folder of recordings if need be, locks it, and checks that it is writable.
    pub fn open(path: &Path, limits: Limits) -> Result<Self> {
        ensure!(path.is_dir() || !path.exists(), "it is not a directory");
        fs::create_dir_all(path)?;
        let lock = File::options().read(true).custom_flags(OFlag::O_DIRECTORY.bits()).open(path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another `profiler watch` is writing to it"),
            Err(TryLockError::Error(error)) => return Err(error).context("it cannot be locked"),
            Ok(()) => {}
        }
        let mut this = Self {
            path: path.to_owned(),
            lock,
            limits,
            sizes: BTreeMap::new(),
            listed_at: Instant::now(),
            existing: BTreeSet::new(),
            is_starting: true,
        };
        match this.create_temporary() {
            // A full disk is not fatal, since space may be freed later.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
                ) => {}
            created => created.and_then(|_| fs::remove_file(path.join(TEMPORARY_FILE)))?,
        }
        this.relist()?;
        if limits.keeps_existing {
            this.existing = this.sizes.keys().copied().collect();
        }
        Ok(this)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The total size of the recordings in the folder.
    pub fn bytes(&self) -> u64 {
        self.sizes.values().sum()
    }

    pub fn unlock(&self) {
        let _ = self.lock.unlock();
    }

    fn relist(&mut self) -> io::Result<()> {
        let size = |name: Name| {
            Some((name, fs::symlink_metadata(self.path.join(name.to_string())).ok()?.len()))
        };
        (self.sizes, self.listed_at) =
            (list(&self.path)?.into_iter().filter_map(size).collect(), Instant::now());
        Ok(())
    }

    /// Creates the temporary file afresh, so that root never writes through a link that someone put
    /// there.
    fn create_temporary(&self) -> io::Result<File> {
        let _ = fs::remove_file(self.path.join(TEMPORARY_FILE));
        File::create_new(self.path.join(TEMPORARY_FILE))
    }

    /// Writes a recording and syncs it to disk, then deletes those beyond the limits of age and
    /// size. If the folder has been deleted or replaced, it is opened again first.
    pub fn write(&mut self, name: Name, bytes: &[u8]) -> Result<()> {
        let id = |folder: fs::Metadata| (folder.dev(), folder.ino());
        if fs::metadata(&self.path).map(id).ok() != self.lock.metadata().map(id).ok() {
            *self = Self::open(&self.path, self.limits)?;
        } else if self.listed_at.elapsed() > RELIST_INTERVAL {
            self.relist()?;
        }
        let temporary = self.path.join(TEMPORARY_FILE);
        let write = |mut file: File| file.write_all(bytes).and_then(|()| file.sync_all());
        let written = self
            .create_temporary()
            .and_then(write)
            .and_then(|()| fs::rename(&temporary, self.path.join(name.to_string())));
        written.inspect_err(|_| _ = fs::remove_file(&temporary))?;
        self.sizes.insert(name, bytes.len() as u64);
        self.prune(Some(name));
        self.is_starting = false;
        // Syncing the folder makes the rename durable. A file system that cannot do so returns
        // EINVAL.
        Ok(self.lock.sync_all().or_else(|error| {
            if error.kind() == io::ErrorKind::InvalidInput { Ok(()) } else { Err(error) }
        })?)
    }

    /// Deletes recordings until the limits of age and total size hold. The one just `written` is
    /// exempt from the age limit.
    pub fn prune(&mut self, written: Option<Name>) {
        let is_exempt = |name: &Name| Some(*name) == written || self.existing.contains(name);
        let Excess { too_old, too_large } =
            self.limits.excess(&self.sizes, is_exempt, SystemTime::now());
        let (age, size) =
            (humantime::format_duration(self.limits.age), ByteSize(self.limits.bytes));
        self.delete(too_old, &format!("older than --max-age {age}"));
        self.delete(too_large, &format!("beyond --max-size {}", size.display().si()));
    }

    fn delete(&mut self, mut names: Vec<Name>, reason: &str) {
        names.retain(|name| {
            self.sizes.remove(name);
            match fs::remove_file(self.path.join(name.to_string())) {
                Ok(()) => return true,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => log::warn!("cannot delete {name}: {error}"),
            }
            false
        });
        if self.is_starting
            && let (Some(first), Some(last)) = (names.first(), names.last())
        {
            log::info!(
                "Deleted {} {reason} from {}: {} to {}",
                counted(names.len() as u64, "recording", "recordings"),
                self.path.display(),
                timestamp(first.start),
                timestamp(last.end()),
            );
        }
    }
}
